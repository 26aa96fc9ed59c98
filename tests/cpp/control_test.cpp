// Branches, loops, a user's own operator and the profiler, on the CPU and on devices that lag.
#include <algorithm>

#include "lagging_device.h"
#include "support.h"

namespace hetu::test {
namespace {

using namespace std::chrono_literals;
using Tensors = OperatorDefinition::Tensors;

class ControlTest : public testing::TestWithParam<int> {
 protected:
  static Device device() { return GetParam() < 0 ? cpu() : gpu(GetParam()); }
  static Tensor values(const std::vector<float>& list) { return Tensor::from(list, {std::ssize(list)}); }

 private:
  LaggingDevices devices_{{400us, 100us, 300us}};
};

INSTANTIATE_TEST_SUITE_P(Devices, ControlTest, testing::Values(-1, 0));

CustomOperator cube(int& calls) {
  return register_operator({
      .name = "cube",
      .forward =
          [&calls](Tensors inputs, Tensors outputs) {
    ++calls;
    std::ranges::transform(inputs[0].values<float>(), outputs[0].values<float>().begin(), [](float x) {
      require(x >= 0, ErrorKind::Value, "{} is negative", x);
      return x * x * x;
    });
  },
      .backward =
          [](Tensors inputs, Tensors, Tensors gradients, Tensors results) {
    std::ranges::transform(inputs[0].values<float>(), gradients[0].values<float>(), results[0].values<float>().begin(),
                           [](float x, float gradient) { return 3 * x * x * gradient; });
  },
  });
}

TEST_P(ControlTest, AnOperatorOfTheUsersTrainsAndItsErrorChangesNothing) {
  int calls = 0;
  const Node w = variable("w", values({1, 2}));
  const Node loss = reduce_sum_op(cube(calls)({w}).front(), {0});
  Executor executor({loss, SGDOptimizer(0.25).minimize(loss)}, {.device = device()});
  EXPECT_EQ(executor.run()[0].tensor.item(), 9);
  EXPECT_TRUE(refused([&] { executor.run(); }, ErrorKind::Value, "\"cube\" (control_test.cpp:"));
  EXPECT_TRUE(close(executor.state_dict().at("w"), values({0.25, -1})));
}

TEST_P(ControlTest, OnlyTheTakenBranchRunsWhereverItLies) {
  int calls = 0;
  const Node flag = placeholder("flag");
  const Node x = placeholder("x");
  const Node y = cond(relu_op(flag), [&] { return cube(calls)({add_op(x, 1, gpu(1))}); }, [&] {
    return std::vector{mul_op(x, x)};
  }).front();
  Executor executor({y, gradients(y, {x}).front()}, {.device = device()});
  for (const float step : {1.0F, 2.0F, 3.0F, 4.0F}) {
    const bool taken = step == 2 || step == 3;
    const std::vector<Result> results =
        executor.run("default", {{flag, values({taken ? 1.0F : -1.0F})}, {x, values({step})}});
    EXPECT_EQ(results[0].tensor.item(), taken ? (step + 1) * (step + 1) * (step + 1) : step * step);
    EXPECT_EQ(results[1].tensor.item(), taken ? 3 * (step + 1) * (step + 1) : 2 * step);
  }
  EXPECT_EQ(calls, 2);
}

TEST_P(ControlTest, ALoopRunsAsOftenAsItsDataSays) {
  const Node count = placeholder("count");
  const Node factor = add_op(variable("factor", values({1, 2})), 1);
  const std::vector<Node> last =
      while_loop([](const std::vector<Node>& now) { return now[0]; }, [&](const std::vector<Node>& now) {
    return std::vector{minus_op(now[0], 1), mul_op(now[1], factor, gpu(1))};
  }, {count, factor});
  Executor executor({add_op(last[1], 1)}, {.device = device()});
  EXPECT_TRUE(close(executor.run("default", {{count, values({3})}})[0].tensor, values({17, 82})));
  EXPECT_TRUE(close(executor.run("default", {{count, values({0})}})[0].tensor, values({3, 4})));
}

// Elements of two floats lie unaligned for a device.
TEST_P(ControlTest, AScanStacksItsOutputsAndHasGradients) {
  const Node xs = placeholder("xs");
  const Node factor = variable("factor", values({2, 3}));
  const Scanned scanned = scan([&](const std::vector<Node>& carry, const std::vector<Node>& x) {
    return Scanned{{add_op(mul_op(carry[0], factor), x[0])}, carry};
  }, {zeroslike_op(factor)}, {xs}, true);
  const std::vector<Node> slopes = gradients({scanned.carry[0]}, {xs, factor});
  Executor executor({scanned.carry[0], scanned.ys[0], slopes[0], slopes[1]}, {.device = device()});
  const auto rows = [](const std::vector<float>& list) { return Tensor::from(list, {3, 2}); };
  for (int repeat = 0; repeat < 3; ++repeat) {
    const std::vector<Result> results = executor.run("default", {{xs, rows({1, 2, 3, 4, 5, 6})}});
    EXPECT_TRUE(close(results[0].tensor, values({27, 68})));
    EXPECT_TRUE(close(results[1].tensor, rows({13, 22, 5, 6, 0, 0})));
    EXPECT_TRUE(close(results[2].tensor, rows({1, 1, 2, 3, 4, 9})));
    EXPECT_TRUE(close(results[3].tensor, values({23, 40})));
  }
}

TEST_P(ControlTest, AProfileNamesTheStreamOfEachStep) {
  const Node x = placeholder("x");
  const Node on_host = exp_op(relu_op(tanh_op(x, gpu(1)), gpu(0)), cpu());
  Executor executor({tanh_op(on_host, gpu(1))}, {.device = device()});
  Profile profile;
  executor.run("default", {{x, values({1})}}, {.results_on_host = true});
  std::vector<std::string> streams;
  for (const Profile::Row& row : profile.rows()) streams.push_back(row.stream);
  for (const char* stream : {"gpu(1) upload", "gpu(1) compute", "gpu(0) communication", "gpu(0) download"}) {
    EXPECT_GT(std::ranges::count(streams, stream), 0) << stream;
  }
}

}  // namespace
}  // namespace hetu::test
