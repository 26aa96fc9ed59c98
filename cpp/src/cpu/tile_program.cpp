#include "cpu/tile_program.h"

#include <algorithm>

#include "core/parallel.h"
#include "cpu/simd/dispatch.h"

namespace hetu::cpu_kernels {
namespace {

constexpr int32_t kNone = simd::Code::kNone;
constexpr int64_t kLookahead = 256;  // elements

template <class T>
const simd::ProgramRoutines<T>& program_routines() {
  if constexpr (std::is_same_v<T, float>) return simd::float_program_routines();
  else return simd::baseline::double_program_routines();
}

}  // namespace

/// Gives each value an operand, and keeps a result out of it if only the next operation reads it.
template <class T>
class TileProgram<T>::Translation {
 public:
  Translation(TileProgram& target, const Program& program)
      : target_(target), program_(program), end_(program.operations.size()) {
    last_use_.resize(static_cast<size_t>(program.first_operation()) + end_);
    for (size_t i = 0; i < end_; ++i) {
      for (const int operand : program.operations[i].operands) {
        if (operand >= 0) last_use_[static_cast<size_t>(operand)] = i;
      }
    }
    for (const int output : program.outputs) last_use_[static_cast<size_t>(output)] = end_;
    first_temporary_ = target.operand_count_ = target.arguments_ + static_cast<int32_t>(program.constants.size());
  }

  void run(const std::function<bool(size_t, size_t)>& overlaps) {
    for (int32_t input = 0; input < program_.inputs; ++input) {
      // An input that is also an output is set aside, before any other output could overwrite it.
      const bool passes_through = last_use_[static_cast<size_t>(input)] == end_;
      places_.push_back(passes_through ? copy(input, temporary()) : input);
    }
    for (int32_t constant = target_.arguments_; constant < first_temporary_; ++constant) places_.push_back(constant);

    const std::vector<int>& outputs = program_.outputs;
    std::vector<bool> written(outputs.size());
    for (size_t i = 0; i < end_; ++i) {
      const auto output = static_cast<size_t>(std::ranges::find(outputs, std::ssize(places_)) - outputs.begin());
      bool writes = output < outputs.size();
      for (size_t input = 0; writes && input < static_cast<size_t>(program_.inputs); ++input) {
        writes = last_use_[input] <= i || !overlaps(input, output);
      }
      if (writes) written[output] = true;
      translate(i, writes ? argument_of(output) : kNone);
    }
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (!written[output]) copy(places_[static_cast<size_t>(outputs[output])], argument_of(output));
    }
    target_.code_.push_back({target_.routines_.stop});
  }

 private:
  int32_t argument_of(size_t output) const { return program_.inputs + static_cast<int32_t>(output); }

  int32_t temporary() {
    if (free_.empty()) return target_.operand_count_++;
    const int32_t operand = free_.back();
    free_.pop_back();
    return operand;
  }

  int32_t copy(int32_t from, int32_t to) {
    target_.code_.push_back({.handler = target_.routines_.copy, .load = from, .store = to});
    target_.steps_.push_back({std::nullopt, {from, from, from}, to});
    return to;
  }

  void translate(size_t index, int32_t output) {
    const Elementwise function = program_.operations[index].function;
    const std::array<int, 3>& values = program_.operations[index].operands;
    std::array<int32_t, 3> inputs{};
    for (size_t k = 0; k < values.size(); ++k)
      inputs[k] = values[k] >= 0 ? places_[static_cast<size_t>(values[k])] : inputs[0];
    for (const int& value : values) {
      if (value < 0 || last_use_[static_cast<size_t>(value)] != index || &*std::ranges::find(values, value) != &value)
        continue;
      if (places_[static_cast<size_t>(value)] >= first_temporary_) free_.push_back(places_[static_cast<size_t>(value)]);
    }

    const int previous = index > 0 ? static_cast<int>(places_.size()) - 1 : -2;
    const bool second =
        values[0] != previous && values[1] == previous && target_.routines_.handler(function, true) != nullptr;
    const bool chained = values[0] == previous || second;
    if (chained && last_use_.at(places_.size() - 1) == index && std::ranges::count(values, previous) == 1) {
      target_.code_.back().store = kNone;
    }
    places_.push_back(output != kNone ? output : temporary());
    target_.code_.push_back({.handler = target_.routines_.handler(function, second),
                             .load = chained ? kNone : inputs[0],
                             .others = {inputs[second ? 0 : 1], inputs[2]},
                             .store = places_.back()});
    target_.steps_.push_back({function, inputs, places_.back()});
  }

