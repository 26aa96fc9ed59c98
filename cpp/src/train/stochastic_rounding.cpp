#include "train/stochastic_rounding.h"

#include "primitives/along_axis.h"
#include "primitives/primitives.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

Value fraction(Value x) { return x - floor(x); }

/// The distance between the two numbers of `dtype` that `x` lies between.
Value spacing_at(Value x, DType dtype) {
  const bool fp16 = dtype == DType::Float16;
  const Value spacing = elementwise(Elementwise::Binade, {x}) * (fp16 ? 0x1p-10 : 0x1p-7);
  // The upper bound lets an infinity through.
  return minimum(maximum(spacing, fill_like(x, fp16 ? 0x1p-24 : 0x1p-126)), fill_like(x, 0x1p120));
}

}  // namespace

StochasticRounding::StochasticRounding(const Lowering& op, Value step)
    : seed_(read_state(op.graph, kSeedKey, {DType::Int64, {}})), step_(step) {
  seed_.producer->origin.device = op.context.default_device;
}

// A draw for each column, turned on by a drawn angle for each row. Each threshold is uniform and any two are
// independent, yet no tensor of draws is written, and a row needs only its id.
Value StochasticRounding::thresholds(const Shape& shape, int64_t number, Value ids) const {
  Graph& graph = seed_.graph();
  // Random nodes have the numbers from 0 up.
  const auto draw = [&](const Shape& size, int64_t which) {
    return graph.emit(kRandomUniform, {seed_, step_}, {{DType::Float32, size}}, {{"number", -1 - 2 * number - which}});
  };
  const Value by_column = draw(shape.empty() ? shape : Shape{1}.followed_by(shape.slice(1)), 0);
  if (shape.empty()) return by_column;
  const Value rows = ids ? cast(ids, DType::Float64) : iota(graph, shape[0], DType::Float64);
  const Value by_row = cast(fraction(rows * cast(draw({1}, 1), DType::Float64)), DType::Float32);
  return fraction(by_column + reshape(by_row, column_shape(shape)));
}

Value StochasticRounding::operator()(Value x, DType dtype, int64_t number, Value ids) const {
  const Value threshold = thresholds(x.shape(), number, ids);
  const Value spacing = spacing_at(x, dtype);
  const Value units = x / spacing;
  const Value below = floor(units);
  return (below + less(threshold, units - below)) * spacing;
}

}  // namespace hetu
