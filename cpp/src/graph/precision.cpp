#include "hetu/graph/precision.h"

#include <limits>

#include "graph/operator.h"

namespace hetu {
namespace {

/// As `NodeData::name` makes it for the node of an operator.
bool has_form_of_node_name(std::string_view name) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  return digits < name.size() && name.substr(0, digits).ends_with("Op");
}

}  // namespace

void Precision::validate() const {
  if (!amp) return;
  const auto need = [](bool holds, std::string_view name, double value, std::string_view expected) {
    require(holds, ErrorKind::Value, "{} is {}, but must be {}", name, value, expected);
  };
  require(is_half(*amp), ErrorKind::Value, "amp is {}, but must be float16 or bfloat16", name_of(*amp));
  require(numerics == Numerics::Float, ErrorKind::Value, "amp and flex16 numerics exclude each other: choose one");
  const LossScaling& rule = loss_scaling;
  const double initial = initial_loss_scale();
  constexpr double kLargest = std::numeric_limits<float>::max();
  need(initial >= 1 && initial <= kLargest, "the initial loss scale", initial, "at least 1, and fit in a float32");
  need(rule.grow_every > 0, "the count of steps that grow the scale", static_cast<double>(rule.grow_every), "positive");
  need(rule.shrink_every > 0, "the count of overflows that shrink the scale", static_cast<double>(rule.shrink_every),
       "positive");
  need(rule.growth >= 1 && rule.growth <= kLargest, "the ratio that grows the scale", rule.growth,
       "finite and at least 1");
  need(rule.shrinkage > 0 && rule.shrinkage <= 1, "the ratio that shrinks the scale", rule.shrinkage,
       "above 0 and at most 1");
  for (const std::string& name : black_list) {
    require(find_operator(name) != nullptr || has_form_of_node_name(name), ErrorKind::Value,
            R"(the black list has "{}", but must name operators or their nodes, such as "matmul" or "MatmulOp7")",
            name);
  }
}

}  // namespace hetu
