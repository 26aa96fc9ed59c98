#include "cpu/tile_program.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/parallel.h"
#include "cpu/program_chains.h"
#include "cpu/simd/dispatch.h"

namespace hetu::cpu_kernels {
namespace {

constexpr int32_t kNone = simd::Code::kNone;
constexpr int64_t kLookahead = 512;  // elements

template <class T>
const simd::ProgramRoutines& program_routines() {
  if constexpr (std::is_same_v<T, float>) return simd::float_program_routines();
  else return simd::double_program_routines();
}

bool is_slow(Elementwise function) {
  using enum Elementwise;
  constexpr std::array kSlow{Sqrt, Rsqrt, Log, Sigmoid, Tanh, Exp, Sin, Cos, Erf, Fmod, Pow, Bce, BceLogit};
  return std::ranges::count(kSlow, function) > 0;
}

simd::Code::Handler conversion_handler(const simd::ProgramRoutines& routines, DType dtype, bool is_input) {
  const auto choose = is_input ? routines.widen : routines.narrow;
  switch (dtype) {
    case DType::BFloat16: return choose(simd::Narrow::BFloat16);
    case DType::Float16: return choose(simd::Narrow::Float16);
    case DType::Bool: return choose(simd::Narrow::Bool);
    case DType::UInt8: return choose(simd::Narrow::UInt8);
    default: return nullptr;
  }
}

}  // namespace

/// Gives each value an operand, which its code stores only if a later one reads it from there.
template <class T>
class TileProgram<T>::Translation {
 public:
  Translation(TileProgram& target, const Program& program, std::span<const DType> dtypes)
      : target_(target), inputs_(program.inputs), first_(program.first_operation()), dtypes_(dtypes) {
    std::vector<bool> narrow(static_cast<size_t>(inputs_));
    for (int32_t input = 0; input < inputs_; ++input) narrow[static_cast<size_t>(input)] = is_narrow(input);
    ProgramChains chains = chains_of(program, target.routines_, narrow);
    links_ = std::move(chains.links);
    outputs_ = std::move(chains.outputs);
    values_.resize(static_cast<size_t>(first_) + links_.size());
    for (size_t i = 0; i < links_.size(); ++i) {
      for (const int operand : links_[i].operands) {
        if (operand >= 0) at(operand).last_use = i;
      }
    }
    for (const int output : outputs_) at(output).last_use = links_.size();
    for (int leaf = 0; leaf < first_; ++leaf)
      at(leaf).place = leaf < inputs_ ? leaf : target.arguments_ + leaf - inputs_;
    first_temporary_ = target.operand_count_ = target.arguments_ + first_ - inputs_;
  }

  void run(const std::function<bool(size_t, size_t)>& overlaps) {
    std::vector<bool> written(outputs_.size());
    for (size_t i = 0; i < links_.size(); ++i) {
      const int value = first_ + static_cast<int>(i);
      std::vector<int32_t> arguments;  // those that can take the value now
      for (size_t output = 0; output < outputs_.size(); ++output) {
        bool writes = outputs_[output] == value;
        for (int input = 0; writes && input < inputs_; ++input)
          writes = at(input).last_use <= i || !overlaps(static_cast<size_t>(input), output);
        if (!writes) continue;
        written[output] = true;
        arguments.push_back(inputs_ + static_cast<int32_t>(output));
      }
      const bool direct = !arguments.empty() && !is_narrow(arguments[0]) && !streams(arguments[0]);
      translate(i, direct ? arguments[0] : kNone);
      for (const int32_t argument : std::span(arguments).subspan(direct ? 1 : 0)) write(value, argument);
    }
    for (size_t output = 0; output < outputs_.size(); ++output) {
      if (!written[output]) write(outputs_[output], inputs_ + static_cast<int32_t>(output));
    }
    spread_prefetches();
    target_.code_.push_back({target_.routines_.stop});
  }

