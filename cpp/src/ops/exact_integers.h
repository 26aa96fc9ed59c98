// Operators that only pick or place values give floats for integers, as arithmetic does. Those integers may be ids,
// so a run in which one of them would come out as another is refused.
#pragma once

#include "graph/lowering.h"

namespace hetu {

/// Like `kCheckIds`, with 0 as the only id in range.
extern const Primitive kCheckUnrounded;

/// Whether the input was given as int32 or int64.
bool has_wide_integers(const Lowering& op, size_t input);

/// `result`, in a run where all of `rounded`, which has its shape, is zero.
Value unless_rounded(Value result, Value rounded);

/// `select` of two inputs.
Value select_inputs(const Lowering& op, Value condition, size_t a, size_t b);

/// `select` of an input and the attribute "value".
Value select_input_or_value(const Lowering& op, Value condition, size_t input);

}  // namespace hetu
