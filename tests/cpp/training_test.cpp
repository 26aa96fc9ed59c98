// Training options and precisions, as a C++ program meets them.
#include "support.h"

namespace hetu::test {
namespace {

TEST(TrainingTest, GroupsShareOneClippedNorm) {
  const Node a = init::zeros({1});
  const Node b = init::zeros({1});
  const StepOptions options{.clip_norm = 2.5, .accumulate = 2, .groups = {{.variables = {b}, .learning_rate = 2}}};
  const Node train = SGDOptimizer(1).minimize(a * 3 + b * 4, {}, options);
  Executor executor({gradient_norm(train), train});
  EXPECT_EQ(executor.run().front().tensor.item(), 5);
  EXPECT_EQ(executor.live_value(a).item(), 0);
  executor.run();
  EXPECT_EQ(executor.live_value(a).item(), -1.5);
  EXPECT_EQ(executor.live_value(b).item(), -4);
  EXPECT_TRUE(refused([&] { gradient_norm(a); }, ErrorKind::Value, "no training node"));
}

TEST(TrainingTest, EmptyBracesAreStillASite) {
  const Node a = init::ones({1});
  const Node b = init::ones({1});
  const SGDOptimizer optimizer(0.25);
  Executor executor({optimizer.minimize(a * a, {a}, {}), optimizer.apply_gradients({a}, {b}, {})});
  executor.run();
  EXPECT_EQ(executor.live_value(a).item(), 0.5);
  EXPECT_EQ(executor.live_value(b).item(), 0.75);
}

TEST(TrainingTest, AnOverflowLowersTheLossScale) {
  const Node weight = init::ones({1, 1});
  const Node train = SGDOptimizer(0.25).minimize(matmul_op(weight, weight));
  Executor executor({train}, {.precision = {.amp = DType::Float16}});
  executor.run();
  EXPECT_EQ(executor.loss_scale(), 32768);
  EXPECT_EQ(executor.live_value(weight).item(), 1);
  executor.run();
  executor.run();
  EXPECT_LT(executor.live_value(weight).item(), 1);
  EXPECT_TRUE(refused([&] { Executor({train}, {.precision = {.amp = DType::Int32}}); }, ErrorKind::Value, "float16"));
}

}  // namespace
}  // namespace hetu::test
