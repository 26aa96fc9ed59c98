#include "hetu/ops/creation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/seed.h"
#include "hetu/ops/indexing.h"
#include "ops/constants.h"
#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Value lower_arange(Lowering& op) {
  const std::array bounds{op.scalar("start"), op.scalar("end"), op.scalar("step")};
  const bool whole = std::ranges::all_of(bounds, [](const Scalar& bound) { return bound.integer.has_value(); });
  const DType natural = whole ? DType::Int64 : DType::Float32;
  const DType dtype = op.has("dtype") ? op.choice<DType>("dtype") : natural;
  const auto is_unknown = [](const Scalar& bound) { return bound.integer == kUnknownSize || std::isnan(bound.number); };
  if (!op.node.computed.empty() && op.context.checking_only() && std::ranges::any_of(bounds, is_unknown))
    return stand_in(op.graph, {dtype, {kUnknownSize}});
  const auto& [start, end, step] = bounds;
  const auto exact = [](const Scalar& bound) { return static_cast<KnownNumber>(bound.integer.value_or(0)); };
  const double count = whole ? static_cast<double>(std::ceil((exact(end) - exact(start)) / exact(step)))
                             : std::ceil((end.number - start.number) / step.number);
  require_shape(std::isfinite(count) && std::isfinite(step.number) && count < 0x1p53,
                "cannot count from {} to {} in steps of {}", start.number, end.number, step.number);
  Value places = iota(op.graph, static_cast<int64_t>(std::max(count, 0.0)), whole ? DType::Int64 : DType::Float64);
  if (step.number != 1) places = places * step;
  return cast(start.number != 0 ? places + start : places, dtype);
}

constexpr OperatorTraits kReadsTypes{.exact = kAllInputs, .no_gradient = kAllInputs, .reads_types = true};

const Operator kFullOp{"full(; shape: sizes >= 0, value: number, dtype: dtype = 0)", [](Lowering& op) {
  return at_least_1d(fill(op.graph, {op.choice<DType>("dtype"), op.list("shape")}, op.scalar("value")));
}};

const Operator kFullLikeOp{"full_like(x; value: number)",
                           {.no_gradient = only(0), .integers = true, .keeps_bools = true},
                           [](Lowering& op) { return fill_like(op[0], op.scalar("value")); }};

// A float among the values is the bits of a double.
const Operator kConstantOp{"constant(; values: ints, shape: ints >= 0, dtype: dtype)", [](Lowering& op) {
  const TensorType type{op.choice<DType>("dtype"), op.list("shape")};
  std::vector<Scalar> elements;
  for (const int64_t value : op.list("values"))
    elements.push_back(is_floating(type.dtype) ? Scalar(std::bit_cast<double>(value)) : Scalar(value));
  return constant(op.graph, type, elements);
}};

const Operator kArangeOp{"arange(; start: number, end: number, step: number = 1, dtype: dtype = none)", lower_arange};

const Operator kShapeOp{"shape(x)", kReadsTypes, [](Lowering& op) {
  return constant(op.graph, {DType::Int64, {op[0].rank()}}, {op[0].shape().begin(), op[0].shape().end()});
}};

const Operator kTensorSizeOp{"tensor_size(x; all: bool = 1, axes: ints = [])", kReadsTypes, [](Lowering& op) {
  Shape extents = op.flag("all") ? op[0].shape() : Shape::filled(op[0].rank(), 1);
  Shape named = Shape::filled(op[0].rank(), 0);
  for (const int64_t given : op.list("axes")) {
    const int axis = axis_of(op[0], given);
    require_shape(named[axis]++ == 0, "the axes {} repeat", op.list("axes"));
    extents[axis] = op[0].shape()[axis];
  }
  return constant(op.graph, {DType::Int64, {1}}, {extents.count()});
}};

Value draws(const Lowering& op, const Shape& shape) {
  return op.context.checking_only() ? stand_in(op.graph, {DType::Float32, shape}) : random_uniform(op, shape);
}

bool fits_float32(double number) { return std::fabs(number) <= std::numeric_limits<float>::max(); }

void check_uniform(const Attributes& attributes, size_t /*operands*/) {
  const double low = attributes.number("low");
  const double high = attributes.number("high");
  require_value(low <= high && fits_float32(low) && fits_float32(high) && fits_float32(high - low),
                "from {} to {} is no finite range of float32", low, high);
}

