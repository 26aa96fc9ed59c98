// Convolution and pooling over one, two or three axes, made of the primitives for two.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

enum class Pooling : uint8_t { Max, Mean, MeanWithoutPadding, Sum };

constexpr int64_t kLongestSide = int64_t{1} << 31;

/// How a kernel slides along one axis.
struct Slide {
  Size reach() const { return (Size(kernel) - 1) * dilation + 1; }

  /// Rounding up lets the last window hang over the end, but not start in the padding.
  Size windows_in(Size extent, bool rounds_up = false) const {
    const Size room = extent + before + after - reach();
    require_shape(may_fit(1, kernel) && may_fit(rounds_up ? 1 - stride : 0, room),
                  "a kernel of {} with dilation {} does not fit in an axis of {} with the padding {} and {}", kernel,
                  dilation, extent, before, after);
    if (!rounds_up || !room.known()) return room / stride + 1;
    const int64_t last = (room + stride - 1) / stride;
    return last * stride < extent + before ? last + 1 : last;
  }

  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
};

using Slides = std::vector<Slide>;

int sliding_axes(Value x) {
  require_shape(x.rank() >= 3 && x.rank() <= 5, "{} must be (batch, channels) and one, two or three more axes", x);
  require_shape(std::ranges::max(x.shape()) < kLongestSide, "the sizes of {} must be below {}", x, kLongestSide);
  return x.rank() - 2;
}

/// An attribute with one number for each of those axes. A single one stands for all.
Shape for_each_axis(const Lowering& op, std::string_view name) {
  const Shape& given = op.list(name);
  const int count = sliding_axes(op[0]);
  require_shape(given.rank() == 1 || given.rank() == count, "{} is {}, but must have 1 or {} numbers for {}", name,
                given, count, op[0]);
  return given.rank() == 1 ? Shape::filled(count, given[0]) : given;
}

Slides slides_of(const Lowering& op, const Shape& kernel) {
  Slides slides(static_cast<size_t>(kernel.rank()));
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const auto number = [&](std::string_view name) { return for_each_axis(op, name)[axis]; };
    slides[static_cast<size_t>(axis)] = {kernel[axis], number("stride"), number("dilation"), number("padding"),
                                         number(op.has("end_padding") ? "end_padding" : "padding")};
  }
  return slides;
}

Attributes planar(const Slide& rows, const Slide& columns, int64_t groups = 1) {
  return {{"padding", Shape{rows.before, columns.before}},
          {"stride", Shape{rows.stride, columns.stride}},
          {"dilation", Shape{rows.dilation, columns.dilation}},
          {"groups", groups}};
}

Value padded(Value x, int axis, int64_t before, int64_t after, double fill) {
  if (before == 0 && after == 0) return x;
  Section section(x.shape());
  section.begin[axis] = before;
  Shape whole = x.shape();
  whole[axis] += before + after;
  return embed(x, section, whole, fill);
}

Value numbered(Graph& graph, int64_t count, const Shape& shape) { return reshape(iota(graph, count), shape); }

/// Lays the `count` windows of an axis that needs no more padding side by side.
Value unfolded(Value x, int axis, const Slide& slide, int64_t count) {
  const Value starts = numbered(x.graph(), count, {count, 1}) * slide.stride;
  return take(x, axis, flattened(starts + numbered(x.graph(), slide.kernel, {1, slide.kernel}) * slide.dilation));
}

Value convolve(Value x, Value filter, const Slides& slides, int64_t groups) {
  const Shape& in = x.shape();
  const Shape& taps = filter.shape();
  if (slides.size() == 2) return conv(x, filter, planar(slides[0], slides[1], groups));
  if (slides.size() == 1) {
    const Value y = conv(reshape(x, {in[0], in[1], 1, in[2]}), reshape(filter, {taps[0], taps[1], 1, taps[2]}),
                         planar({}, slides[0], groups));
    return reshape(y, {in[0], taps[0], y.shape()[3]});
  }
  // Each window of planes is a sample, and its planes are more channels.
  const Slide& depth = slides[0];
  const int64_t count = depth.windows_in(in[2]);
  const Value planes = unfolded(padded(x, 2, depth.before, depth.after, 0), 2, depth, count);
  const Value samples = swap_axes(reshape(planes, {in[0], in[1], count, depth.kernel, in[3], in[4]}), 1, 2);
  const Value y =
      conv(reshape(samples, {in[0] * count, in[1] * depth.kernel, in[3], in[4]}),
           reshape(filter, {taps[0], taps[1] * depth.kernel, taps[3], taps[4]}), planar(slides[1], slides[2], groups));
  return swap_axes(reshape(y, Shape{in[0], count}.followed_by(y.shape().slice(1))), 1, 2);
}

