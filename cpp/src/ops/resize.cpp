// Resizing, one axis after the other. Each output line is gathered from one or two lines of the input.
#include <cmath>

#include "hetu/ops/image.h"
#include "primitives/along_axis.h"
#include "primitives/window.h"

namespace hetu {
namespace {

/// Where each output line lies among the input's, as float64.
Value source_positions(Graph& graph, int64_t inputs, int64_t outputs, Interpolation mode) {
  const Value line = iota(graph, outputs, DType::Float64);
  const auto from = static_cast<double>(inputs);
  const auto to = static_cast<double>(outputs);
  if (mode == Interpolation::Nearest) return floor(line * from / to);
  if (mode == Interpolation::BilinearCorners) return line * (from - 1) / std::max(to - 1, 1.0);
  return maximum((line + 0.5) * from / to - 0.5, fill_like(line, 0));
}

/// Resizes the first of four axes.
Value resample(Value x, int64_t size, Interpolation mode) {
  if (size == x.shape()[0]) return x;
  const Value position = source_positions(x.graph(), x.shape()[0], size, mode);
  const Value before = floor(position);
  const Value first = gather_rows(x, cast(before, DType::Int64));
  if (mode == Interpolation::Nearest) return first;
  const Value after = minimum(before + 1, fill_like(before, static_cast<double>(x.shape()[0] - 1)));
  const Value share = reshape(cast(position - before, x.dtype()), {size, 1, 1, 1});
  return first * (1 - share) + gather_rows(x, cast(after, DType::Int64)) * share;
}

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
  const auto mode = op.choice<Interpolation>("mode");
  if (mode == Interpolation::Nearest && size[0] % shape[2] == 0 && size[1] % shape[3] == 0) {
    // Whole factors only repeat pixels. Channels come last, as the convolutions around it keep them.
    const Value pixels = reshape(transpose(x, {0, 2, 3, 1}), {shape[0], shape[2], 1, shape[3], 1, shape[1]});
    const Value repeated =
        broadcast(pixels, {shape[0], shape[2], size[0] / shape[2], shape[3], size[1] / shape[3], shape[1]});
    return transpose(reshape(repeated, {shape[0], size[0], size[1], shape[1]}), {0, 3, 1, 2});
  }
  const Value by_columns = resample(transpose(x, {3, 0, 2, 1}), size[1], mode);
  const Value by_rows = resample(transpose(by_columns, {2, 1, 0, 3}), size[0], mode);
  return transpose(by_rows, {1, 3, 0, 2});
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
