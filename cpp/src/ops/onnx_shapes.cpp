// The ONNX family: constants, shapes, and moving elements. An empty list of axes or steps stands for ONNX's default.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/onnx.h"

namespace hetu {
namespace {

using enum IntegerFunction;

/// A float among the `values` is the bits of a double.
Value constant(Graph& graph, DType dtype, const Shape& values, const Shape& shape) {
  Values elements;
  for (const int64_t value : values) {
    elements.push_back(is_floating(dtype) ? fill(graph, {dtype, {}}, std::bit_cast<double>(value))
                                          : cast(whole_number(graph, value), dtype));
  }
  if (elements.empty()) return reshape(fill(graph, {dtype, {0}}, 0), shape);
  if (elements.size() == 1) return broadcast(elements[0], shape);
  for (Value& element : elements) element = reshape(element, {1});
  return reshape(concat(elements, 0), shape);
}

Value lower_constant(Lowering& op) {
  const int64_t dtype = op.integer("dtype");
  require(dtype >= 0 && dtype <= static_cast<int64_t>(DType::Bool), ErrorKind::Type, "{} is no dtype", dtype);
  return constant(op.graph, static_cast<DType>(dtype), op.list("values"), op.list("shape"));
}

Value lower_declared(Lowering& op) {
  const Shape& declared = op.list("shape");
  // A placeholder turns a fed scalar into a vector.
  if (declared.empty() && op[0].shape() == Shape{1}) return reshape(op[0], {});
  const auto fits = [](int64_t extent, int64_t wanted) { return wanted == -1 || extent == wanted; };
  require_shape(std::ranges::equal(op[0].shape(), declared, fits),
                "\"{}\" is {}, but the model takes the shape {}, where -1 is any size", op.node.inputs[0].name(), op[0],
                declared);
  return op[0];
}

Value lower_reshape(Lowering& op) {
  const Value x = op[0];
  const Shape given = known_list(op[1], "the new sizes");
  Shape shape = given;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0 && !op.flag("allowzero")) shape[axis] = x.shape()[axis_of(x, axis)];
  }
  if (int64_t* free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    require_shape(std::ranges::min(shape) > 0 && x.shape().elements() % shape.elements() == 0,
                  "cannot reshape {} to {}", x, given);
    *free = x.shape().elements() / shape.elements();
  }
  return reshape(x, shape);
}

Value lower_expand(Lowering& op) {
  return broadcast(op[0], broadcast_shapes(op[0].shape(), known_list(op[1], "the new sizes")));
}

Value lower_squeeze(Lowering& op) {
  const Shape axes = known_axes(op[1], op[0].rank());
  Shape shape;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const int64_t extent = op[0].shape()[axis];
    if (axes.empty() ? extent != 1 : std::ranges::count(axes, axis) == 0) shape.push_back(extent);
    else require_shape(extent == 1, "cannot drop axis {} of {}, whose size is not 1", axis, op[0]);
  }
  return reshape(op[0], shape);
}

Value lower_unsqueeze(Lowering& op) {
  const int rank = op[0].rank() + known_list(op[1], "the axes").rank();
  const Shape axes = known_axes(op[1], rank);
  Shape shape;
  for (int axis = 0, old = 0; axis < rank; ++axis) {
    shape.push_back(std::ranges::count(axes, axis) > 0 ? 1 : op[0].shape()[old++]);
  }
  return reshape(op[0], shape);
}

Value lower_swap_axes(Lowering& op) {
  Shape order = axes_in_order(op[0].rank());
  std::swap(order[axis_of(op[0], op.integer("first"))], order[axis_of(op[0], op.integer("second"))]);
  return transpose(op[0], order);
}

Value lower_slice(Lowering& op) {
  const Shape starts = known_list(op[1], "the starts");
  const Shape ends = known_list(op[2], "the ends");
  Shape axes = known_axes(op[3], op[0].rank());
  Shape steps = known_list(op[4], "the steps");
  if (axes.empty()) axes = axes_in_order(std::min(starts.rank(), op[0].rank()));
  if (steps.empty()) steps = Shape::filled(starts.rank(), 1);
  require_shape(ends.rank() == starts.rank() && axes.rank() == starts.rank() && steps.rank() == starts.rank() &&
                    std::ranges::count(steps, 0) == 0,
                "cannot slice the axes {} of {} from {} to {} in steps of {}", axes, op[0], starts, ends, steps);
  Section section(op[0].shape());
  for (int i = 0; i < axes.rank(); ++i) {
    const int64_t extent = section.size[axes[i]];
    if (extent == 0) continue;
    const int64_t step = std::clamp(steps[i], -kFar, kFar);
    const int64_t last = step > 0 ? extent : extent - 1;
    const int64_t start = std::clamp<int64_t>(starts[i] < 0 ? starts[i] + extent : starts[i], 0, last);
    const int64_t end = std::clamp(ends[i] < 0 ? ends[i] + extent : ends[i], last - extent, last);
    const int64_t count = std::max<int64_t>((end - start + step - (step > 0 ? 1 : -1)) / step, 0);
    section.size[axes[i]] = count;
    section.begin[axes[i]] = count > 0 ? start : 0;
    section.step[axes[i]] = count > 1 ? step : 1;
  }
  return slice(op[0], section);
}

