// Comparisons give bools. They are exact for integers, and have no gradient. Operands broadcast.
#pragma once

#include "hetu/ops/elementwise.h"

namespace hetu {

Node equal_op(const Operand& a, const Operand& b, const Site& site = {});
Node not_equal_op(const Operand& a, const Operand& b, const Site& site = {});
Node greater_op(const Operand& a, const Operand& b, const Site& site = {});
Node greater_equal_op(const Operand& a, const Operand& b, const Site& site = {});
Node less_op(const Operand& a, const Operand& b, const Site& site = {});
Node less_equal_op(const Operand& a, const Operand& b, const Site& site = {});

/// `condition` 0 to 4 is ==, <, >, <= or >=. Without `other` it tests x > 0.
Node bool_op(const Node& x, const std::optional<Operand>& other = {}, int64_t condition = 0, const Site& site = {});

}  // namespace hetu
