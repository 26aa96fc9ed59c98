// What the plugin does when a library declines, which only a stand-in can be made to do, and how often it asks.
#include <cmath>

#include "call.h"
#include "comparison.h"

namespace hetu {
namespace {

using test::ScopedEnvironment;

class RefusalTest : public GpuComparison {
 protected:
  void expect_step(const char* quirk, const Node& y, const std::string& primitive, const std::string& text) {
    const ScopedEnvironment quirks("HETU_EMULATOR_QUIRKS", quirk);
    EXPECT_TRUE(says(explain({y}), primitive, text));
    compare_with_gradients(y);
  }

  Node dense() { return matmul_op(random({5, 8}), random({8, 6})) + random({6}); }

  // The plugin remembers its choice for each shape.
  Node convolution(int64_t side) { return conv2d_op(random({2, 3, side, side}), random({4, 3, 3, 3})); }

  static Node attention(const Node& x) { return attention_op(x, x * 0.5, x * 2.0, {}, true); }
};

TEST_F(RefusalTest, WithoutEpiloguesABiasAndAReluAreLaunchesOfTheirOwn) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    dtype_ = dtype;
    expect_step("no-epilogues", relu_op(dense()), "matmul", "cuBLASLt (after a copy of the addend) (then a ReLU)");
  }
}

TEST_F(RefusalTest, WithoutEpiloguesAGeluAndABiasGradientAreLaunchesOfTheirOwn) {
  amp_ = DType::BFloat16;
  const ScopedEnvironment quirks("HETU_EMULATOR_QUIRKS", "no-epilogues");
  const Node hidden = gelu_op(matmul_op(random({5, 8}), random({8, 16})) + random({16}), true);
  const std::vector<Node> nodes =
      with_gradients(matmul_op(hidden, transpose_op(random({6, 16}), {1, 0})) + random({6}));
  const std::string plan = explain(nodes).str();
  for (const char* text : {"addend) (then a GELU)", "cuBLASLt (then a GELU)", "(then a product for the sums)"})
    EXPECT_NE(plan.find(text), std::string::npos) << plan;
  compare(nodes);
}

TEST_F(RefusalTest, AReluEpilogueThatDropsNanIsNotUsed) {
  expect_step("relu-drops-nan", relu_op(dense()), "matmul", "cuBLASLt (then a ReLU)");
  expect_step("", relu_op(dense()), "matmul", "cuBLASLt,");
}

TEST_F(RefusalTest, HalfPrecisionThatIsDeclinedRunsInFloat32) {
  amp_ = DType::BFloat16;
  expect_step("no-half-matmul", dense(), "matmul", "cuBLASLt in float32");
  expect_step("no-half-convolution", convolution(5), "conv", "in float32");
  expect_step("no-convolution", convolution(6), "conv", "in bf16 within 1 GiB of workspace; cuDNN has no");
}

TEST_F(RefusalTest, AMatmulWithNoKernelIsAnError) {
  const ScopedEnvironment quirks("HETU_EMULATOR_QUIRKS", "no-matmul");
  EXPECT_TRUE(test::refused([&] { explain({dense()}); }, ErrorKind::Device, "cuBLASLt has no kernel for f32[5,8]"));
}

TEST_F(RefusalTest, AttentionWithNoEngineFallsBack) {
  amp_ = DType::Float16;
  expect_step("no-engines", attention(random({1, 3, 9, 8})), "attention", "cuDNN has no engine for it");
  const Node x = random({1, 3, 10, 8});
  expect_step("no-engines", attention_op(x, x, x, {}, false, {}, 0.8), "attention", "cuDNN has no engine for it");
}

TEST_F(RefusalTest, LayersExecutorsAndBudgetsShareTheirAttentionPlans) {
  amp_ = DType::BFloat16;
  const auto stack = [&](int layers) {
    Node x = random({1, 2, 16, 16});
    for (int layer = 0; layer < layers; ++layer) x = attention(x);
    return with_gradients(x);
  };
  const int64_t before = emulated_calls("cudnnBackendFinalize");
  explain(stack(3));
  const int64_t built = emulated_calls("cudnnBackendFinalize");
  EXPECT_GT(built, before);
  const std::vector<Node> deeper = stack(12);
  const Explanation usual = explain(deeper);
  EXPECT_TRUE(says(usual, "attention_gradient", " by cuDNN"));
  Executor(deeper, {.device = gpu(0), .precision = {amp_}, .memory_limit = usual.arena_bytes * 3 / 4}).explain();
  EXPECT_EQ(emulated_calls("cudnnBackendFinalize"), built);
}

TEST_F(RefusalTest, AProfileQueuesNoHostFunction) {
  Executor executor({softmax_op(dense())}, {.device = gpu(0)});
  const int64_t before = emulated_calls("cudaLaunchHostFunc");
  const Profile profile;
  executor.run();
  EXPECT_EQ(profile.rows().size(), executor.explain().steps.size());
  EXPECT_EQ(emulated_calls("cudaLaunchHostFunc"), before);
}

}  // namespace
}  // namespace hetu