Slides slides_of_filter(const Lowering& op) {
  require_shape(op[1].rank() == sliding_axes(op[0]) + 2, "the filters {} must have as many axes as {}", op[1], op[0]);
  return slides_of(op, op[1].shape().slice(2));
}

/// `compute` is called only if all sizes are known.
template <class Compute>
Value with_bias(const Lowering& op, const Shape& shape, const Compute& compute) {
  const bool is_known = op[0].shape().is_known() && op[1].shape().is_known();
  const Value y = is_known ? compute() : stand_in(op.graph, {op[0].dtype(), shape});
  return op.inputs().size() > 2 ? y + along_channels(op[2], y) : y;
}

Value lower_conv(Lowering& op) {
  const Slides slides = slides_of_filter(op);
  const int64_t groups = op.integer("groups");
  require_shape(may_equal(op[0].size(1), op[1].size(1) * groups), "the filters {} in {} groups do not fit {}", op[1],
                groups, op[0]);
  Shape shape{op[0].shape()[0], op[1].shape()[0]};
  for (const Slide& slide : slides) shape.push_back(slide.windows_in(op[0].size(shape.rank())));
  return with_bias(op, shape, [&] { return convolve(op[0], op[1], slides, groups); });
}

Value lower_conv_transpose(Lowering& op) {
  const Slides slides = slides_of_filter(op);
  const int64_t groups = op.integer("groups");
  require_shape(may_equal(op[0].size(1), op[1].size(0)), "the channels of {} must be as many as the filters {}", op[0],
                op[1]);
  const Shape extra = for_each_axis(op, "output_padding");
  Shape shape{op[0].shape()[0], op[1].size(1) * groups};
  for (const Slide& slide : slides) {
    const int axis = shape.rank();
    shape.push_back((op[0].size(axis) - 1) * slide.stride + slide.reach() - 2 * slide.before + extra[axis - 2]);
    require_shape(may_fit(0, shape.back()), "no input gives {} with the filters {} and this padding", op[0], op[1]);
  }
  return with_bias(op, shape, [&] {
    // An output padding of a stride or more makes room for windows that have no gradient.
    Value gradient = op[0];
    for (int axis = 2; axis < shape.rank(); ++axis)
      gradient = padded(gradient, axis, 0, extra[axis - 2] / slides[static_cast<size_t>(axis - 2)].stride, 0);
    return vector_jacobian_product(fill(op.graph, {op[0].dtype(), shape}, 0), gradient,
                                   [&](Value x) { return convolve(x, op[1], slides, groups); });
  });
}

/// For slides that the primitives can do. The last two axes go first, so that the first of equal maxima wins.
Value pool_plainly(Value x, Slides slides, bool takes_max) {
  const auto pool = [&](const Shape& image, const Slide& rows, const Slide& columns) {
    const Attributes attributes = planar(rows, columns).with({"kernel", Shape{rows.kernel, columns.kernel}});
    return (takes_max ? max_pool : avg_pool)(reshape(x, image), attributes);
  };
  const Shape in = x.shape();
  if (slides.size() == 2) return pool(in, slides[0], slides[1]);
  if (slides.size() == 1) {
    const Value y = pool({in[0], in[1], 1, in[2]}, {}, slides[0]);
    return reshape(y, {in[0], in[1], y.shape()[3]});
  }
  x = pool({in[0], in[1] * in[2], in[3], in[4]}, slides[1], slides[2]);
  const Shape plane = x.shape().slice(2);
  x = pool({in[0], in[1], in[2], plane.elements()}, slides[0], {});
  return reshape(x, x.shape().slice(0, 3).followed_by(plane));
}

/// A mean counts all that lies outside `x` as zeros.
Value pool(Value x, Slides slides, const Shape& shape, bool takes_max) {
  for (int axis = 2; axis < x.rank(); ++axis) {
    Slide& slide = slides[static_cast<size_t>(axis - 2)];
    const int64_t overhang = (shape[axis] - 1) * slide.stride + slide.reach() - slide.before - x.shape()[axis];
    const bool is_even = overhang <= slide.before && slide.before - overhang < slide.stride;
    if (is_even && slide.dilation == 1 && slide.before < slide.kernel) continue;
    x = padded(x, axis, slide.before, std::max<int64_t>(overhang, 0), takes_max ? -HUGE_VAL : 0);
    if (slide.dilation == 1) x = slice_axis(x, axis, 0, (shape[axis] - 1) * slide.stride + slide.kernel);
    else x = unfolded(x, axis, slide, shape[axis]);
    slide = {slide.kernel, slide.dilation == 1 ? slide.stride : slide.kernel};
  }
  return pool_plainly(x, slides, takes_max);
}

