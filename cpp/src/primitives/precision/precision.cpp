#include "primitives/precision/precision.h"

namespace hetu {
namespace {

Error explain_nan(const Attributes& attributes, int64_t /*detail*/) {
  switch (static_cast<Making>(attributes.integer("made"))) {
    case Making::Forward: return {ErrorKind::Value, "it made a NaN, from inputs that held none"};
    case Making::Backward: return {ErrorKind::Value, "its gradient made a NaN, from inputs that held none"};
    case Making::Given: break;
  }
  return {ErrorKind::Value, "it holds a NaN"};
}

AxisLabels labels_of_sum_squares(const Instruction& instruction) {
  return {{axes_in_order(instruction.inputs[0].rank())}, untouched_axes(instruction).outputs, true};
}

}  // namespace

const Primitive kSumSquares{"sum_squares", PrimitiveKind::Kernel, kNoGradientRule, labels_of_sum_squares,
                            kMemoryBound,  PrecisionClass::Full,  kOutOfPlace};
const Primitive kGradientsFit{"gradients_fit", PrimitiveKind::Kernel,   no_gradient, unsharded,
                              kMemoryBound,    PrecisionClass::Follows, kOutOfPlace};
const Primitive kCheckNan{
    "check_nan",  PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
    kMemoryBound, PrecisionClass::Follows, kOutOfPlace,     {.effect = true, .explain_fault = explain_nan}};
const Primitive kAutoflex{"autoflex",   PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                          kMemoryBound, PrecisionClass::Follows, kOutOfPlace};

Value read_executor_scalar(Graph& graph, StateKey key, Device device) {
  const Value state = read_state(graph, key, {DType::Float64, {}});
  state.producer->origin.device = device;
  return state;
}

}  // namespace hetu
