#include "train/remote_variables.h"

namespace hetu {

const Primitive kPushGradient{"push_gradient", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                              kMemoryBound,    PrecisionClass::Follows, kOutOfPlace,     {.effect = true}};

const Primitive kServedSquares{"served_squares", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                               kMemoryBound,     PrecisionClass::Full,  kOutOfPlace};

void emit_push(const NodeData& variable, const Update& update, const Decay& decay, const ServedUpdate& served) {
  Values inputs{update.gradient, update.rate, update.count};
  Attributes attributes{{"variable", variable.id},
                        {"accumulates", served.accumulates},
                        {"l2reg", decay.l2reg},
                        {"weight_decay", decay.weight_decay}};
  for (const auto& [name, value] :
       {std::pair("counts", served.counts), {"ends", served.ends}, {"factor", served.factor}}) {
    if (!value) continue;
    attributes.add({name, inputs.size()});
    inputs.push_back(value);
  }
  update.rate.graph().emit(kPushGradient, std::move(inputs), {}, attributes);
}

Value served_squares(const NodeData& variable, Value gradient, bool accumulates) {
  return gradient.graph().emit(kServedSquares, {gradient}, {{DType::Float64, {}}},
                               {{"variable", variable.id}, {"accumulates", accumulates}});
}

}  // namespace hetu
