// The primitives that specialisation itself emits.
#pragma once

#include <compare>

#include "graph/typed_graph.h"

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

Value feed(Graph& graph, int64_t slot, const TensorType& type);
Value read_state(Graph& graph, StateKey key, const TensorType& type);
StateKey key_of(const Instruction& state);

/// Overwrites `state` when the run commits. All reads of it see the old value.
void assign(Value state, Value value);

Value fill(Graph& graph, const TensorType& type, double value);
Value fill_like(Value like, double value);
Value identity(Value x);
Value stop_gradient(Value x);
Value cast(Value x, DType dtype);
void result(Value x, int64_t slot);

/// The dtype that arithmetic on `dtype` is done in: float64 or float32.
constexpr DType arithmetic_dtype(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }
inline Value for_arithmetic(Value x) { return cast(x, arithmetic_dtype(x.dtype())); }

}  // namespace hetu
