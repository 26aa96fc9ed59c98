#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/ops/dropout.h"
#include "hetu/ops/elementwise.h"
#include "hetu/ops/embedding.h"
#include "hetu/ops/gradients.h"
#include "hetu/ops/image.h"
#include "hetu/ops/loss.h"
#include "hetu/ops/normalization.h"
#include "hetu/ops/product.h"
#include "hetu/ops/reduction.h"
#include "hetu/ops/shape.h"
#include "hetu/ops/slicing.h"
#include "hetu/ops/transfer.h"
#include "hetu/ops/variable.h"

namespace hetu::python {
namespace {

using NodeOrNumber = std::variant<Node, double>;

template <Node (*Constructor)(const Operand&, const Operand&, const Site&)>
Node binary(const NodeOrNumber& a, const NodeOrNumber& b, const Site& site) {
  const auto operand = [](const auto& value) { return Operand(value); };
  return Constructor(std::visit(operand, a), std::visit(operand, b), site);
}

Size2d size_of(const Shape& pair) { return {pair[0], pair[1]}; }

void bind_node(nb::module_& module) {
  nb::class_<Site>(module, "Site")
      .def(nb::init<std::string_view, int, std::optional<Device>>(), nb::arg(), nb::arg(), nb::arg().none())
      .def("__str__", &Site::str);

  nb::class_<Node>(module, "Node")
      .def_prop_ro("id", &Node::id)
      .def_prop_ro("name", &Node::name)
      .def_prop_ro("operator_name", &Node::operator_name)
      .def_prop_ro("op_type", &Node::op_type)
      .def_prop_ro("site", &Node::site)
      .def_prop_ro("trainable", &Node::trainable)
      .def_prop_ro("shape", [](const Node& node) {
    const std::optional<TensorType> type = node.type();
    return type ? std::optional(type->shape) : std::nullopt;
  }).def_prop_ro("initial_value", [](const Node& node) {
    return node.initial_value().defined() ? std::optional(node.initial_value()) : std::nullopt;
  });

  HETU_BIND(operator_names);
  HETU_BIND(reached_by_gradient);
  module.def("placeholder", placeholder, nb::arg(), nb::arg().none(), nb::arg());
  module.def("variable", variable, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("variable_like", variable_like, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("gradients", [](const std::vector<Node>& outputs, const std::vector<Node>& targets,
                             const std::vector<std::optional<Node>>& seeds, const Site& site) {
    std::vector<Node> given;
    given.reserve(seeds.size());
    for (const std::optional<Node>& seed : seeds) given.push_back(seed.value_or(Node()));
    return gradients(outputs, targets, given, site);
  });
}

void bind_options(nb::module_& module) {
  nb::class_<KeepDims>(module, "KeepDims").def(nb::init<bool>()).def(nb::init<std::vector<bool>>());

  nb::enum_<PadMode>(module, "PadMode")
      .value("CONSTANT", PadMode::Constant)
      .value("REFLECT", PadMode::Reflect)
      .value("SYMMETRIC", PadMode::Symmetric);

  nb::enum_<Index::Kind>(module, "IndexKind")
      .value("POSITION", Index::Kind::Position)
      .value("RANGE", Index::Kind::Range)
      .value("NEW_AXIS", Index::Kind::NewAxis)
      .value("ELLIPSIS", Index::Kind::Ellipsis);
  nb::class_<Index>(module, "Index")
      .def(nb::init<Index::Kind, std::optional<int64_t>, std::optional<int64_t>, int64_t>(), nb::arg("kind"),
           nb::arg("start") = nb::none(), nb::arg("stop") = nb::none(), nb::arg("step") = 1);

  nb::class_<ConvOptions>(module, "ConvOptions")
      .def("__init__",
           [](ConvOptions* self, const Shape& padding, const Shape& stride, const Shape& dilation, int64_t groups) {
    new (self) ConvOptions{size_of(padding), size_of(stride), size_of(dilation), groups};
  });
  nb::class_<PoolOptions>(module, "PoolOptions")
      .def("__init__", [](PoolOptions* self, const Shape& kernel, const Shape& padding, const Shape& stride) {
    new (self) PoolOptions{size_of(kernel), size_of(padding), size_of(stride)};
  });
}

}  // namespace

void bind_operators(nb::module_& module) {
  bind_node(module);
  bind_options(module);

  module.def("add_op", binary<add_op>);
  module.def("minus_op", binary<minus_op>);
  module.def("mul_op", binary<mul_op>);
  module.def("div_op", binary<div_op>);
  module.def("pow_elementwise_op", binary<pow_elementwise_op>);
  HETU_BIND(opposite_op);
  HETU_BIND(sqrt_op);
  HETU_BIND(rsqrt_op);
  HETU_BIND(sigmoid_op);
  HETU_BIND(tanh_op);
  HETU_BIND(relu_op);
  HETU_BIND(relu_gradient_op);
  HETU_BIND(leaky_relu_op);
  HETU_BIND(leaky_relu_gradient_op);
  HETU_BIND(oneslike_op);
  HETU_BIND(zeroslike_op);
  HETU_BIND(where_op);

  HETU_BIND(array_reshape_op);
  HETU_BIND(array_reshape_gradient_op);
  HETU_BIND(transpose_op);
  HETU_BIND(broadcastto_op);
  HETU_BIND(broadcast_shape_op);
  HETU_BIND(conv2d_broadcastto_op);

  HETU_BIND(concat_op);
  HETU_BIND(concat_gradient_op);
  HETU_BIND(slice_op);
  HETU_BIND(slice_gradient_op);
  HETU_BIND(split_op);
  HETU_BIND(pad_op);
  HETU_BIND(pad_gradient_op);
  HETU_BIND(index_op);

  HETU_BIND(reduce_sum_op);
  HETU_BIND(reduce_mean_op);
  HETU_BIND(reduce_max_op);
  HETU_BIND(reduce_min_op);
  HETU_BIND(reducesumaxiszero_op);
  HETU_BIND(conv2d_reducesum_op);

  HETU_BIND(matmul_op);
  HETU_BIND(batch_matmul_op);
  HETU_BIND(dot_op);
  HETU_BIND(matrix_dot_op);
  HETU_BIND(csrmv_op);
  HETU_BIND(csrmm_op);

  HETU_BIND(embedding_lookup_op);
  HETU_BIND(embedding_lookup_gradient_op);
  HETU_BIND(one_hot_op);

  HETU_BIND(conv2d_op);
  HETU_BIND(conv2d_gradient_of_data_op);
  HETU_BIND(conv2d_gradient_of_filter_op);
  HETU_BIND(max_pool2d_op);
  HETU_BIND(avg_pool2d_op);
  HETU_BIND(max_pool2d_gradient_op);
  HETU_BIND(avg_pool2d_gradient_op);

  HETU_BIND(batch_normalization_op);
  HETU_BIND(batch_normalization_gradient_op);
  HETU_BIND(batch_normalization_gradient_of_data_op);
  HETU_BIND(batch_normalization_gradient_of_scale_op);
  HETU_BIND(batch_normalization_gradient_of_bias_op);
  HETU_BIND(layer_normalization_op);
  HETU_BIND(instance_normalization2d_op);

  HETU_BIND(softmax_op);
  HETU_BIND(softmaxcrossentropy_op);
  HETU_BIND(binarycrossentropy_op);

  HETU_BIND(datah2d_op);
  HETU_BIND(datad2h_op);

  HETU_BIND(dropout_op);
  HETU_BIND(dropout2d_op);
  module.def("dropout_gradient_op", [](const Node& gradient, const Node& forward, double keep_prob, const Site& site) {
    return dropout_gradient_op(gradient, keep_prob, forward, site);
  });

  module.def("split_gradient_op",
             [](const Node& gradient, const Shape& axes, const Shape& indices, const Shape& splits, const Site& site) {
    return split_gradient_op(gradient, axes, indices, splits, {}, site);
  });
  module.def("split_gradient_op",
             [](const Node& gradient, const Node& forward, const Shape& axes, const Shape& indices, const Shape& splits,
                const Site& site) { return split_gradient_op(gradient, axes, indices, splits, forward, site); });
}

}  // namespace hetu::python
