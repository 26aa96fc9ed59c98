#include "graph/outputs.h"

#include "graph/lowering.h"

namespace hetu {
namespace {

const Operator kOutputOp{"output", {.exact = kAllInputs, .selects_output = true}, [](Lowering& op) {
  return op.outputs_of(0)[static_cast<size_t>(op.integer("output"))];
}};

}  // namespace

Node output_of(const Node& node, size_t output, const Site& site) {
  return apply(kOutputOp, {node}, {{"output", output}}, site);
}

std::vector<Node> outputs_of(const Node& node, size_t count, const Site& site) {
  std::vector<Node> outputs{node};
  for (size_t output = 1; output < count; ++output) outputs.push_back(output_of(node, output, site));
  return outputs;
}

}  // namespace hetu
