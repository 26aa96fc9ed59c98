#include "primitives/primitives.h"

namespace hetu {

const Primitive kRandomUniform{"random_uniform", PrimitiveKind::Kernel,   no_gradient, unsharded,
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
