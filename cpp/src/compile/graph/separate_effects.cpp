#include <map>

#include "compile/passes.h"

namespace hetu {

void separate_effects(Graph& graph) {
  Guards guards;
  std::map<std::tuple<size_t, int, int>, Value> switches;
  Value last_call;
  rewrite(graph, [&](Instruction& instruction) {
    guards.add(instruction);
    const int guard = guards.of(instruction);
    if (guard != Guards::kNone && instruction.primitive->kind != PrimitiveKind::Control) {
      for (Value& input : std::span(instruction.inputs).first(data_inputs(instruction).size())) {
        if (guards.of(input) == guard || input.made_by(kFill)) continue;
        Value& inside = switches[{input.producer->index, input.output, guard}];
        if (!inside) {
          inside = switched(input, guards.decision_of(guard), Guards::side_of(guard));
          guards.add(*inside.producer);
        }
        input = inside;
      }
    }
    const bool communicates = instruction.primitive->communicates;
    if (communicates) instruction.attributes = instruction.attributes.with({"inputs", data_inputs(instruction).size()});
    if (communicates || instruction.is(kHostCall) || instruction.is(kHostCallGradient) || instruction.is(kLoop)) {
      if (last_call) instruction.inputs.push_back(last_call);
      last_call = instruction.output();
    }
    return Value{};
  });
}

}  // namespace hetu
