#include "cpu/program_chains.h"

#include <algorithm>

namespace hetu::cpu_kernels {
namespace {

class Chaining : public ProgramChains {
 public:
  Chaining(const Program& program, const simd::ProgramRoutines& routines, const std::vector<bool>& narrow)
      : program_(program), routines_(routines), first_(program.first_operation()) {
    uses_.resize(static_cast<size_t>(first_) + program.operations.size());
    renamed_.resize(uses_.size(), -1);
    for (int leaf = 0; leaf < first_; ++leaf) {
      if (leaf >= program.inputs || !narrow[static_cast<size_t>(leaf)]) renamed(leaf) = leaf;
    }
    for (const Program::Operation& operation : program.operations) {
      for (const int operand : operation.operands) {
        if (operand >= 0) ++uses_[static_cast<size_t>(operand)];
      }
    }
    std::vector<int> wanted = program.outputs;
    std::ranges::sort(wanted);
    for (const int output : wanted) {
      ++uses_[static_cast<size_t>(output)];
      // An input that is also an output is set aside, before any other output could overwrite it.
      if (output < program.inputs && renamed(output) < first_) add(output, {std::nullopt, {output, -1, -1}});
    }
    for (const int output : wanted) compute(output);
    for (const int output : program.outputs) outputs.push_back(renamed(output));
  }

 private:
  int& renamed(int value) { return renamed_[static_cast<size_t>(value)]; }
  const Program::Operation& operation_of(int value) const {
    return program_.operations[static_cast<size_t>(value - first_)];
  }
  bool has(Elementwise function, simd::Form form) const { return routines_.handler(function, form) != nullptr; }
  static bool commutes(Elementwise function) { return function == Elementwise::Add || function == Elementwise::Mul; }

  void add(int value, Link link) {
    for (int& operand : link.operands) operand = operand >= 0 && link.function ? renamed(operand) : operand;
    renamed(value) = first_ + static_cast<int>(links.size());
    links.push_back(link);
  }

  /// Whether it is a product for one reader, of factors that are there already.
  bool is_ready_product(int value) {
    if (value < first_ || uses_[static_cast<size_t>(value)] > 1) return false;
    const auto& [function, factors, checked] = operation_of(value);
    return function == Elementwise::Mul && renamed(factors[0]) >= 0 && renamed(factors[1]) >= 0;
  }

  // NOLINTNEXTLINE(misc-no-recursion): a program has a few dozen operations at most
  void compute(int value) {
    using enum simd::Form;
    if (value < 0 || renamed(value) >= 0) return;
    if (value < first_) return add(value, {std::nullopt, {value, -1, -1}});
    const Elementwise function = operation_of(value).function;
    std::array<int, 3> operands = operation_of(value).operands;
    const auto is_pending = [&](int operand) { return operand >= 0 && renamed(operand) < 0; };
    if (commutes(function) && is_ready_product(operands[0]) && is_pending(operands[1]))
      std::swap(operands[0], operands[1]);
    for (const simd::Form form : {FirstByProduct, SecondByProduct}) {
      const int product = operands[form == FirstByProduct ? 1 : 0];
      const int other = operands[form == FirstByProduct ? 0 : 1];
      if (!has(function, form) || !is_ready_product(product) || (form == SecondByProduct && !is_pending(other)))
        continue;
      compute(other);
      add(product, {Elementwise::Mul, operation_of(product).operands, First, true});
      return add(value, {function, operands, form});
    }
    for (size_t k = operands.size(); k-- > 0;) compute(operands[k]);
    const int held = first_ + static_cast<int>(links.size()) - 1;
    const bool holds_second = !links.empty() && operands[1] >= 0 && renamed(operands[1]) == held;
    simd::Form form = First;
    if (operands[0] == operands[1] && has(function, Twice)) form = Twice;
    else if (holds_second && commutes(function)) std::swap(operands[0], operands[1]);
    else if (holds_second && has(function, Second)) form = Second;
    add(value, {function, operands, form});
  }

  const Program& program_;
  const simd::ProgramRoutines& routines_;
  int first_;
  std::vector<int> uses_;
  std::vector<int> renamed_;  // the number of each value among the links, once it has one
};

}  // namespace

ProgramChains chains_of(const Program& program, const simd::ProgramRoutines& routines,
                        const std::vector<bool>& narrow) {
  Chaining chaining(program, routines, narrow);
  return {std::move(chaining.links), std::move(chaining.outputs)};
}

}  // namespace hetu::cpu_kernels