void check_normal(const Attributes& attributes, size_t /*operands*/) {
  const double mean = attributes.number("mean");
  const double stddev = attributes.number("stddev");
  require_value(stddev >= 0 && fits_float32(mean) && fits_float32(stddev),
                "the mean is {} and the deviation {}. Both must be finite, and the deviation not negative", mean,
                stddev);
}

const Operator kUniformSampleOp{"uniform_sample(; shape: sizes >= 0, low: float = 0, high: float = 1)",
                                {.random = true, .assigns = true, .check = check_uniform},
                                [](Lowering& op) {
  const auto low = static_cast<float>(op.number("low"));
  const auto high = static_cast<float>(op.number("high"));
  const Value sample = at_least_1d(draws(op, op.list("shape"))) * (high - low) + low;
  // The sum may round up to the bound.
  return minimum(sample, fill_like(sample, std::nextafter(high, low)));
}};

// Box and Muller's transform.
const Operator kNormalSampleOp{"normal_sample(; shape: sizes >= 0, mean: float = 0, stddev: float = 1)",
                               {.random = true, .assigns = true, .check = check_normal},
                               [](Lowering& op) {
  const Value pairs = draws(op, {2, op.list("shape").count()});
  const Value radius = sqrt(log(1 - slice_axis(pairs, 0, 0, 1)) * -2);
  const Value unit = radius * cos(slice_axis(pairs, 0, 1, 1) * (2 * std::numbers::pi));
  return at_least_1d(reshape(unit * op.number("stddev") + op.number("mean"), op.list("shape")));
}};

}  // namespace

Value constant(Graph& graph, const TensorType& type, const std::vector<Scalar>& elements) {
  const auto filled = [&](const Scalar& element, const Shape& shape) {
    const bool is_unknown = graph.infers_types && element.integer == kUnknownSize;
    return is_unknown ? stand_in(graph, {type.dtype, shape}) : fill(graph, {type.dtype, shape}, element);
  };
  if (elements.size() == 1) return filled(elements[0], type.shape);
  Values parts;
  for (const Scalar& element : elements) parts.push_back(filled(element, {1}));
  return reshape(parts.empty() ? filled(0, {0}) : concat(parts, 0), type.shape);
}

Node full_op(const Shape& shape, const Scalar& value, DType dtype, const Site& site) {
  return apply(kFullOp, {}, {{"shape", shape}, {"value", value}, {"dtype", dtype}}, site);
}

Node full_like_op(const Node& like, const Scalar& value, const Site& site) {
  return apply(kFullLikeOp, {like}, {{"value", value}}, site);
}

Node arange_op(double start, double end, double step, const Site& site) {
  return apply(kArangeOp, {}, {{"start", start}, {"end", end}, {"step", step}}, site);
}

Node tensor_size_op(const Node& x, const std::optional<Shape>& axes, const Site& site) {
  return apply(kTensorSizeOp, {x}, {{"all", !axes}, {"axes", axes.value_or(Shape{})}}, site);
}

Node uniform_sample_op(const Shape& shape, double low, double high, const Site& site) {
  return apply(kUniformSampleOp, {}, {{"shape", shape}, {"low", low}, {"high", high}}, site);
}

Node normal_sample_op(const Shape& shape, double mean, double stddev, const Site& site) {
  return apply(kNormalSampleOp, {}, {{"shape", shape}, {"mean", mean}, {"stddev", stddev}}, site);
}

std::optional<std::pair<int64_t, int64_t>> get_seed(std::optional<int64_t> op_seed) {
  const std::optional<uint64_t> graph_seed = chosen_seed();
  if (!graph_seed && !op_seed) return std::nullopt;
  constexpr int64_t kModulus = INT32_MAX;
  const auto reduced = [](int64_t seed) { return (seed % kModulus + kModulus) % kModulus; };
  const int64_t first = reduced(static_cast<int64_t>(graph_seed.value_or(kDefaultGraphSeed)));
  const int64_t second = reduced(op_seed ? *op_seed : full_op({1}, 0).id());
  // Many generators read two zeros as a request for a random seed.
  return std::pair{first, first == 0 && second == 0 ? kModulus : second};
}

}  // namespace hetu
