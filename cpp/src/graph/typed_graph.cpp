#include "graph/typed_graph.h"

#include <atomic>

namespace hetu {
namespace {

using Instructions = std::deque<Instruction>;

// Allocating and freeing the lists of its instructions would take a third of the time of planning, so a graph leaves
// them to the next one.
constexpr size_t kMostSpareInstructions = 16384;
std::atomic<Instructions*> spare_instructions = nullptr;

}  // namespace

Values no_gradient(const Backward& /*backward*/) { return {}; }

Graph::Graph() : storage_(spare_instructions.exchange(nullptr)) {
  if (!storage_) storage_ = std::make_unique<Instructions>();
}

Graph::~Graph() {
  while (storage_->size() > kMostSpareInstructions) storage_->pop_back();
  for (size_t i = 0; i < std::min(count_, storage_->size()); ++i) {
    (*storage_)[i].program.reset();
    (*storage_)[i].body.reset();
  }
  std::unique_ptr<Instructions> other(spare_instructions.exchange(nullptr));
  if (other && other->size() > storage_->size()) other.swap(storage_);
  other.reset(spare_instructions.exchange(storage_.release()));
}

Value Graph::emit(const Primitive& primitive, Values inputs, std::vector<TensorType> types, Attributes attributes) {
  // Refuses impossible sizes here, where the node is known.
  for (const TensorType& type : types) infers_types ? type.shape.count() : type.shape.elements();
  const bool is_spare = count_ < storage_->size();
  Instruction& instruction = is_spare ? (*storage_)[count_] : storage_->emplace_back();
  // A copy takes the room that the list has, and the allocator has the argument's at hand for the next call.
  const auto listed = [&](auto& own, auto& given) { return std::move(is_spare ? own = given : given); };
  instruction = {.graph = this,
                 .index = count_,
                 .primitive = &primitive,
                 .inputs = listed(instruction.inputs, inputs),
                 .attributes = listed(instruction.attributes, attributes),
                 .types = listed(instruction.types, types),
                 .origin = origin,
                 .phase = phase};
  ++count_;
  order.push_back(&instruction);
  return instruction.output();
}

Value emit(const Primitive& primitive, Values inputs, const Shape& shape, Attributes attributes) {
  const Value first = inputs.front();
  return first.graph().emit(primitive, std::move(inputs), {{first.dtype(), shape}}, std::move(attributes));
}

}  // namespace hetu
