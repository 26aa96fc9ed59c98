#include "hetu/graph/apply.h"

#include "graph/operator.h"
#include "graph/outputs.h"

namespace hetu {

Node apply_operator(std::string_view name, std::vector<Node> operands, const Arguments& arguments, const Site& site) {
  const Operator* op = find_operator(name);
  require(op != nullptr && op->signature.is_public, ErrorKind::Value, "{}: there is no operator \"{}\" to apply", site,
          name);
  Attributes attributes;
  std::vector<std::string_view> computed;
  try {
    for (const auto& [key, argument] : arguments) {
      const Parameter& parameter = op->signature.parameter(key);
      std::visit([&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, Node>) {
          operands.push_back(value);
          computed.push_back(parameter.name);
        } else if constexpr (std::is_same_v<T, std::string>) {
          attributes.add({parameter.name, parameter.choice(value)});
        } else {
          attributes.add({parameter.name, value});
        }
      }, argument);
    }
  } catch (const Error& error) {
    throw error.about(message("{} ({})", name, site));
  }
  return finish(std::make_shared<NodeData>(*op, std::move(operands), attributes, site, std::move(computed)));
}

std::vector<Node> results_of(const Node& node, const Site& site) {
  const NodeData& data = node.data();
  return outputs_of(node, data.op.traits.results != nullptr ? data.op.traits.results(data.attributes) : 1, site);
}

}  // namespace hetu
