#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/ops/onnx.h"
#include "hetu/runtime/executor.h"

namespace hetu::python {
namespace {

/// The members of a TensorType.
using Type = std::tuple<DType, Shape, bool>;

Type as_tuple(const TensorType& type) { return {type.dtype, type.shape, type.csr}; }

std::vector<Type> specialised_types(const std::vector<Node>& order, const std::vector<Type>& fed) {
  std::vector<TensorType> given;
  given.reserve(fed.size());
  for (const auto& [dtype, shape, csr] : fed) given.push_back({dtype, shape, csr});
  std::vector<Type> types;
  for (const TensorType& type : types_of(order, given)) types.push_back(as_tuple(type));
  return types;
}

}  // namespace

void bind_graph_reading(nb::module_& module) {
  HETU_BIND(onnx_op);
  HETU_BIND(arguments_of);
  HETU_BIND(topological_order);
  module.def("inputs_of", [](const Node& node) { return node.inputs(); });
  module.def("state_of", &Executor::state_of, WithoutGil());
  module.def("fed_type", [](const Executor& executor, const Node& node) {
    const std::optional<TensorType> type = executor.fed_type(node);
    return type ? std::optional(as_tuple(*type)) : std::nullopt;
  }, WithoutGil());
  module.def("types_of", specialised_types, WithoutGil());
}

}  // namespace hetu::python