Value lower_range(Lowering& op) {
  const KnownNumber start = known_number(op[0], "the start");
  const KnownNumber limit = known_number(op[1], "the limit");
  const KnownNumber step = known_number(op[2], "the step");
  const bool floating = is_floating(op[0].dtype());
  const KnownNumber steps = (limit - start) / step;
  const double count = std::ceil(static_cast<double>(steps));
  require_shape(std::isfinite(count) && count < 0x1p53, "cannot count from {} to {} in steps of {}",
                static_cast<double>(start), static_cast<double>(limit), static_cast<double>(step));
  const Value places = iota(op.graph, static_cast<int64_t>(std::max(count, 0.0)));
  if (floating) {
    return cast(cast(places, DType::Float64) * static_cast<double>(step) + static_cast<double>(start), op[0].dtype());
  }
  const Value offsets = step == 1 ? places : integer_arithmetic(Multiply, places, static_cast<int64_t>(step));
  return cast(start == 0 ? offsets : integer_arithmetic(Add, offsets, static_cast<int64_t>(start)), op[0].dtype());
}

/// Indices that may count from the end, as checked ones that do not.
Value positions(Value indices, int64_t extent) {
  return checked_indices(integer_arithmetic(Position, cast(indices, DType::Int64), extent), extent);
}

Value lower_onnx_gather(Lowering& op) {
  const Shape& shape = op[0].shape();
  const int axis = axis_of(op[0], op.integer("axis"));
  const Value ids = reshape(positions(op[1], shape[axis]), {op[1].shape().elements()});
  // Only a lookup of rows gives its table a row-sparse gradient.
  return reshape(axis == 0 ? gather_rows(op[0], ids) : take(op[0], axis, ids),
                 shape.slice(0, axis).followed_by(op[1].shape()).followed_by(shape.slice(axis + 1)));
}

Value lower_gather_elements(Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  return gather_along(op[0], axis, positions(op[1], op[0].shape()[axis]));
}

Value lower_gather_nd(Lowering& op) {
  const Shape& shape = op[0].shape();
  const int last = axis_of(op[1], -1);
  const int shared = axis_of(op[1], op.integer("batch_dims"));
  const Shape batch = op[1].shape().slice(0, shared);
  const int64_t depth = op[1].shape().back();
  require_shape(shared + depth <= shape.rank() && batch == shape.slice(0, shared),
                "the indices {} do not fit {} with {} axes in common", op[1], op[0], shared);
  const Shape points = op[1].shape().slice(0, last);
  const Value samples = iota(op.graph, batch.elements());
  Value ids = broadcast(reshape(samples, batch.followed_by(Shape::filled(last - shared, 1))), points);
  for (int i = 0; i < depth; ++i) {
    const Value part = positions(reshape(slice_axis(op[1], last, i, 1), points), shape[shared + i]);
    ids = integer_arithmetic(Add, integer_arithmetic(Multiply, ids, shape[shared + i]), part);
  }
  const int indexed = shared + static_cast<int>(depth);
  return gather_rows(reshape(op[0], Shape{shape.slice(0, indexed).elements()}.followed_by(shape.slice(indexed))), ids);
}

enum class Padding : uint8_t { Constant, Edge, Reflect, Wrap };

Value pad_axis(Value x, int axis, int64_t before, int64_t after, Padding mode, Value filler) {
  const int64_t extent = x.shape()[axis];
  if (mode == Padding::Constant) {
    Shape shape = x.shape();
    const auto margin = [&](int64_t size) {
      shape[axis] = size;
      return broadcast(reshape(filler, {}), shape);
    };
    return concat({margin(before), x, margin(after)}, axis);
  }
  require_shape(extent > 0, "axis {} of {} has nothing to repeat", axis, x);
  Value ids = integer_arithmetic(Subtract, iota(x.graph(), before + extent + after), before);
  if (mode == Padding::Edge)
    return take(x, axis, integer_arithmetic(Smaller, integer_arithmetic(Larger, ids, 0), extent - 1));
  const int64_t period = mode == Padding::Wrap ? extent : std::max<int64_t>(2 * extent - 2, 1);
  ids = integer_arithmetic(Modulo, ids, period);
  if (mode == Padding::Wrap) return take(x, axis, ids);
  return take(x, axis,
              integer_arithmetic(Smaller, ids, integer_arithmetic(Subtract, whole_number(x.graph(), period), ids)));
}

