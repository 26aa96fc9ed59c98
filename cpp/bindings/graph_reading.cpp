#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/graph/reading.h"
#include "hetu/runtime/executor.h"

namespace hetu::python {
namespace {

/// The members of a TensorType.
using Type = std::tuple<DType, Shape, bool>;

Type as_tuple(const TensorType& type) { return {type.dtype, type.shape, type.csr}; }

std::vector<TensorType> from_tuples(const std::vector<Type>& tuples) {
  std::vector<TensorType> types;
  types.reserve(tuples.size());
  for (const auto& [dtype, shape, csr] : tuples) types.push_back({dtype, shape, csr});
  return types;
}

}  // namespace

void bind_graph_reading(nb::module_& module) {
  nb::class_<OperatorProperties>(module, "OperatorProperties")
      .def_ro("random", &OperatorProperties::random)
      .def_ro("optimizes", &OperatorProperties::optimizes)
      .def_ro("differentiates", &OperatorProperties::differentiates)
      .def_ro("has_effect", &OperatorProperties::has_effect)
      .def_ro("tracks", &OperatorProperties::tracks)
      .def_ro("reads_types", &OperatorProperties::reads_types)
      .def_ro("multiplies", &OperatorProperties::multiplies)
      .def_ro("needs_range", &OperatorProperties::needs_range);
  nb::class_<SpecialisedNode>(module, "SpecialisedNode")
      .def_prop_ro("type", [](const SpecialisedNode& node) {
    return as_tuple(node.type);
  }).def_ro("arguments", &SpecialisedNode::arguments);
  nb::class_<FormulaStep>(module, "FormulaStep")
      .def_ro("primitive", &FormulaStep::primitive)
      .def_ro("operands", &FormulaStep::operands)
      .def_ro("dtype", &FormulaStep::dtype)
      .def_ro("arguments", &FormulaStep::arguments);
  HETU_BIND(properties_of);
  HETU_BIND(written_by);
  HETU_BIND(computed_arguments);
  HETU_BIND(arguments_of);
  HETU_BIND(topological_order);
  module.def("state_of", &Executor::state_of, WithoutGil());
  module.def("fed_type", [](const Executor& executor, const Node& node) {
    const std::optional<TensorType> type = executor.fed_type(node);
    return type ? std::optional(as_tuple(*type)) : std::nullopt;
  }, WithoutGil());
  module.def("specialised", [](const std::vector<Node>& order, const std::vector<Type>& fed) {
    return specialised(order, from_tuples(fed));
  }, WithoutGil());
  module.def("formula_of", [](const Node& node, const std::vector<Type>& inputs, bool with_axes) {
    return formula_of(node, from_tuples(inputs), with_axes);
  });
}

}  // namespace hetu::python
