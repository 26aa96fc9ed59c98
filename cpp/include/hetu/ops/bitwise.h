// On integers these work bit by bit. On masks they are logical, and give bools: a mask has bools, or floats of which
// any but 0 is true. Operands broadcast, and there is no gradient.
#pragma once

#include "hetu/ops/elementwise.h"

namespace hetu {

/// Of integers they give int64, or uint64 if one is. A number must be whole.
Node bitwise_and_op(const Operand& a, const Operand& b, const Site& site = {});
Node bitwise_or_op(const Operand& a, const Operand& b, const Site& site = {});
Node bitwise_xor_op(const Operand& a, const Operand& b, const Site& site = {});

/// Integers keep their dtype.
Node bitwise_not_op(const Node& x, const Site& site = {});

}  // namespace hetu
