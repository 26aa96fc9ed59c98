#include <map>
#include <tuple>

#include "compile/passes.h"
#include "graph/operator.h"

namespace hetu {

const Primitive kTransfer{"transfer", PrimitiveKind::Transfer};

namespace {

class Transfers {
 public:
  Value bring(Value value, Device to) {
    const Device from = value.producer->origin.device;
    if (from == to) return value;
    require(!value.type().csr, ErrorKind::Device, "{}: its sparse input is on {}, but must be on {} too",
            *value.graph().origin.node, from, to);
    if (value.made_by(kFill)) return copy_of(value, to);
    // Two devices meet by way of the host.
    return copy_of(from.is_cpu() || to.is_cpu() ? value : copy_of(value, cpu()), to);
  }

 private:
  Value copy_of(Value value, Device to) {
    Value& copy = copies_[{value.producer->index, value.output, to.kind, to.index}];
    if (!copy) {
      copy = value.made_by(kFill) ? fill_like(value, value.producer->attributes.number("value"))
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
    for (Value& input : instruction.inputs) input = transfers.bring(input, instruction.origin.device);
    return Value{};
  });
}

}  // namespace hetu
