// The primitives that specialisation itself emits.
#pragma once

#include <compare>
#include <optional>

#include "graph/axis_labels.h"

namespace hetu {

/// Names one tensor of the variable store.
struct StateKey {
  int64_t node = 0;
  int64_t slot = 0;

  auto operator<=>(const StateKey&) const = default;
};

// State that belongs to the executor. The step counts the runs that drew random numbers.
inline constexpr StateKey kSeedKey{-1, 0};
inline constexpr StateKey kRandomStepKey{-1, 1};

extern const Primitive kFeed;
extern const Primitive kState;
extern const Primitive kFill;
extern const Primitive kIdentity;
extern const Primitive kStopGradient;
extern const Primitive kCopy;  ///< Converts to its output's dtype and layout.
extern const Primitive kResult;
extern const Primitive kCheckUnsigned;  ///< From uint64 to int64. It records a fault for an element from 2^63 on.

/// Changes nothing, but under mixed precision what is computed from it stays in float32, products too.
extern const Primitive kFullPrecision;

/// The `evaluate` of a primitive that keeps its input's elements.
Numbers same_numbers(Value output, std::span<const Numbers* const> inputs);

Value feed(Graph& graph, int64_t slot, const TensorType& type);

/// A value of which only the type is known, in a graph that infers types.
inline Value stand_in(Graph& graph, const TensorType& type) { return feed(graph, -1, type); }

Value read_state(Graph& graph, StateKey key, const TensorType& type);
StateKey key_of(const Instruction& state);

/// Overwrites `state` when the run commits. All reads of it see the old value.
void assign(Value state, Value value);

Value fill(Graph& graph, const TensorType& type, const Scalar& value);
Value fill_like(Value like, const Scalar& value);

/// The number that `x` is filled with, if it is a `kFill`.
std::optional<Scalar> constant_of(Value x);

Value identity(Value x);
Value stop_gradient(Value x);
Value full_precision(Value x);
Value cast(Value x, DType dtype);
void result(Value x, int64_t slot);

/// The bools for zeros and ones. A cast of them reads `x` itself, so masks stay within a fused program.
Value as_bools(Value x);

/// The dtype in which two meet. Bool gives way to any float, and other integers need at least float32.
constexpr DType promoted(DType a, DType b) {
  if (!is_floating(a) && !is_floating(b)) return a == DType::Bool && b == DType::Bool ? a : DType::Int64;
  if (a == b || b == DType::Bool) return a;
  if (a == DType::Bool) return b;
  return a == DType::Float64 || b == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// A cast for arithmetic or ordering, which refuses the run if a uint64 does not fit int64.
Value promote(Value x, DType dtype);

/// The dtype that floating arithmetic on `dtype` is done in: float64 or float32.
constexpr DType arithmetic_dtype(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }
inline Value for_arithmetic(Value x) { return cast(x, arithmetic_dtype(x.dtype())); }

/// In one of the dtypes that elementwise primitives take: float32, float64 or int64. A uint64 keeps its bits.
inline Value widened(Value x) { return is_floating(x.dtype()) ? for_arithmetic(x) : cast(x, DType::Int64); }

}  // namespace hetu