 private:
  struct State {
    size_t last_use = 0;
    int32_t place = kNone;
    std::optional<size_t> code;  ///< That leaves it in the accumulator.
  };

  State& at(int value) { return values_[static_cast<size_t>(value)]; }
  DType dtype_at(int32_t argument) const { return dtypes_[static_cast<size_t>(argument)]; }
  bool is_narrow(int32_t argument) const { return !dtypes_.empty() && dtype_at(argument) != dtype_of<T>(); }

  bool streams(int32_t argument) const { return target_.streams_[static_cast<size_t>(argument)]; }

  int32_t temporary() {
    if (free_.empty()) return target_.operand_count_++;
    const int32_t operand = free_.back();
    free_.pop_back();
    return operand;
  }

  /// The operand from which code can read `value`.
  int32_t stored(int value) {
    if (value < 0) return kNone;
    if (at(value).code) target_.code_[*at(value).code].store = at(value).place;
    return at(value).place;
  }

  /// What a code must load to have `value` in the accumulator.
  int32_t loading(int value) { return std::exchange(held_, value) == value ? kNone : stored(value); }

  void write(int value, int32_t argument) {
    const int32_t from = at(value).place;
    Step& step = target_.steps_.emplace_back(Step{std::nullopt, {from, from, from}, argument});
    simd::Code code{.handler = target_.routines_.copy, .load = loading(value), .store = argument};
    if (is_narrow(argument)) {
      step.conversion.emplace(dtype_at(argument), dtype_of<T>());
      code.handler = conversion_handler(target_.routines_, dtype_at(argument), false);
    }
    if (streams(argument)) code.handler = target_.routines_.stream;
    if (code.handler != target_.routines_.copy) code.others[0] = std::exchange(code.store, kNone);
    target_.code_.push_back(code);
  }

  simd::Code code_for(size_t index) {
    using enum simd::Form;
    const auto& [function, operands, form, absorbed] = links_[index];
    if (!function && is_narrow(operands[0]))
      return {.handler = conversion_handler(target_.routines_, dtype_at(operands[0]), true),
              .others = {operands[0], kNone}};
    if (!function) return {.handler = target_.routines_.copy, .load = operands[0]};
    const bool second = form == Second || form == SecondByProduct;
    std::array others{form == Twice ? -1 : operands[second ? 0 : 1], operands[2]};
    if (form == FirstByProduct || form == SecondByProduct) {
      others = {links_[index - 1].operands[0], links_[index - 1].operands[1]};
      // A constant is fastest last.
      if (others[0] >= inputs_ && others[0] < first_) std::swap(others[0], others[1]);
    }
    return {.handler = target_.routines_.handler(*function, form),
            .load = loading(operands[second ? 1 : 0]),
            .others = {stored(others[0]), stored(others[1])}};
  }

  void translate(size_t index, int32_t output) {
    const ProgramChains::Link& link = links_[index];
    Step step{link.function, {}, kNone};
    for (size_t k = 0; k < link.operands.size(); ++k) {
      const int operand = link.operands[k];
      step.inputs[k] = operand >= 0 ? at(operand).place : step.inputs[0];
      if (operand >= 0 && at(operand).last_use == index && step.inputs[k] >= first_temporary_ &&
          std::ranges::count(free_, step.inputs[k]) == 0) {
        free_.push_back(step.inputs[k]);
      }
    }
    const int value = first_ + static_cast<int>(index);
    at(value).place = step.result = output != kNone ? output : temporary();
    if (!link.function && is_narrow(link.operands[0]))
      step.conversion.emplace(dtype_of<T>(), dtype_at(link.operands[0]));
    target_.steps_.push_back(step);
    if (link.absorbed) return;
    simd::Code code = code_for(index);
    code.store = output;
    at(value).code = target_.code_.size();
    held_ = value;
    target_.code_.push_back(code);
  }