Value lower_pad(Lowering& op) {
  Value x = op[0];
  const std::vector<int64_t> pads = known_integers(op[1], "the pads");
  Shape axes = known_axes(op[3], x.rank());
  if (axes.empty()) axes = axes_in_order(x.rank());
  const size_t count = pads.size() / 2;
  require_shape(std::ssize(pads) == 2 * int64_t{axes.rank()}, "the axes {} need two pads each, not {}", axes, op[1]);
  for (size_t i = 0; i < count; ++i) {
    const auto axis = static_cast<int>(axes[static_cast<int64_t>(i)]);
    const int64_t before = std::clamp(pads[i], -kFar, kFar);
    const int64_t after = std::clamp(pads[i + count], -kFar, kFar);
    const int64_t size = x.shape()[axis] + before + after;
    require_shape(size >= 0, "axis {} of {} is too short for the pads {} and {}", axis, x, before, after);
    const int64_t kept = std::max<int64_t>(size - std::max<int64_t>(before, 0) - std::max<int64_t>(after, 0), 0);
    x = slice_axis(x, axis, kept > 0 ? std::max<int64_t>(-before, 0) : 0, kept);
    if (kept == size) continue;
    const int64_t first = std::clamp<int64_t>(before, 0, size);
    x = pad_axis(x, axis, first, size - kept - first, static_cast<Padding>(op.integer("mode")), cast(op[2], x.dtype()));
  }
  return x;
}

Value lower_onnx_tile(Lowering& op) {
  const Shape counts = known_list(op[1], "the repeats");
  Value x = op[0];
  require_shape(counts.rank() == x.rank(), "{} needs one count for each axis, not {}", x, counts);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    if (counts[axis] == 1) continue;
    x = take(x, axis, integer_arithmetic(Modulo, iota(op.graph, Shape{extent, counts[axis]}.elements()), extent));
  }
  return x;
}

Value lower_choose(Lowering& op) { return op[known_number(op[2], "the condition") != 0 ? 0 : 1]; }

/// At most kMaxRank "values", or one for all elements.
const OnnxOperator kConstantOp{"onnx_constant", 0, 0, {"values", "shape", "dtype"}, lower_constant};

/// (x): x, which must have the "shape" that a model declares.
const OnnxOperator kDeclaredOp{"onnx_declared", 1, 1, {"shape"}, lower_declared};

/// (a, b, condition): one of two, which may differ in shape.
const OnnxOperator kChooseOp{"onnx_choose", 3, 2, {}, when_specialised<lower_choose>};

const OnnxOperator kSwapAxesOp{"onnx_swap_axes", 1, 1, {"first", "second"}, lower_swap_axes};

// These take the inputs of their namesakes in ONNX, with none left out.
const OnnxOperator kShapeOp{"onnx_shape", 1, 0, {}, [](Lowering& op) {
  return constant(op.graph, DType::Int64, op[0].shape(), {op[0].rank()});
}};
const OnnxOperator kOnnxReshapeOp{"onnx_reshape", 2, 1, {"allowzero"}, when_specialised<lower_reshape>};
const OnnxOperator kExpandOp{"onnx_expand", 2, 1, {}, when_specialised<lower_expand>};
const OnnxOperator kSqueezeOp{"onnx_squeeze", 2, 1, {}, when_specialised<lower_squeeze>};
const OnnxOperator kUnsqueezeOp{"onnx_unsqueeze", 2, 1, {}, when_specialised<lower_unsqueeze>};
const OnnxOperator kOnnxSliceOp{"onnx_slice", 5, 1, {}, when_specialised<lower_slice>};
const OnnxOperator kRangeOp{"onnx_range", 3, 0, {}, when_specialised<lower_range>};
const OnnxOperator kOnnxGatherOp{"onnx_gather", 2, 1, {"axis"}, lower_onnx_gather};
const OnnxOperator kGatherElementsOp{"onnx_gather_elements", 2, 1, {"axis"}, lower_gather_elements};
const OnnxOperator kGatherNdOp{"onnx_gather_nd", 2, 1, {"batch_dims"}, lower_gather_nd};
const OnnxOperator kOnnxPadOp{"onnx_pad", 4, 3, {"mode"}, when_specialised<lower_pad>};
const OnnxOperator kOnnxTileOp{"onnx_tile", 2, 1, {}, when_specialised<lower_onnx_tile>};

}  // namespace
}  // namespace hetu
