// Which problems NVIDIA's libraries get, and what an explanation says of the rest.
#include <cmath>

#include "comparison.h"

namespace hetu {
namespace {

using test::refused;
using test::ScopedEnvironment;

class LibraryTest : public GpuComparison {
 protected:
  Node attention(int64_t queries, int64_t keys, int64_t width, bool causal, int64_t key_heads = 4) {
    const Shape shared{2, key_heads, keys, width};
    return attention_op(random({2, 4, queries, width}), random(shared), random(shared), {}, causal);
  }

  void expect_cudnn(const Node& y) {
    const std::vector<Node> nodes = with_gradients(y);
    const Explanation plan = explain(nodes);
    EXPECT_TRUE(says(plan, "attention", " by cuDNN"));
    EXPECT_TRUE(says(plan, "attention_gradient", " by cuDNN"));
    compare(nodes, 2);
  }

  void expect_fallback(const Node& y, const std::string& primitive, const std::string& reason) {
    const std::vector<Node> nodes = with_gradients(y);
    const Explanation plan = explain(nodes);
    EXPECT_TRUE(says(plan, primitive, " by Hetu"));
    EXPECT_TRUE(says(plan, primitive, reason));
    EXPECT_TRUE(says({.steps = plan.fallbacks}, primitive, "as a fallback: "));
    compare(nodes);
    const ScopedEnvironment strict("HETU_CUDA_FALLBACKS", "error");
    EXPECT_TRUE(refused([&] { explain(nodes); }, ErrorKind::Device, "HETU_CUDA_FALLBACKS=error"));
  }

 private:
  ScopedEnvironment lenient_{"HETU_CUDA_FALLBACKS", "allow"};
};

TEST_F(LibraryTest, AttentionInFloat16WithoutAMask) {
  amp_ = DType::Float16;
  expect_cudnn(attention(24, 40, 32, false));
}

TEST_F(LibraryTest, CausalAttentionOverALongerPastWithSharedHeads) {
  amp_ = DType::BFloat16;
  expect_cudnn(attention(24, 40, 64, true, 2));
}

TEST_F(LibraryTest, ImagesThatCudnnDoesNotGetSayWhy) {
  expect_fallback(conv2d_op(random({2, 0, 5, 5}), random({4, 0, 3, 3})), "conv", "elements");
  dtype_ = DType::Float64;
  expect_fallback(conv2d_op(random({2, 3, 5, 5}), random({4, 3, 3, 3})), "conv", "not for f64");
}

TEST_F(LibraryTest, AMisspeltSettingIsRefused) {
  const ScopedEnvironment misspelt("HETU_CUDA_FALLBACKS", "eror");
  EXPECT_TRUE(refused([&] { explain({attention(5, 7, 8, false)}); }, ErrorKind::Value, "allow or error"));
}

TEST_F(LibraryTest, AReluAfterAMatmulKeepsNan) {
  const Node x = placeholder("x");
  Executor executor({relu_op(matmul_op(x, random({8, 8})) + random({8}))}, {.device = gpu(0)});
  const Tensor result = executor.run(Executor::kDefaultGroup, {{x, Tensor::full({4, 8}, NAN)}})[0].tensor;
  for (const double value : test::elements_of(result)) EXPECT_TRUE(std::isnan(value));
}

TEST_F(LibraryTest, Tf32StaysWithinItsRounding) {
  const Node x = conv2d_op(random({2, 8, 6, 6}), random({8, 8, 3, 3}));
  const Node y = matmul_op(array_reshape_op(x, {16, 16}), random({16, 8}));
  expect_close(Executor({y}, {.device = gpu(0), .tf32 = true}).run()[0].tensor,
               Executor({y}, {.device = cpu()}).run()[0].tensor, DType::Float16);
}

TEST_F(LibraryTest, SparseValuesOfAnotherDtypeAreConverted) {
  dtype_ = DType::Float64;
  const Node sparse = placeholder("sparse");
  const Node y = csrmm_op(sparse, random({9, 4}));
  for (const int64_t entries : {0, 5, 30}) compare({y}, 2, {{sparse, test::random_sparse(7, 9, entries, 1)}});
}

}  // namespace
}  // namespace hetu
