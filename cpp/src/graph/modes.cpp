// Parts of a graph that exist only in training, or only in inference.
#include <algorithm>
#include <unordered_set>

#include "graph/specialise.h"

namespace hetu {
namespace {

const Operator kByModeOp{"by_mode(in_inference, in_training?)", kExact, [](Lowering& op) {
  require_value(!op.context.training || op.inputs().size() > 1,
                "what the PyTorch module does in training could not be traced, as its import has warned. Mend that, or "
                "call eval() on the imported module before you use it, to train it as it computes in inference");
  return op[op.context.training ? 1 : 0];
}};

bool selects_by_mode(const Node& node) { return &node.data().op == &kByModeOp; }

}  // namespace

std::vector<bool> of_the_other_mode(const std::vector<Node>& order, const std::vector<Node>& fetches, bool training) {
  std::vector<bool> unread(order.size());
  if (std::ranges::none_of(order, selects_by_mode)) return unread;
  std::unordered_set<const NodeData*> read;
  for (const Node& node : order) {
    read.insert(&node.data());
    for (const Node& input : node.data().inputs) read.erase(&input.data());
  }
  for (const Node& fetch : fetches) read.insert(&fetch.data());
  for (size_t place = order.size(); place-- > 0;) {
    const NodeData& node = order[place].data();
    // Feeds are numbered in the order of their lowering, so none may be missing.
    unread[place] = !read.contains(&node) && !node.op.traits.fed;
    for (size_t input = 0; input < node.inputs.size() && !unread[place]; ++input) {
      if (!selects_by_mode(order[place]) || input == (training ? 1 : 0)) read.insert(&node.inputs[input].data());
    }
  }
  return unread;
}

}  // namespace hetu
