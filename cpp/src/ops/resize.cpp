#include <cmath>

#include "hetu/ops/image.h"
#include "primitives/primitives.h"
#include "primitives/resize.h"
#include "primitives/window.h"

namespace hetu {
namespace {

Shape size_for(const Lowering& op) {
  if (!op.list("size").empty()) return op.list("size");
  Shape size;
  for (const std::string_view direction : {"vertical", "horizontal"}) {
    if (!op[0].size(2 + size.rank()).known()) {
      size.push_back(kUnknownSize);
      continue;
    }
    const double side = std::floor(static_cast<double>(op[0].shape()[2 + size.rank()]) * op.number(direction));
    require_shape(side >= 1 && side <= INT32_MAX, "the factor {} would give {} a side of {}", op.number(direction),
                  op[0], side);
    size.push_back(static_cast<int64_t>(side));
  }
  return size;
}

Value lower_resize(Lowering& op) {
  const Value x = op[0];
  require_images(x);
  const Shape& shape = x.shape();
  require_shape(shape[2] != 0 && shape[3] != 0, "{} has no pixels to resize", x);
  const Shape size = size_for(op);
  if (!shape.is_known() || !size.is_known())
    return stand_in(op.graph, {x.dtype(), shape.slice(0, 2).followed_by(size)});
  return resize(x, size, op.choice<Interpolation>("mode"));
}

template <bool Nearest>
void check_resize(const Attributes& attributes, size_t /*operands*/) {
  const bool has_factors = attributes.has("vertical") && attributes.has("horizontal");
  require_value(attributes.list("size").rank() == (has_factors ? 0 : 2), "it needs either two sides or two factors");
  require_value((attributes.integer("mode") == 0) == Nearest, "its mode is that of another operator");
}

std::string resizing(std::string_view name) {
  return message(
      "{}(x; size: sizes >= 1 <= 2147483647 = [], vertical: float > 0 = none, horizontal: float > 0 = none, "
      "mode: nearest|bilinear|bilinear_corners)",
      name);
}

const Operator kNearestOp{resizing("resize_nearest"), {.exact = kAllInputs, .check = check_resize<true>}, lower_resize};
const Operator kBilinearOp{resizing("resize_bilinear"), {.check = check_resize<false>}, lower_resize};

const Operator& operator_for(Interpolation mode) { return mode == Interpolation::Nearest ? kNearestOp : kBilinearOp; }

}  // namespace

Node resize_op(const Node& x, Size2d size, Interpolation mode, const Site& site) {
  const Shape sides{size.height, size.width};
  return apply(operator_for(mode), {x}, {{"size", sides}, {"mode", mode}}, site);
}

Node resize_by_op(const Node& x, double vertical, double horizontal, Interpolation mode, const Site& site) {
  return apply(operator_for(mode), {x}, {{"vertical", vertical}, {"horizontal", horizontal}, {"mode", mode}}, site);
}

}  // namespace hetu
