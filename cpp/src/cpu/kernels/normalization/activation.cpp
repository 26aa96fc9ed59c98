#include "cpu/kernels/normalization/activation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "primitives/primitives.h"

namespace hetu::cpu_kernels {
namespace {

/// Whether it does no arithmetic, and compares nothing that comes from its second input. Then what it does changes only
/// where its first input meets a constant.
bool only_chooses(const Program& program) {
  using enum Elementwise;
  std::vector<bool> from_gradient(static_cast<size_t>(program.first_operation()));
  if (program.inputs == 2) from_gradient[1] = true;
  for (const auto& operation : program.operations) {
    constexpr std::array kChoices{Relu, Gate, Select, Less, LessEqual, Equal, Maximum, Minimum};
    if (std::ranges::count(kChoices, operation.function) == 0) return false;
    const auto depends = [&](int operand) { return operand >= 0 && from_gradient[static_cast<size_t>(operand)]; };
    const bool any = std::ranges::any_of(operation.operands, depends);
    const bool passes_on = operation.function == Gate || operation.function == Select;
    if (passes_on ? depends(operation.operands[0]) : any) return false;
    from_gradient.push_back(any);
  }
  return true;
}

/// In order: each number that such a program may compare with, and its neighbours. Subnormals are left out, since a
/// process may treat them as zero.
template <class T>
std::vector<T> turning_points(const Program& program) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> constants{0, 1, Limits::infinity(), -Limits::infinity()};
  for (const Scalar& constant : program.constants) constants.push_back(static_cast<T>(constant.number));
  std::vector<T> points;
  for (const T constant : constants) {
    if (std::isnan(constant)) continue;
    points.push_back(constant);
    for (const T side : {T{-1}, T{1}})
      points.push_back(constant == 0 ? side * Limits::min() : std::nextafter(constant, side * Limits::infinity()));
  }
  std::ranges::sort(points);
  return points;
}

/// ReLU, clamps and their gradients have many spellings, so this tries the program where it could turn.
template <class T>
std::optional<simd::Interval<T>> interval_of(const Program& program, const TileProgram<T>& interpreter) {
  if (!only_chooses(program)) return std::nullopt;
  std::vector<T> y = turning_points<T>(program);
  const size_t last = y.size() - 1;
  T gradient = 2;  // it must differ from every constant
  while (std::ranges::binary_search(y, gradient)) ++gradient;
  y.push_back(std::numeric_limits<T>::quiet_NaN());

  std::vector<T> results(y.size());
  std::vector<char> scratch(static_cast<size_t>(interpreter.scratch_bytes()));
  typename TileProgram<T>::Frame frame(interpreter, scratch.data());
  frame.bind(0, y.data());
  if (program.inputs == 2) frame.bind_uniform(1, gradient);
  frame.bind(static_cast<size_t>(program.inputs), results.data());
  frame.run({1, std::ssize(y)});

  simd::Interval<T> interval{results[0], results[last]};
  if (program.inputs == 2) {
    const auto first = static_cast<size_t>(std::ranges::find(results, gradient) - results.begin());
    const auto count = static_cast<size_t>(std::ranges::count(results, gradient));
    if (count == 0) return std::nullopt;
    interval = {y[first], y[first + count - 1]};
  }
  for (size_t i = 0; i < y.size(); ++i) {
    const T gated = y[i] >= interval.low && y[i] <= interval.high ? gradient : 0;
    const T expected = program.inputs == 2 ? gated : std::min(std::max(y[i], interval.low), interval.high);
    if (std::isnan(expected) ? !std::isnan(results[i]) : results[i] != expected) return std::nullopt;
  }
  return interval;
}

/// Its result as a formula in y and g, with the operands of sums and products sorted. Empty if it is a long one.
std::string formula_of(const Program& program) {
  constexpr size_t kMostSteps = 8;
  if (program.operations.size() > kMostSteps) return {};
  std::vector<std::string> texts{"y", "g"};
  texts.resize(static_cast<size_t>(program.inputs));
  for (const Scalar& constant : program.constants) texts.emplace_back(constant.number == 1 ? "1" : "?");
  for (const auto& operation : program.operations) {
    std::vector<std::string> operands;
    for (const int operand : operation.operands) {
      if (operand >= 0) operands.push_back(texts[static_cast<size_t>(operand)]);
    }
    if (operation.function == Elementwise::Add || operation.function == Elementwise::Mul) std::ranges::sort(operands);
    texts.push_back(
        message("{}({})", primitive_of(operation.function).name, comma_separated(operands, std::identity())));
  }
  return texts[static_cast<size_t>(program.outputs[0])];
}

bool is_silu_or_its_gradient(const Program& program) {
  return formula_of(program) == (program.inputs == 1
                                     ? "Mul(Sigmoid(y), y)"
                                     : "Add(Mul(Mul(Mul(g, y), Sigmoid(y)), Sub(1, Sigmoid(y))), Mul(Sigmoid(y), g))");
}

}  // namespace

template <class T>
Activation<T>::Activation(const Program* program, int64_t tile_size, int parts, WorkspaceLayout& layout) {
  if (program == nullptr) return;
  silu_ = is_silu_or_its_gradient(*program);
  if (silu_) return;
  const TileProgram<T> interpreter(*program, [](size_t /*input*/, size_t /*output*/) { return true; });
  interval_ = interval_of(*program, interpreter);
  if (interval_) return;
  program_.emplace(interpreter);
  scratch_ = layout.add<char>(interpreter.scratch_bytes(), parts);
  tiles_ = layout.add<T>(tile_size, 2 * parts);
}

template class Activation<float>;
template class Activation<double>;

}  // namespace hetu::cpu_kernels
