// The operators whose values or gradients at ties and at the edges of their domains were others in version 1.
#include <cmath>

#include "graph/autodiff.h"
#include "graph/control_primitives.h"
#include "model/version_1.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Version 1 found a sigmoid only behind these moves.
bool is_plainly_sigmoid(Value x) {
  const auto moves = [&] {
    return x.made_by(kReshape) || x.made_by(kTranspose) || x.made_by(kBroadcast) || x.made_by(kSlice) ||
           x.made_by(kSwitch) || x.made_by(kCopy);
  };
  while (moves() && is_floating(x.operand(0).dtype())) x = x.operand(0);
  return x.made_by(primitive_of(Elementwise::Sigmoid));
}

const Operator kVersion1BinaryCrossEntropyOp{"version_1_binarycrossentropy(probabilities, labels)",
                                             {.no_gradient = only(1), .precision = PrecisionClass::Full},
                                             [](Lowering& op) {
  const Value p = op[0];
  const Value y = op[1];
  const Value loss = find_operator("binarycrossentropy")->lower(op);
  if (is_plainly_sigmoid(p)) return loss;
  return with_gradient_of(-(y * log(p + 1e-12) + (1 - y) * log(1 - p + 1e-12)), elementwise(Elementwise::Bce, {p, y}));
}};

const Operator kVersion1GradientOp{"version_1_gradient(x, factor)", kExactNoSecondGradient, [](Lowering& op) {
  if (!is_floating(op[0].dtype())) return op[0];
  const Value x = for_arithmetic(op[0]);
  return cast(with_gradient_of(x, x * cast(op[1], x.dtype())), op[0].dtype());
}};

}  // namespace

Node without_logits(const Node& probabilities, const Site& site) {
  return apply_operator("add", {probabilities}, {{"constant", 0}}, site);
}

Node with_values_of_version_1(std::string_view op, std::vector<Node> inputs, Arguments arguments, const Site& site) {
  const auto make = [&](std::string_view name, const std::vector<Node>& operands, const Arguments& given = {}) {
    return apply_operator(name, operands, given, site);
  };
  if (op == "binarycrossentropy") return make(kVersion1BinaryCrossEntropyOp.name, inputs, arguments);
  if (op == "one_hot") arguments["lenient"] = 1;
  if ((op == "log" || op.starts_with("crossentropy")) && !inputs.empty()) inputs[0] = without_logits(inputs[0], site);
  Node result = make(op, inputs, arguments);
  if (!op.starts_with("softmaxcrossentropy")) return result;
  // A label in a row that is all -inf cost what a probability of zero does.
  const Node largest = make("reduce_max", {make("stop_gradient", {inputs[0]})}, {{"axes", Shape{-1}}, {"keepdims", 1}});
  const Node visible = make("cast_like", {make("not_equal", {largest}, {{"constant", -HUGE_VAL}}), result});
  const Node penalty =
      make(op.substr(op.find("cross")), {make("broadcastto", {visible, inputs[0]}), inputs[1]}, arguments);
  return make("add", {result, penalty});
}

Node with_ties_of_version_1(const Node& result, const Site& site) {
  const NodeData& node = result.data();
  const auto scaled = [&](const Node& factor) {
    return apply_operator(kVersion1GradientOp.name, {result, factor}, {}, site);
  };
  const auto arguments_among = [&](std::initializer_list<std::string_view> names) {
    Arguments arguments;
    for (const Attributes::Entry& entry : node.attributes.entries()) {
      if (std::ranges::count(names, entry.name) > 0)
        std::visit([&](const auto& value) { arguments[std::string(entry.name)] = value; }, entry.value);
    }
    return arguments;
  };
  const std::string_view op = node.op.name;
  if (op == "maximum" || op == "minimum")
    return scaled(apply_operator("not_equal", node.inputs, arguments_among({"constant"}), site));
  const bool of_sizes = op == "norm" && node.attributes.has("p") && std::isinf(node.attributes.number("p"));
  if ((op != "reduce_max" && op != "reduce_min" && !of_sizes) || !node.computed.empty()) return result;
  const Node x = of_sizes ? apply_operator("abs", {node.inputs[0]}, {}, site) : node.inputs[0];
  Arguments keeping = arguments_among({"axes", "all"});
  keeping["keepdims"] = 1;
  const Node best = apply_operator(of_sizes ? "reduce_max" : op, {x}, keeping, site);
  return scaled(apply_operator("reduce_sum", {apply_operator("equal", {x, best}, {}, site)},
                               arguments_among({"axes", "all", "keepdims", "keep", "rank_0"}), site));
}

}  // namespace hetu
