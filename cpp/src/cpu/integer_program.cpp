#include "cpu/integer_program.h"

#include <algorithm>

#include "primitives/integer_math.h"

namespace hetu::cpu_kernels {
namespace {

constexpr int64_t kStrip = 128;

int64_t value_count(const Program& program) { return program.first_operation() + std::ssize(program.operations); }

}  // namespace

int64_t IntegerProgram::scratch_bytes() const {
  return value_count(program_) * kStrip * int64_t{sizeof(int64_t)} +
         (value_count(program_) + std::ssize(program_.outputs)) * int64_t{sizeof(Frame::Operand)};
}

IntegerProgram::Frame::Frame(const IntegerProgram& program, void* scratch)
    : program_(program.program_),
      routines_(program.routines_),
      strips_(static_cast<int64_t*>(scratch)),
      operands_(reinterpret_cast<Operand*>(strips_ + value_count(program_) * kStrip)) {
  for (int64_t value = 0; value < value_count(program_); ++value)
    operands_[value] = {strips_ + value * kStrip, 0, true};
  auto value = static_cast<size_t>(program_.inputs);
  for (const Scalar& constant : program_.constants) bind_uniform(value++, constant.integer.value_or(0));
}

void IntegerProgram::Frame::bind(size_t argument, int64_t* data, int64_t row_stride) {
  const auto number = static_cast<int64_t>(argument);
  operands_[number < program_.inputs ? number : value_count(program_) + number - program_.inputs] = {data, row_stride,
                                                                                                     false};
}

void IntegerProgram::Frame::bind_uniform(size_t input, int64_t value) {
  std::fill_n(operands_[input].data, kStrip, value);
}

void IntegerProgram::Frame::run(simd::Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t first = 0; first < rows.width; first += kStrip)
      run_strip(row, first, std::min(kStrip, rows.width - first));
  }
}

void IntegerProgram::Frame::run_strip(int64_t row, int64_t first, int64_t count) {
  const auto at = [&](int64_t number) {
    const Operand& operand = operands_[number];
    return operand.is_strip ? operand.data : operand.data + row * operand.row_stride + first;
  };
  int64_t next = program_.first_operation();
  for (const auto& [function, operands, checked_for] : program_.operations) {
    const auto [a, b, c] = operands;
    const int codes = routines_.elementwise(function, at(next), at(a), at(b < 0 ? a : b), at(c < 0 ? a : c), count);
    if (codes != 0 && checked_for != nullptr && fault == 0) {
      fault = (next - program_.first_operation()) * integer_math::kFaultCodes + codes;
    }
    ++next;
  }
  for (const int output : program_.outputs) std::copy_n(at(output), count, at(next++));
}

}  // namespace hetu::cpu_kernels
