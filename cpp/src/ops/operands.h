// Operators of two operands, either of which may be a number.
#pragma once

#include "hetu/ops/elementwise.h"
#include "primitives/primitives.h"

namespace hetu {

/// A number becomes the attribute "constant".
Node apply_binary(const Operator& op, const Operand& a, const Operand& b, const Site& site);

/// Both operands of such a node, given its inputs. A number takes the type of the other operand.
Values binary_operands(const Lowering& op, Values inputs);

/// Both as int64, if they are integer tensors or whole numbers; otherwise nothing.
Values integer_operands(const Lowering& op);

/// Both in one arithmetic dtype, from inputs that were left exact. Integers count as `for_integers`.
Values floating_operands(const Lowering& op, DType for_integers);

/// The dtype of a result that follows the floating inputs, or float32 if there are none.
DType floating_dtype(const Values& inputs);

}  // namespace hetu
