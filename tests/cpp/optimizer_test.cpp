// Optimizers' settings, and how their learning rates resume.
#include "support.h"

namespace hetu::test {
namespace {

TEST(OptimizerTest, EmptyBracesTrainAllButAnEmptyVectorIsRefused) {
  const Node a = init::ones({1});
  const Node b = init::ones({1});
  EXPECT_EQ(SGDOptimizer().minimize(a * b, {}).inputs().size(), 4);
  EXPECT_EQ(SGDOptimizer().minimize(a * b, {b}).inputs().size(), 2);
  EXPECT_TRUE(refused([&] { SGDOptimizer().minimize(a * b, std::vector<Node>()); }, ErrorKind::Value, "empty"));
}

TEST(OptimizerTest, AHyperparameterChangesOnlyBeforeMinimize) {
  const Node weight = init::ones({1});
  SGDOptimizer optimizer(0.5);
  optimizer.set_hyperparameter("l2reg", 1);
  Executor executor({optimizer.minimize(weight * 0)});
  executor.run();
  EXPECT_EQ(executor.live_value(weight).item(), 0.5);
  EXPECT_TRUE(refused([&] { optimizer.set_hyperparameter("l2reg", 0); }, ErrorKind::Value, "before minimize"));
  EXPECT_TRUE(refused([&] { optimizer.set_hyperparameter("momentum", 0); }, ErrorKind::Value, "momentum"));
}

double rate_after_loading(const LearningRate& rate, const StateDict& state) {
  const SGDOptimizer optimizer(rate);
  load_schedule_state({optimizer.minimize(init::ones({1}) * 1)}, state);
  return optimizer.learning_rate();
}

TEST(OptimizerTest, TheStateHoldsProgressAndTheProgramSettings) {
  const auto cosine = [](int64_t steps) { return std::make_shared<CosineScheduler>(1, steps); };
  const auto schedule = cosine(2);
  SGDOptimizer optimizer(schedule);
  const Node train = optimizer.minimize(init::ones({1}) * 1);
  schedule->step();
  schedule->step();
  EXPECT_EQ(rate_after_loading(cosine(2), schedule_state({train})), 0);
  optimizer.set_learning_rate(0.125);
  const StateDict state = schedule_state({train});
  EXPECT_EQ(rate_after_loading(cosine(2), state), 0.125);
  EXPECT_DOUBLE_EQ(rate_after_loading(cosine(4), state), 0.5);
  EXPECT_EQ(rate_after_loading(3, state), 3);
  EXPECT_TRUE(refused([&] { rate_after_loading(3, {}); }, ErrorKind::Io, "missing"));
}

TEST(OptimizerTest, AUsersScheduleAddsItsOwnState) {
  struct Lengths : Scheduler {
    explicit Lengths(std::string text) : Scheduler(0), text(std::move(text)) {}
    double get() const override { return static_cast<double>(text.size()); }
    std::string own_state() const override { return text; }
    void load_own_state(const std::string& bytes) override { text = bytes; }

    std::string text;
  };
  const Node train = SGDOptimizer(std::make_shared<Lengths>("four")).minimize(init::ones({1}) * 1);
  EXPECT_EQ(rate_after_loading(std::make_shared<Lengths>(""), schedule_state({train})), 4);
}

}  // namespace
}  // namespace hetu::test
