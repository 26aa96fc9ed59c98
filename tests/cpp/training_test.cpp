// Training options and precisions, as a C++ program meets them.
#include <span>

#include "support.h"

namespace hetu::test {
namespace {

TEST(TrainingTest, ALinksStatisticsHaveTypesBeforeTheyRun) {
  const Node scale = init::ones({3});
  const std::vector<Node> outputs = link::normalization(link::Normalize::Rows, init::ones({4, 3}), scale, scale, 1e-5);
  for (const Node& statistic : std::span(outputs).subspan(1)) {
    EXPECT_EQ(statistic.type().value_or(TensorType{}).shape, Shape{4});
  }
}

TEST(TrainingTest, EvalModeKeepsDropoutOffWhileItLives) {
  const Node ones = init::ones({1});
  const Node kept = [&] {
    const EvalMode frozen;
    return dropout_op(ones, 0.5);
  }();
  Executor executor({kept, dropout_op(ones, 0.5)});
  const auto results = executor.run("default", {}, {.training = true});
  EXPECT_EQ(results[0].tensor.item(), 1);
  EXPECT_NE(results[1].tensor.item(), 1);
}

TEST(TrainingTest, ACopyOfAVariableDrawsItsValues) {
  const Node original = init::random_normal({1}, 0, 1);
  Executor executor({original, variable_copy("copy", original), variable_like("like", original)});
  const auto results = executor.run();
  EXPECT_EQ(results[1].tensor.item(), results[0].tensor.item());
  EXPECT_NE(results[2].tensor.item(), results[0].tensor.item());
}

TEST(TrainingTest, ALoaderRefusesABlockThatItLacks) {
  const Dataloader loader(random_tensor({8, 2}, 1), 2);
  EXPECT_TRUE(refused([&] { loader.block(0, 0); }, ErrorKind::Value, "no block 0 of 0"));
  EXPECT_TRUE(refused([&] { loader.block(2, 2); }, ErrorKind::Value, "no block 2 of 2"));
}

TEST(TrainingTest, InferenceKeepsTheShortBatchUnlessItsGraphFixesTheSize) {
  const Node x = dataloader_op({Dataloader(random_tensor({7, 2}, 1), 3)});
  std::vector<std::string> notices;
  const ExecutorOptions options{.notify = [&](const std::string& notice) { notices.push_back(notice); }};
  EXPECT_EQ(Executor({x}, options).batch_num(), 3);
  EXPECT_EQ(Executor({SGDOptimizer(1).minimize(x * init::zeros({1}))}, options).batch_num(), 2);
  EXPECT_TRUE(notices.empty());
  EXPECT_EQ(Executor({x + init::zeros({3, 2})}, options).batch_num(), 2);
  EXPECT_EQ(notices.size(), 1U);
}

TEST(TrainingTest, ASkippedBatchIsConsumed) {
  Executor executor({dataloader_op({Dataloader(Tensor::from(std::vector<float>{0, 1, 2}, {3}), 2)})});
  EXPECT_EQ(executor.skip_batch(), (std::vector<int64_t>{0, 1}));
  EXPECT_EQ(executor.run()[0].tensor.item(), 2);
  EXPECT_EQ(executor.batches_consumed(), 2);
}

TEST(TrainingTest, ThePositionHasTheBookmarkOfTheLastRunThatSucceeded) {
  const Node x = placeholder("x");
  Executor executor({x});
  executor.run("default", {{x, Tensor::full({1}, 1)}}, {.consumes_batch = true, .bookmark = "line 7"});
  EXPECT_THROW(executor.run("default", {}, {.consumes_batch = true, .bookmark = "line 8"}), Error);
  EXPECT_EQ(executor.position().bookmark, "line 7");
  EXPECT_EQ(executor.position().batches, 1);
}

TEST(TrainingTest, FedMicroBatchesCountAsConsumed) {
  const Node x = placeholder("x");
  Executor executor({SGDOptimizer(1).minimize(x * init::zeros({1}))}, {.distribution = {.pipeline = Pipeline::GPipe}});
  const std::vector<Feed> feeds{{x, Tensor::full({1}, 1)}};
  executor.run_pipeline("default", {feeds, feeds, feeds}, {.consumes_batch = true});
  EXPECT_EQ(executor.batches_consumed(), 3);
}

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

TEST(TrainingTest, RunsCountByTheirWeights) {
  const Node w = init::zeros({1});
  const Node x = placeholder("x");
  const Node count = placeholder("count");
  Executor executor({SGDOptimizer(1).minimize(w * x, {}, {.accumulate = 2, .weight = count})});
  executor.run("default", {{x, Tensor::full({1}, 1)}, {count, Tensor::full({1}, 3)}});
  executor.run("default", {{x, Tensor::full({1}, 5)}, {count, Tensor::full({1}, 1)}});
  EXPECT_EQ(executor.live_value(w).item(), -2);
}

TEST(TrainingTest, ALoneProcessEndsWithItsStream) {
  const Node x = placeholder("x");
  Executor executor({SGDOptimizer(1).minimize(x * init::zeros({1}))});
  EXPECT_TRUE(executor.any_replica_has_batch("default", {{x, Tensor::full({1}, 1)}}, {}));
  EXPECT_FALSE(executor.any_replica_has_batch("default", {}, {x}));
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
