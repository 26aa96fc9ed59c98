#include "hetu/ops/dispatch.h"

#include <algorithm>

#include "graph/lowering.h"

namespace hetu {
namespace {

const Operator kDispatchOp{"dispatch", {.exact = kAllInputs, .dispatches = true}, [](Lowering& op) {
  const Shape& parts = op.list("parts");
  require_shape(parts.elements() == 1 || parts.rank() == op[0].rank(),
                "the parts {} need one entry for each axis of {}", parts, op[0]);
  for (int axis = 0; axis < parts.rank(); ++axis) {
    require_shape(parts[axis] == 1 || parts[axis] <= op[0].shape()[axis], "axis {} of {} cannot be cut into {} pieces",
                  axis, op[0], parts[axis]);
  }
  return identity(op[0]);
}};

}  // namespace

Node dispatch(const Node& x, const Shape& parts, int64_t duplicate, const Site& site) {
  require_argument(!parts.empty() && std::ranges::min(parts) >= 1 && duplicate >= 1, kDispatchOp, site,
                   "the parts {} and the duplicates, {}, must all be at least 1", parts, duplicate);
  return apply(kDispatchOp, {x}, {{"parts", parts}, {"duplicate", duplicate}}, site);
}

}  // namespace hetu
