#include <map>
#include <tuple>

#include "compile/passes.h"
#include "graph/operator.h"

namespace hetu {

const Primitive kTransfer{"transfer",   PrimitiveKind::Transfer, kNoGradientRule, unsharded,
                          kMemoryBound, PrecisionClass::Follows, kOutOfPlace};

namespace {

class Transfers {
 public:
  Value bring(Value value, Device to) {
    const Device from = value.producer->origin.device;
    if (from == to) return value;
    require(!value.type().csr, ErrorKind::Device, "{}: its sparse input is on {}, but must be on {} too",
            *value.graph().origin.node, from, to);
    return copy_of(value, to);
  }

 private:
  Value copy_of(Value value, Device to) {
    Value& copy = copies_[{value.producer->index, value.output, to.kind, to.index}];
    if (!copy) {
      copy = value.made_by(kFill) ? fill_like(value, value.producer->attributes.scalar("value"))
                                  : emit(kTransfer, {value}, value.shape());
      copy.producer->origin.device = to;
    }
    return copy;
  }

  std::map<std::tuple<size_t, int, DeviceKind, int>, Value> copies_;
};

}  // namespace

void insert_transfers(Graph& graph) {
  Transfers transfers;
  rewrite(graph, [&](Instruction& instruction) {
    // A switch is where its input is, whatever the passes have made of that.
    if (instruction.is(kSwitch)) instruction.origin.device = instruction.inputs[0].producer->origin.device;
    for (Value& input : std::span(instruction.inputs).first(data_inputs(instruction).size())) {
      input = transfers.bring(input, instruction.origin.device);
    }
    return Value{};
  });
}

}  // namespace hetu
