// The first thing to run on a GPU, each rung in a process of its own. A rung needs those before it and one library
// more, so the first that fails names the culprit.
#include <thread>

#include "backend/transport.h"
#include "comparison.h"

namespace hetu {
namespace {

class Ladder : public GpuComparison {
 protected:
  /// The first run launches its kernels, the second captures them, and the third replays the graph.
  void climb(const Node& y, const std::string& primitive, const std::string& library) {
    std::vector<Node> nodes = with_gradients(y);
    // With inputs that never changed, the work would be done once, and a replay that did nothing would pass.
    for (const Node& input : trainable_variables({y})) nodes.push_back(assign_op(input, input * -0.75));
    const Explanation plan = explain(nodes);
    EXPECT_TRUE(says(plan, primitive, " by " + library));
    EXPECT_EQ(plan.fallbacks, std::vector<std::string>());
    compare(nodes, 3);
  }
};

TEST_F(Ladder, Copy) {
  const Tensor values = test::random_tensor({1000, 1001}, 1);
  EXPECT_TRUE(test::close(values.to(gpu(0)).to(cpu()), values));
  const Node x = placeholder("x");
  compare({x}, 3, {{x, values}});
}

TEST_F(Ladder, GeneratedKernel) {
  const Node x = tanh_op(random({33, 65})) * random({65}) + random({33, 1});
  climb(sigmoid_op(x), "elementwise", "a generated kernel");
}

TEST_F(Ladder, Matmul) {
  for (const std::optional<DType> amp : {std::optional<DType>(), {DType::BFloat16}, {DType::Float16}}) {
    amp_ = amp;
    climb(matmul_op(random({48, 64}), random({64, 40})) + random({40}), "matmul", "cuBLASLt");
  }
}

TEST_F(Ladder, Convolution) {
  for (const std::optional<DType> amp : {std::optional<DType>(), {DType::BFloat16}, {DType::Float16}}) {
    amp_ = amp;
    climb(conv2d_op(random({4, 8, 10, 10}), random({16, 8, 3, 3}), {.padding = 1}), "conv", "cuDNN");
  }
}

TEST_F(Ladder, BatchNorm) {
  climb(batch_normalization_op(random({4, 8, 6, 6}, 3), random({8}), random({8})), "moments", "a generated kernel");
}

TEST_F(Ladder, Attention) {
  amp_ = DType::BFloat16;
  const Shape shape{2, 2, 128, 64};
  climb(attention_op(random(shape), random(shape), random(shape), {}, true), "attention_gradient", "cuDNN");
}

// cuDNN's front end then passes the library a workspace that is aligned to only four bytes.
TEST_F(Ladder, AttentionOfAnOddLength) {
  amp_ = DType::BFloat16;
  const Shape keys{1, 1, 128, 64};
  climb(attention_op(random({1, 1, 3, 64}), random(keys), random(keys)), "attention_gradient", "cuDNN");
}

TEST_F(Ladder, Sort) { climb(embedding_lookup_op(random({300, 8}), ids(5000, 300)), "scatter_rows", "CUB"); }

TEST_F(Ladder, SparseProduct) {
  const Node sparse = placeholder("sparse");
  const Node x = random({50, 16});
  const Node y = csrmm_op(sparse, x);
  const std::vector<Node> nodes{y, gradients({y}, {x}, {random({40, 16})})[0]};
  const std::vector<Feed> feeds{{sparse, test::random_sparse(40, 50, 200, 1)}};
  EXPECT_TRUE(says(explain(nodes, feeds), "csr_matmul", " by cuSPARSE"));
  compare(nodes, 3, feeds);
}

// A group of one only copies, so this calls the library itself.
TEST_F(Ladder, Nccl) {
  comm::DeviceLibrary* const library = comm::device_library(gpu(0));
  ASSERT_NE(library, nullptr) << comm::describe_device_library();
  std::vector<char> token(library->token_bytes());
  library->make_token(token.data());
  const std::unique_ptr<comm::Channel> channel = library->open(token.data(), 0, 1);
  const Tensor input = test::random_tensor({1000}, 1).to(gpu(0));
  const std::array counts{input.elements()};
  using enum comm::Pattern;
  for (const comm::Pattern pattern : {AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, AllToAll}) {
    const Tensor output = Tensor::full(input.shape(), 0).to(gpu(0));
    const std::unique_ptr<comm::Request> request = channel->start({.pattern = pattern,
                                                                   .dtype = input.dtype(),
                                                                   .input = input.data(),
                                                                   .output = output.data(),
                                                                   .count = input.elements(),
                                                                   .sent = counts,
                                                                   .received = counts});
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!request->done()) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "the collective never ends";
      std::this_thread::yield();
    }
    EXPECT_TRUE(test::close(output, input)) << "in pattern " << static_cast<int>(pattern);
  }
}

}  // namespace
}  // namespace hetu