Value lower_pool(Lowering& op) {
  const Value x = op[0];
  const Shape kernel = for_each_axis(op, "kernel");
  // A float32 must hold each place in a window exactly.
  require_value(kernel.elements() <= 1 << 24, "the kernel {} must hold at most 2^24 elements", kernel);
  Slides slides = slides_of(op, kernel);
  Shape shape = x.shape().slice(0, 2);
  for (const Slide& slide : slides) shape.push_back(slide.windows_in(x.size(shape.rank()), op.flag("ceil")));
  if (!shape.is_known()) return stand_in(op.graph, {x.dtype(), shape});
  const auto pooling = op.choice<Pooling>("fold");
  const Value y = pool(x, slides, shape, pooling == Pooling::Max);
  if (pooling == Pooling::Max) return y;
  if (pooling == Pooling::Sum) return y * kernel.elements();
  // The share of each window that counts is the mean of ones in those places.
  Shape counted{1, 1};
  bool is_whole = true;
  for (Slide& slide : slides) {
    const int axis = counted.rank();
    counted.push_back(x.shape()[axis] + (pooling == Pooling::Mean ? slide.before + slide.after : 0));
    if (pooling == Pooling::Mean) slide.before = 0;
    is_whole = is_whole && slide.before == 0 && (shape[axis] - 1) * slide.stride + slide.reach() <= counted.back();
  }
  return is_whole ? y : y / pool(fill(op.graph, {x.dtype(), counted}, 1), slides, shape, false);
}

Value lower_adaptive_pool(Lowering& op) {
  Value x = op[0];
  const Shape shape = x.shape().slice(0, 2).followed_by(for_each_axis(op, "size"));
  for (int axis = 2; axis < x.rank(); ++axis)
    require_shape(may_fit(1, x.size(axis)), "axis {} of {} is empty", axis, x);
  if (!x.shape().is_known() || !shape.is_known()) return stand_in(op.graph, {x.dtype(), shape});
  const bool takes_max = op.flag("max");
  if (!takes_max && shape.slice(2).elements() == 1) return mean_to(x, shape);
  Slides slides;
  Values scales;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    const int64_t count = shape[axis];
    const int64_t longest = ceil_div(extent, count) + (extent % count == 0 ? 0 : 1);
    slides.push_back({longest, longest});
    if (extent % count == 0) continue;
    // Windows of unequal lengths are filled up: for a maximum with their last element, and for a mean with zeros.
    const auto divided = [&](Value places) {
      return elementwise(Elementwise::FloorDiv, {places, fill_like(places, count)});
    };
    const Value begin = divided(numbered(op.graph, count, {count, 1}) * extent);
    const Value end = divided((numbered(op.graph, count, {count, 1}) + 1) * extent + (count - 1));
    const Value ids = begin + numbered(op.graph, longest, {1, longest});
    x = take(x, axis, flattened(select(less(ids, end), ids, takes_max ? end - 1 : fill_like(ids, -1))));
    Shape along = Shape::filled(x.rank(), 1);
    along[axis] = count;
    scales.push_back(reshape(cast(end - begin, x.dtype()), along) / longest);
  }
  x = pool_plainly(x, slides, takes_max);
  for (const Value scale : takes_max ? Values{} : scales) x = x / scale;
  return x;
}

// The limits keep the products of these attributes with any extent from overflowing.
constexpr std::string_view kSlideAttributes =
    "padding: sizes >= 0 <= 1048576, stride: ints >= 1 <= 1048576, dilation: ints >= 1 <= 1048576";

const Operator kConvolutionOp{message("conv(x, filter, bias?; {}, groups: int >= 1 <= 1048576 = 1)", kSlideAttributes),
                              kMultiplies, lower_conv};

const Operator kTransposedConvolutionOp{
    message(
        "conv_transpose(x, filter, bias?; {}, groups: int >= 1 <= 1048576 = 1, output_padding: ints >= 0 <= 1048576)",
        kSlideAttributes),
    kMultiplies, lower_conv_transpose};

const Operator kPoolOp{message("pool(x; fold: max|mean|mean_without_padding|sum, kernel: ints >= 1 <= 1048576, {}, "
                               "end_padding: sizes >= 0 <= 1048576 = none, ceil: bool = 0)",
                               kSlideAttributes),
                       lower_pool};

const Operator kAdaptivePoolOp{"adaptive_pool(x; size: sizes >= 1 <= 1048576, max: bool = 0)", lower_adaptive_pool};

}  // namespace
}  // namespace hetu
