// Nodes, and the few constructors that are more than an operator's application.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/graph/apply.h"
#include "hetu/graph/eval_mode.h"
#include "hetu/graph/reading.h"
#include "hetu/ops/creation.h"
#include "hetu/ops/embedding.h"
#include "hetu/ops/gradients.h"
#include "hetu/ops/normalization.h"
#include "hetu/ops/product.h"
#include "hetu/ops/transfer.h"
#include "hetu/ops/variable.h"

namespace hetu::python {
namespace {

std::optional<Shape> shape_of(const Node& node) {
  const std::optional<TensorType> type = node.type();
  return type ? std::optional(type->shape) : std::nullopt;
}

std::optional<DType> dtype_of_node(const Node& node) {
  if (const std::optional<TensorType> type = node.type()) return type->dtype;
  const NodeArguments arguments = arguments_of(node);
  const auto named = arguments.find("dtype");
  const bool has_dtype = named != arguments.end() && std::get<int64_t>(named->second) >= 0;
  return has_dtype ? std::optional(static_cast<DType>(std::get<int64_t>(named->second))) : std::nullopt;
}

std::vector<Node> seeded_gradients(const std::vector<Node>& outputs, const std::vector<Node>& targets,
                                   const std::vector<std::optional<Node>>& seeds, const Site& site) {
  std::vector<Node> given;
  given.reserve(seeds.size());
  for (const std::optional<Node>& seed : seeds) given.push_back(seed.value_or(Node()));
  return gradients(outputs, targets, given, site);
}

}  // namespace

void bind_graph(nb::module_& module) {
  using nb::arg;
  nb::class_<Site>(module, "Site")
      .def(nb::init<std::string_view, int, std::optional<Device>>(), arg(), arg(), arg().none())
      .def("__str__", &Site::str);

  nb::class_<Node>(module, "Node")
      .def_prop_ro("id", &Node::id)
      .def_prop_ro("name", &Node::name)
      .def_prop_ro("operator_name", &Node::operator_name)
      .def_prop_ro("op_type", &Node::op_type)
      .def_prop_ro("inputs", [](const Node& node) { return node.inputs(); })
      .def_prop_ro("site", &Node::site)
      .def_prop_ro("trainable", &Node::trainable)
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", dtype_of_node)
      .def_prop_ro("initial_value", [](const Node& node) {
    return node.initial_value().defined() ? std::optional(node.initial_value()) : std::nullopt;
  });

  HETU_BIND(operator_names);
  HETU_BIND(operator_signature);
  HETU_BIND(apply_operator);
  HETU_BIND(results_of);
  HETU_BIND(constant_op);
  HETU_BIND(variable_copy);
  module.def("encode_strings", [](const std::vector<nb::bytes>& strings) {
    std::vector<std::string_view> views;
    views.reserve(strings.size());
    for (const nb::bytes& each : strings) views.emplace_back(each.c_str(), each.size());
    return encode_strings(views);
  });
  using Limit = std::optional<int64_t>;
  module.def(
      "dynamic_table",
      [](const std::string& name, const Node& row, int64_t min_count, Limit max_age, Limit max_rows, Limit max_bytes,
         const Site& site) { return dynamic_table(name, row, {min_count, max_age, max_rows, max_bytes}, site); },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  HETU_BIND(set_eval_mode);
  HETU_BIND(running_statistic);
  HETU_BIND(einsum_op);
  HETU_BIND(datah2d_op);
  HETU_BIND(datad2h_op);
  module.def("placeholder", shaped_placeholder, arg(), arg().none(), arg().none(), arg());
  module.def("variable", variable, arg(), arg(), arg(), arg().none(), arg());
  module.def("variable_like", variable_like, arg(), arg(), arg(), arg().none(), arg());
  module.def("gradients", seeded_gradients);
  module.def("get_seed", get_seed, arg().none());
  module.attr("DEFAULT_GRAPH_SEED") = kDefaultGraphSeed;
  module.attr("UNKNOWN_SIZE") = kUnknownSize;
}

}  // namespace hetu::python
