#include "comparison.h"

#include <algorithm>
#include <cmath>

#include "core/driver.h"

namespace hetu {
namespace {

// Half-precision results differ by a few roundings of their terms.
double tolerance_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::Float16 ? 0x1p-8 : 0x1p-5;
  return dtype == DType::Float64 ? 1e-12 : 5e-6;
}

}  // namespace

void GpuComparison::SetUp() { ASSERT_TRUE(cuda_available()) << gpu_absence(); }

Node GpuComparison::random(const Shape& shape, double center) {
  const Tensor values = Tensor::empty(shape, DType::Float64);
  for (double& value : values.values<double>()) value = center + std::normal_distribution()(generator_);
  return variable("x", values, true, dtype_);
}

Node GpuComparison::ids(int64_t count, int64_t rows) {
  std::vector<int64_t> values;
  while (std::ssize(values) < count)
    values.push_back(generator_() % 2 == 0 ? rows - 1 : static_cast<int64_t>(generator_()) % rows);
  return variable("ids", Tensor::from(values, {count}), false);
}

void GpuComparison::expect_close(const Tensor& actual, const Tensor& expected, std::optional<DType> precision) {
  ASSERT_EQ(actual.type(), expected.type());
  const std::vector<double> got = test::elements_of(actual);
  const std::vector<double> wanted = test::elements_of(expected);
  double scale = 1;
  for (const double value : wanted) scale = std::max(scale, std::isinf(value) ? 0 : std::fabs(value));
  const double tolerance =
      scale * tolerance_of(precision.value_or(is_half(expected.dtype()) ? DType::Float32 : expected.dtype()));
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i]) continue;
    ASSERT_NEAR(got[i], wanted[i], tolerance) << "at " << i << " of " << actual.type().str();
  }
}

void GpuComparison::compare(const std::vector<Node>& nodes, int runs, const std::vector<Feed>& feeds) const {
  const Precision precision{.amp = amp_, .loss_scaling = {.dynamic = amp_ ? std::optional(false) : std::nullopt}};
  Executor on_gpu(nodes, {.device = gpu(0), .seed = 5, .precision = precision});
  Executor on_cpu(nodes, {.device = cpu(), .seed = 5, .precision = precision});
  for (int run = 0; run < runs; ++run) {
    const std::vector<Result> actual = on_gpu.run(Executor::kDefaultGroup, feeds, {.training = true});
    const std::vector<Result> expected = on_cpu.run(Executor::kDefaultGroup, feeds, {.training = true});
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (expected[i].tensor.defined()) expect_close(actual[i].tensor, expected[i].tensor, amp_);
    }
  }
  const StateDict state = on_gpu.state_dict();
  for (const auto& [name, expected] : on_cpu.state_dict()) expect_close(state.at(name), expected);
}

std::vector<Node> GpuComparison::with_gradients(const Node& y) {
  std::vector<Node> nodes = gradients({y}, trainable_variables({y}), {random(y.type()->shape)});
  // Adding makes a row-sparse gradient dense.
  for (Node& gradient : nodes) gradient = gradient + 0.0;
  nodes.push_back(y);
  return nodes;
}

Explanation GpuComparison::explain(const std::vector<Node>& nodes, const std::vector<Feed>& feeds) const {
  return Executor(nodes, {.device = gpu(0), .precision = {amp_}})
      .explain(Executor::kDefaultGroup, feeds, {.training = true});
}

testing::AssertionResult GpuComparison::says(const Explanation& plan, const std::string& primitive,
                                             const std::string& text) {
  const auto differs = [&](const std::string& step) {
    return step.starts_with(primitive + " ") && step.find(text) == std::string::npos;
  };
  if (test::count_steps(plan, primitive) > 0 && std::ranges::none_of(plan.steps, differs))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no step is " << primitive << ", or one lacks \"" << text
                                     << "\": " << plan.str();
}

}  // namespace hetu
