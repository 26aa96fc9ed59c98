#include "hetu/ops/creation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/seed.h"
#include "primitives/section.h"

namespace hetu {
namespace {

const Operator kFullOp{"full", [](Lowering& op) {
  return at_least_1d(fill(op.graph, {static_cast<DType>(op.integer("dtype")), op.list("shape")}, op.number("value")));
}};

const Operator kFullLikeOp{
    "full_like", {.no_gradient = only(0)}, [](Lowering& op) { return fill_like(op[0], op.number("value")); }};

const Operator kTensorSizeOp{"tensor_size", {.exact = kAllInputs, .no_gradient = kAllInputs}, [](Lowering& op) {
  Shape extents = op.flag("all") ? op[0].shape() : Shape::filled(op[0].rank(), 1);
  Shape named = Shape::filled(op[0].rank(), 0);
  for (const int64_t given : op.list("axes")) {
    const int axis = axis_of(op[0], given);
    require_shape(named[axis]++ == 0, "the axes {} repeat", op.list("axes"));
    extents[axis] = op[0].shape()[axis];
  }
  return fill(op.graph, {DType::Int64, {1}}, static_cast<double>(extents.elements()));
}};

Value draws(const Lowering& op, const Shape& shape) {
  return op.context.checking_only() ? fill(op.graph, {DType::Float32, shape}, 0) : random_uniform(op, shape);
}

constexpr OperatorTraits kSamples{.random = true, .assigns = true};

const Operator kUniformSampleOp{"uniform_sample", kSamples, [](Lowering& op) {
  const auto low = static_cast<float>(op.number("low"));
  const auto high = static_cast<float>(op.number("high"));
  const Value sample = at_least_1d(draws(op, op.list("shape"))) * (high - low) + low;
  // The sum may round up to the bound.
  return minimum(sample, fill_like(sample, std::nextafter(high, low)));
}};

// Box and Muller's transform.
const Operator kNormalSampleOp{"normal_sample", kSamples, [](Lowering& op) {
  const Value pairs = draws(op, {2, op.list("shape").elements()});
  const Value radius = sqrt(log(1 - slice_axis(pairs, 0, 0, 1)) * -2);
  const Value unit = radius * cos(slice_axis(pairs, 0, 1, 1) * (2 * std::numbers::pi));
  return at_least_1d(reshape(unit * op.number("stddev") + op.number("mean"), op.list("shape")));
}};

Attributes checked_shape(const Operator& op, const Shape& shape, const Site& site) {
  require_argument(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }), op, site,
                   "the shape {} has a negative size", shape);
  return {{"shape", shape}};
}

bool fits_float32(double number) { return std::fabs(number) <= std::numeric_limits<float>::max(); }

}  // namespace

Node full_op(const Shape& shape, double value, DType dtype, const Site& site) {
  const Attributes attributes = checked_shape(kFullOp, shape, site);
  return apply(kFullOp, {}, attributes.with({"value", value}).with({"dtype", static_cast<int>(dtype)}), site);
}

Node full_like_op(const Node& like, double value, const Site& site) {
  return apply(kFullLikeOp, {like}, {{"value", value}}, site);
}

Node tensor_size_op(const Node& x, const std::optional<Shape>& axes, const Site& site) {
  return apply(kTensorSizeOp, {x}, {{"all", !axes}, {"axes", axes.value_or(Shape{})}}, site);
}

Node uniform_sample_op(const Shape& shape, double low, double high, const Site& site) {
  require_argument(low <= high && fits_float32(low) && fits_float32(high) && fits_float32(high - low), kUniformSampleOp,
                   site, "from {} to {} is no finite range of float32", low, high);
  const Attributes attributes = checked_shape(kUniformSampleOp, shape, site);
  return apply(kUniformSampleOp, {}, attributes.with({"low", low}).with({"high", high}), site);
}

Node normal_sample_op(const Shape& shape, double mean, double stddev, const Site& site) {
  require_argument(stddev >= 0 && fits_float32(mean) && fits_float32(stddev), kNormalSampleOp, site,
                   "the mean is {} and the deviation {}. Both must be finite, and the deviation not negative", mean,
                   stddev);
  const Attributes attributes = checked_shape(kNormalSampleOp, shape, site);
  return apply(kNormalSampleOp, {}, attributes.with({"mean", mean}).with({"stddev", stddev}), site);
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
