// Operators of two operands, either of which may be a number.
#pragma once

#include "hetu/ops/elementwise.h"
#include "primitives/primitives.h"

namespace hetu {

/// The signature of such an operator: a number is the attribute "constant", and "past_int64" marks a float that
/// stands for an integer. With `wraps`, it has that attribute too.
std::string binary(std::string_view name, bool wraps = false);
void check_binary(const Attributes& attributes, size_t operands);

inline constexpr OperatorTraits kBinary{.integers = true, .check = check_binary};
inline constexpr OperatorTraits kExactBinary{.exact = kAllInputs, .no_gradient = kAllInputs, .check = check_binary};

Node apply_binary(const Operator& op, const Operand& a, const Operand& b, const Site& site);

/// Both operands of such a node, given its inputs. A number takes the type of the other operand.
Values binary_operands(const Lowering& op, Values inputs);

/// Whether no input is floating, and a number is whole.
bool has_whole_operands(const Lowering& op);

/// Both in one floating dtype, from inputs that were left exact. Integers of more than a byte make that float64.
Values floating_operands(const Lowering& op);

/// For the `check` of an operator whose attributes say which inputs it has.
void require_operands(size_t given, int64_t needed);

}  // namespace hetu