  /// The processor can wait for only so many cache lines at once, so the arguments take turns throughout the program.
  void spread_prefetches() {
    std::vector<simd::Code>& code = target_.code_;
    const auto arguments = static_cast<size_t>(target_.arguments_);
    code.resize(std::max(code.size(), arguments), {.handler = target_.routines_.copy});
    for (size_t i = 0; i < arguments; ++i) code[i * code.size() / arguments].prefetch = static_cast<int32_t>(i);
  }

  TileProgram& target_;
  int inputs_;
  int first_;  // the value of the first link
  std::span<const DType> dtypes_;
  int32_t first_temporary_;
  std::vector<ProgramChains::Link> links_;
  std::vector<int> outputs_;
  std::vector<State> values_;
  std::vector<int32_t> free_;
  int held_ = -1;  // the value in the accumulator
};

template <class T>
TileProgram<T>::TileProgram(const Program& program, const std::function<bool(size_t, size_t)>& overlaps,
                            std::span<const DType> dtypes, const std::vector<bool>& streams)
    : routines_(program_routines<T>()),
      loops_(simd::routines<T>()),
      arguments_(program.inputs + static_cast<int32_t>(program.outputs.size())),
      sizes_(static_cast<size_t>(arguments_), sizeof(T)),
      streams_(static_cast<size_t>(arguments_)) {
  for (size_t i = 0; i < dtypes.size(); ++i) sizes_[i] = static_cast<int32_t>(size_of(dtypes[i]));
  for (size_t output = 0; output < streams.size(); ++output) {
    const size_t argument = static_cast<size_t>(program.inputs) + output;
    streams_[argument] = streams[output] && sizes_[argument] == sizeof(T);
  }
  is_long_ =
      program.operations.size() > 4 || std::ranges::any_of(program.operations, is_slow, &Program::Operation::function);
  for (const Scalar& constant : program.constants) constants_.push_back(static_cast<T>(constant.number));
  Translation(*this, program, dtypes).run(overlaps);
}

template <class T>
bool TileProgram<T>::converts(DType dtype, bool is_input) {
  return conversion_handler(program_routines<T>(), dtype, is_input) != nullptr;
}

template <class T>
int64_t TileProgram<T>::block() {
  return program_routines<T>().block;
}

template <class T>
int64_t TileProgram<T>::scratch_bytes() const {
  return operand_count_ *
         (routines_.block * int64_t{sizeof(T)} + int64_t{sizeof(simd::Operand) + sizeof(typename Frame::Motion)});
}

template <class T>
TileProgram<T>::Frame::Frame(const TileProgram& program, void* scratch)
    : program_(program),
      blocks_(static_cast<T*>(scratch)),
      operands_(reinterpret_cast<simd::Operand*>(blocks_ + program.operand_count_ * program.routines_.block)),
      motions_(reinterpret_cast<Motion*>(operands_ + program.operand_count_)) {
  for (int32_t i = program.arguments_; i < program.operand_count_; ++i)
    operands_[i] = {reinterpret_cast<char*>(blocks_ + i * program.routines_.block), 0, sizeof(T), false, 0};
  for (size_t i = 0; i < program.constants_.size(); ++i)
    fill(static_cast<size_t>(program.arguments_) + i, &program.constants_[i]);
}

template <class T>
void TileProgram<T>::Frame::fill(size_t operand, const void* number) {
  const int64_t block = program_.routines_.block;
  T* data = blocks_ + static_cast<int64_t>(operand) * block;
  program_.loops_.copy_block(data, {block, 1}, static_cast<const T*>(number), {0, 0}, {1, block});
  operands_[operand] = {reinterpret_cast<char*>(data), 0, sizeof(T), true, 0};
}

template <class T>
void TileProgram<T>::Frame::bind(size_t argument, const void* data, int64_t row_stride) {
  const int32_t size = program_.sizes_[argument];
  operands_[argument] = {static_cast<char*>(const_cast<void*>(data)), ~int64_t{0}, size, false, 0};
  motions_[argument] = {row_stride * size, nullptr};
}

template <class T>
void TileProgram<T>::Frame::bind_uniform(size_t input, T value) {
  fill(input, &value);
  motions_[input] = {0, nullptr};
}

template <class T>
void TileProgram<T>::Frame::bind_column(size_t input, const T* numbers, int64_t row_stride) {
  operands_[input] = {};
  motions_[input] = {row_stride * int64_t{sizeof(T)}, reinterpret_cast<const char*>(numbers)};
}

template <class T>
void TileProgram<T>::Frame::run(simd::Rows rows) {
  const int64_t whole = rows.width & -program_.routines_.block;
  const auto arguments = static_cast<size_t>(program_.arguments_);
  if (rows.count * rows.width >= 2 * kLookahead) choose_prefetches(rows);
  for (int64_t row = 0; row < rows.count; ++row) {
    for (size_t i = 0; i < arguments; ++i) {
      if (motions_[i].column != nullptr) fill(i, motions_[i].column + row * motions_[i].row_bytes);
    }
    if (whole > 0) program_.routines_.run(program_.code_.data(), operands_, whole);
    if (whole < rows.width) run_rest(whole, rows.width - whole);
    for (size_t i = 0; i < arguments; ++i) operands_[i].data += motions_[i].row_bytes & operands_[i].mask;
  }
}

template <class T>
void TileProgram<T>::Frame::finish() const {
  if (std::ranges::count(program_.streams_, true) > 0) program_.loops_.finish_streaming();
}

// The processor follows a few plain streams best by itself, as long as their loads keep coming.
template <class T>
void TileProgram<T>::Frame::choose_prefetches(simd::Rows rows) {
  const int64_t rows_ahead = rows.count > 1 && rows.width <= 2 * kLookahead ? ceil_div(kLookahead, rows.width) : 0;
  int followed = 0;
  bool has_gaps = false;
  for (int32_t i = 0; i < program_.arguments_; ++i) {
    simd::Operand& operand = operands_[i];
    const auto is_same = [&](const simd::Operand& other) { return other.data == operand.data; };
    const bool repeats = operand.mask == 0 || (rows.count > 1 && motions_[i].row_bytes == 0);
    operand.ahead = 0;
    if (repeats || program_.streams_[static_cast<size_t>(i)] || std::any_of(operands_, operands_ + i, is_same))
      continue;
    operand.ahead = rows_ahead > 0 ? rows_ahead * motions_[i].row_bytes : kLookahead * operand.size;
    has_gaps = has_gaps || (rows.count > 1 && motions_[i].row_bytes != rows.width * operand.size);
    ++followed;
  }
  if (program_.is_long_ || has_gaps || followed > 3) return;
  for (int32_t i = 0; i < program_.arguments_; ++i) operands_[i].ahead = 0;
}

template <class T>
void TileProgram<T>::Frame::run_rest(int64_t first, int64_t count) {
  const auto at = [&](int32_t number) {
    const simd::Operand& operand = operands_[number];
    return static_cast<void*>(operand.data + (first & operand.mask) * operand.size);
  };
  const auto source = [&](int32_t number) { return simd::Source<T>{static_cast<const T*>(at(number)), -1}; };
  for (const auto& [function, inputs, result, conversion] : program_.steps_) {
    if (function) {
      const simd::Source<T> sources[] = {source(inputs[0]), source(inputs[1]), source(inputs[2])};
      program_.loops_.elementwise[static_cast<size_t>(*function)](static_cast<T*>(at(result)), sources, count);
    } else if (conversion) {
      (*conversion)(at(result), {count, 1}, at(inputs[0]), {count, 1}, {1, count});
    } else {
      std::memmove(at(result), at(inputs[0]), static_cast<size_t>(count) * sizeof(T));
    }
  }
}

template class TileProgram<float>;
template class TileProgram<double>;

}  // namespace hetu::cpu_kernels
