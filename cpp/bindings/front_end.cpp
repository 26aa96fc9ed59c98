#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "hetu/ops/gradients.h"
#include "hetu/runtime/front_end.h"

namespace hetu::python {
namespace {

using GivenType = std::optional<std::pair<Shape, DType>>;

GivenType as_pair(const std::optional<TensorType>& type) {
  return type ? GivenType({type->shape, type->dtype}) : std::nullopt;
}

template <class T>
std::optional<T> if_defined(const T& item) {
  return item.defined() ? std::optional(item) : std::nullopt;
}

std::vector<std::optional<Node>> record_nodes(const GraphText& text) {
  std::vector<std::optional<Node>> nodes;
  nodes.reserve(text.nodes.size());
  for (const Node& node : text.nodes) nodes.push_back(if_defined(node));
  return nodes;
}

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

using Files = std::vector<std::pair<std::filesystem::path, std::vector<Bytes>>>;

std::vector<FileContent> contents_of(const Files& given) {
  std::vector<FileContent> files;
  for (const auto& [path, pieces] : given) {
    files.push_back({path, {}});
    for (const Bytes& piece : pieces)
      files.back().pieces.push_back(std::as_bytes(std::span(piece.data(), piece.size())));
  }
  return files;
}

}  // namespace

void bind_front_end(nb::module_& module) {
  using nb::arg;
  nb::class_<NodeState>(module, "NodeState")
      .def_ro("variable", &NodeState::variable)
      .def_ro("suffix", &NodeState::suffix)
      .def_ro("fill", &NodeState::fill)
      .def_prop_ro("type", [](const NodeState& state) { return as_pair(state.type); });
  nb::class_<GraphText>(module, "GraphText")
      .def_ro("json", &GraphText::json)
      .def_ro("inputs", &GraphText::inputs)
      .def_ro("outputs", &GraphText::outputs)
      .def_prop_ro("nodes", record_nodes);
  HETU_BIND(is_enclosed);
  HETU_BIND(node_states);
  HETU_BIND(rename_variable);
  HETU_BIND(set_former_name);
  HETU_BIND(graph_to_text);
  HETU_BIND(graph_from_text);
  HETU_BIND(gradients_up_to);
  HETU_BIND(reached_up_to);
  module.def("loss_scale_counts", loss_scale_counts, WithoutGil());
  module.def("set_loss_scale_counts", set_loss_scale_counts, WithoutGil());
  module.def("random_steps", random_steps, WithoutGil());
  module.def("set_random_steps", set_random_steps, WithoutGil());
  module.def("state_value", [](const State& state, const Node& node, size_t index) {
    return if_defined(state_value(state, node, index));
  }, WithoutGil());
  module.def("set_state_value",
             [](const State& state, const Node& node, size_t index, const std::optional<Tensor>& value) {
    set_state_value(state, node, index, value.value_or(Tensor()));
  }, arg(), arg(), arg(), arg().none(), WithoutGil());
  module.def("replace_files", [](const Files& files) { replace_files(contents_of(files)); }, WithoutGil());
  module.def("save_together", [](const TensorFiles& tensors, const Metadata& metadata, const Files& files) {
    save_together(tensors, metadata, contents_of(files));
  }, WithoutGil());
  module.def("load_tensors", load_tensors, WithoutGil());
}

}  // namespace hetu::python
