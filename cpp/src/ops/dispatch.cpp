#include "hetu/ops/dispatch.h"

#include "graph/lowering.h"

namespace hetu {
namespace {

void check_parts(const Attributes& attributes, size_t /*operands*/) {
  require_value(!attributes.list("parts").empty(), "the parts need one entry for each axis");
}

const Operator kDispatchOp{"dispatch(x; parts: ints >= 1, duplicate: int >= 1 = 1)",
                           {.exact = kAllInputs, .dispatches = true, .check = check_parts},
                           [](Lowering& op) {
  const Shape& parts = op.list("parts");
  require_shape(parts.elements() == 1 || parts.rank() == op[0].rank(),
                "the parts {} need one entry for each axis of {}", parts, op[0]);
  for (int axis = 0; axis < parts.rank(); ++axis) {
    require_shape(parts[axis] == 1 || may_fit(parts[axis], op[0].size(axis)),
                  "axis {} of {} cannot be cut into {} pieces", axis, op[0], parts[axis]);
  }
  return identity(op[0]);
}};

}  // namespace

Node dispatch(const Node& x, const Shape& parts, int64_t duplicate, const Site& site) {
  return apply(kDispatchOp, {x}, {{"parts", parts}, {"duplicate", duplicate}}, site);
}

}  // namespace hetu
