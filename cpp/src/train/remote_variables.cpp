#include "train/remote_variables.h"

namespace hetu {

const Primitive kPushGradient{"push_gradient", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                              kMemoryBound,    PrecisionClass::Follows, kOutOfPlace,     {.effect = true}};

void emit_push(const NodeData& variable, const Update& update, const Decay& decay) {
  Values inputs{update.gradient, update.rate, update.count};
  if (update.applies) inputs.push_back(update.applies);
  update.rate.graph().emit(kPushGradient, std::move(inputs), {},
                           {{"variable", variable.id}, {"l2reg", decay.l2reg}, {"weight_decay", decay.weight_decay}});
}

}  // namespace hetu
