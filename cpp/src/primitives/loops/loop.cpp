#include "primitives/loops/loop.h"

#include <ranges>

#include "graph/rewrite.h"

namespace hetu {

const Primitive kLoop{"loop",       PrimitiveKind::Control,  gradient_of_loop, unsharded,
                      kMemoryBound, PrecisionClass::Follows, kOutOfPlace,      {.effect = true}};

std::shared_ptr<Graph> new_body(const Graph& outer) {
  auto body = std::make_shared<Graph>();
  body->origin = outer.origin;
  return body;
}

Value position_feed(Graph& body, size_t inputs) {
  const Value position = feed(body, static_cast<int64_t>(inputs), {DType::Float64, {}});
  position.producer->origin.device = cpu();
  return position;
}

void return_from_body(Value value, size_t slot, Device device) {
  result(value, static_cast<int64_t>(slot));
  value.graph().order.back()->origin.device = device;
}

Values emit_scan(const Values& inputs, LoopForm form, const ScanStep& step) {
  Graph& outer = inputs.front().graph();
  form.inputs = inputs.size();
  std::shared_ptr<Graph> body = new_body(outer);
  Values feeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = inputs[i].type();
    feeds.push_back(feed(*body, static_cast<int64_t>(i), form.scans(i) ? element_of(type) : type));
  }
  feeds.push_back(position_feed(*body, inputs.size()));
  const Values results = step(feeds);
  body->origin = outer.origin;
  std::vector<TensorType> types;
  for (size_t i = 0; i < results.size(); ++i) {
    return_from_body(results[i], i, outer.origin.device);
    types.push_back(i < form.carried ? results[i].type() : stack_of(results[i].type(), form.length.value_or(0)));
  }
  const Value first = outer.emit(kLoop, inputs, std::move(types), form.attributes());
  first.producer->body = std::move(body);
  Values outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs.push_back(first.sibling(static_cast<int>(i)));
  return outputs;
}

void read_state_in_body(const Instruction& loop) {
  const LoopForm form = LoopForm::of(loop.attributes);
  Graph& body = *loop.body;
  rewrite(body, [&](Instruction& instruction) {
    if (!instruction.is(kFeed)) return Value{};
    const auto slot = static_cast<size_t>(instruction.attributes.integer("slot"));
    if (!form.captures(slot)) return Value{};
    std::vector<const Instruction*> views;
    Value outer = loop.inputs[slot];
    for (; outer.made_by(kSwitch) || outer.producer->primitive->kind == PrimitiveKind::View; outer = outer.operand(0)) {
      if (!outer.made_by(kSwitch)) views.push_back(outer.producer);
    }
    if (!outer.made_by(kState) || outer.producer->origin.device != instruction.origin.device) return Value{};
    Value inner = read_state(body, key_of(*outer.producer), outer.type());
    for (const Instruction* view : std::views::reverse(views))
      inner = body.emit(*view->primitive, {inner}, view->types, view->attributes);
    return inner;
  });
}

}  // namespace hetu
