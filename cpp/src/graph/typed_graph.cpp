#include "graph/typed_graph.h"

namespace hetu {

Values no_gradient(const Backward& /*backward*/) { return {}; }

Value Graph::emit(const Primitive& primitive, Values inputs, std::vector<TensorType> types, Attributes attributes) {
  // Refuses impossible sizes here, where the node is known.
  for (const TensorType& type : types) infers_types ? type.shape.count() : type.shape.elements();
  Instruction& instruction = storage_.emplace_back(Instruction{.graph = this,
                                                               .index = storage_.size(),
                                                               .primitive = &primitive,
                                                               .inputs = std::move(inputs),
                                                               .attributes = std::move(attributes),
                                                               .types = std::move(types),
                                                               .origin = origin,
                                                               .phase = phase});
  order.push_back(&instruction);
  return instruction.output();
}

Value emit(const Primitive& primitive, Values inputs, const Shape& shape, Attributes attributes) {
  const Value first = inputs.front();
  return first.graph().emit(primitive, std::move(inputs), {{first.dtype(), shape}}, std::move(attributes));
}

}  // namespace hetu
