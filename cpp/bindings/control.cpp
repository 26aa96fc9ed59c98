#include "hetu/ops/control.h"

#include <nanobind/stl/pair.h>

#include <algorithm>

#include "bindings.h"
#include "callbacks.h"
#include "hetu/ops/custom.h"
#include "hetu/train/dataloader.h"

namespace hetu::python {
namespace {

using Types = std::vector<std::pair<Shape, DType>>;
using Tensors = std::vector<Tensor>;
using Given = OperatorDefinition::Tensors;

// Python may keep what it is given, if only in a traceback.
Tensors copies_of(std::initializer_list<Given> lists) {
  Tensors copies;
  for (const Given list : lists) {
    for (const Tensor& tensor : list) copies.push_back(tensor.copy_to(cpu()));
  }
  return copies;
}

/// Takes the copies and the types of the results. None stands for zeros.
using Function = std::function<std::vector<std::optional<Tensor>>(const Tensors&, const Types&)>;

void call(const Function& function, std::initializer_list<Given> arguments, Given targets) {
  Types types;
  for (const Tensor& target : targets) types.emplace_back(target.shape(), target.dtype());
  const std::vector<std::optional<Tensor>> results = function(copies_of(arguments), types);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (results.at(i)) targets[i].copy_from(*results[i]);
  }
}

std::vector<Node> custom(const std::vector<Node>& inputs, const std::string& name, size_t outputs,
                         const std::function<Types(const Types&)>& infer, const Function& forward,
                         const std::optional<Function>& backward, const Site& site) {
  OperatorDefinition definition{.name = name, .outputs = outputs};
  definition.infer = [infer](const std::vector<TensorType>& given) {
    Types types;
    for (const TensorType& type : given) types.emplace_back(type.shape, type.dtype);
    std::vector<TensorType> inferred;
    for (const auto& [shape, dtype] : infer(types)) inferred.push_back({dtype, shape});
    if (inferred.empty() && !std::ranges::all_of(given, &Shape::is_known, &TensorType::shape))
      throw UnknownSizeError(ErrorKind::Shape, "its shape follows from sizes that are unknown");
    return inferred;
  };
  definition.forward = [forward](Given in, Given out) { call(forward, {in}, out); };
  if (backward) {
    definition.backward = [backward](Given in, Given out, Given gradients, Given results) {
      call(*backward, {in, out, gradients}, results);
    };
  }
  return register_operator(std::move(definition))(inputs, site);
}

using Nodes = std::vector<Node>;
using NodeLists = std::pair<Nodes, Nodes>;

NodeLists scan_lists(const std::function<NodeLists(const Nodes&, const Nodes&)>& step, const Nodes& initial,
                     const Nodes& xs, bool reverse, const Site& site) {
  const auto as_scanned = [&](const Nodes& carry, const Nodes& x) {
    auto [next, ys] = step(carry, x);
    return Scanned{std::move(next), std::move(ys)};
  };
  auto [carry, ys] = scan(as_scanned, initial, xs, reverse, site);
  return {std::move(carry), std::move(ys)};
}

}  // namespace

void bind_control(nb::module_& module) {
  using nb::arg;
  HETU_BIND(cond);
  HETU_BIND(while_loop);
  module.def("scan", scan_lists);
  HETU_BIND(system_init_op);
  HETU_BIND(system_shutdown_op);
  HETU_BIND(upcoming_batch);
  module.def("custom", custom, arg(), arg(), arg(), arg(), arg(), arg().none(), arg());
}

}  // namespace hetu::python