  TileProgram& target_;
  const Program& program_;
  size_t end_;
  int32_t first_temporary_;
  std::vector<size_t> last_use_;  // by value
  std::vector<int32_t> places_;   // by value
  std::vector<int32_t> free_;
};

template <class T>
TileProgram<T>::TileProgram(const Program& program, const std::function<bool(size_t, size_t)>& overlaps)
    : routines_(program_routines<T>()),
      loops_(simd::routines<T>()),
      arguments_(program.inputs + static_cast<int32_t>(program.outputs.size())),
      constants_(program.constants) {
  Translation(*this, program).run(overlaps);
}

template <class T>
int64_t TileProgram<T>::scratch_bytes() const {
  return operand_count_ *
         (block() * int64_t{sizeof(T)} + int64_t{sizeof(simd::Operand<T>) + sizeof(int64_t) + sizeof(simd::Prefetch)});
}

template <class T>
TileProgram<T>::Frame::Frame(const TileProgram& program, void* scratch)
    : program_(program),
      blocks_(static_cast<T*>(scratch)),
      operands_(reinterpret_cast<simd::Operand<T>*>(blocks_ + program.operand_count_ * program.block())),
      row_strides_(reinterpret_cast<int64_t*>(operands_ + program.operand_count_)),
      streams_(reinterpret_cast<simd::Prefetch*>(row_strides_ + program.operand_count_)) {
  for (int32_t i = program.arguments_; i < program.operand_count_; ++i)
    operands_[i] = {blocks_ + i * program.block(), 0};
  T* next = blocks_ + program.arguments_ * program.block();
  for (const Scalar& constant : program.constants_)
    next = std::fill_n(next, program.block(), static_cast<T>(constant.number));
}

template <class T>
void TileProgram<T>::Frame::bind(size_t argument, const T* data, int64_t row_stride) {
  operands_[argument] = {const_cast<T*>(data), ~int64_t{0}};
  row_strides_[argument] = row_stride;
}

template <class T>
void TileProgram<T>::Frame::bind_uniform(size_t input, T value) {
  operands_[input] = {blocks_ + static_cast<int64_t>(input) * program_.block(), 0};
  row_strides_[input] = 0;
  std::fill_n(operands_[input].data, program_.block(), value);
}

template <class T>
void TileProgram<T>::Frame::run(simd::Rows rows) {
  const int64_t whole = rows.width & -program_.block();
  const int64_t streams = rows.count * rows.width >= 4 * kLookahead ? find_streams(rows) : 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    program_.routines_.run(program_.code_.data(), operands_, whole, streams_, streams);
    if (whole < rows.width) run_rest(whole, rows.width - whole);
    for (int32_t i = 0; i < program_.arguments_; ++i) operands_[i].data += row_strides_[i];
  }
}

// The processor follows only a few streams, and none across pages.
template <class T>
int64_t TileProgram<T>::Frame::find_streams(simd::Rows rows) {
  const int64_t rows_ahead = rows.width <= 2 * kLookahead ? ceil_div(kLookahead, rows.width) : 0;
  int64_t count = 0;
  for (int32_t i = 0; i < program_.arguments_; ++i) {
    const auto is_same = [&](const simd::Prefetch& other) {
      return operands_[other.operand].data == operands_[i].data;
    };
    const bool repeats = operands_[i].mask == 0 || (rows.count > 1 && row_strides_[i] == 0);
    if (repeats || std::any_of(streams_, streams_ + count, is_same)) continue;
    streams_[count++] = {i, rows_ahead > 0 ? rows_ahead * row_strides_[i] : kLookahead};
  }
  return count;
}

template <class T>
void TileProgram<T>::Frame::run_rest(int64_t first, int64_t count) {
  const auto at = [&](int32_t operand) { return operands_[operand].data + (first & operands_[operand].mask); };
  for (const auto& [function, inputs, result] : program_.steps_) {
    const simd::Source<T> sources[] = {{at(inputs[0]), -1}, {at(inputs[1]), -1}, {at(inputs[2]), -1}};
    if (function) program_.loops_.elementwise[static_cast<size_t>(*function)](at(result), sources, count);
    else std::copy_n(sources[0].data, count, at(result));
  }
}

template class TileProgram<float>;
template class TileProgram<double>;

}  // namespace hetu::cpu_kernels
