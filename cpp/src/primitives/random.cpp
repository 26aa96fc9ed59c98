#include "primitives/primitives.h"

namespace hetu {

Runs draws_in(const Attributes& attributes) {
  if (!attributes.has("first_draw")) return {};
  Runs draws{attributes.integer("first_draw")};
  const Shape& periods = attributes.list("periods");
  for (int i = 0; i < periods.rank(); ++i) draws.gaps[draws.count++] = {periods[i], attributes.list("gaps")[i]};
  return draws;
}

Attributes with_draws(Attributes attributes, const Runs& draws) {
  if (draws == Runs{}) return attributes;
  Shape periods;
  Shape gaps;
  for (const Runs::Gap& gap : std::span(draws.gaps).first(draws.count)) {
    periods.push_back(gap.period);
    gaps.push_back(gap.length);
  }
  attributes.set({"first_draw", draws.first});
  attributes.set({"periods", periods});
  attributes.set({"gaps", gaps});
  return attributes;
}

namespace {

AxisLabels labels_of_draws(const Instruction& instruction) {
  AxisLabels labels = pointwise(instruction);
  labels.attributes_of = [](const Instruction& whole, const Part& part) {
    return with_draws(whole.attributes, part.runs);
  };
  return labels;
}

}  // namespace

const Primitive kRandomUniform{"random_uniform", PrimitiveKind::Kernel,   no_gradient, labels_of_draws,
                               kMemoryBound,     PrecisionClass::Follows, kOutOfPlace};

Value masked(Value x, Value mask, double keep_prob) {
  return select(cast(mask, x.dtype()), x / keep_prob, fill_like(x, 0));
}

namespace {

Value executor_state(const Lowering& op, StateKey key, DType dtype) {
  const Value state = read_state(op.graph, key, {dtype, {}});
  state.producer->origin.device = op.context.default_device;
  return state;
}

}  // namespace

Value random_step(const Lowering& op) {
  Value& step = op.context.random_step;
  if (!step) {
    step = executor_state(op, kRandomStepKey, DType::Float64);
    assign(step, step + 1);
  }
  return step;
}

Value random_uniform(const Lowering& op, const Shape& shape) {
  const Value step = random_step(op);
  return op.graph.emit(kRandomUniform, {executor_state(op, kSeedKey, DType::Int64), step}, {{DType::Float32, shape}},
                       {{"number", op.context.number_of(op.node)}});
}

}  // namespace hetu
