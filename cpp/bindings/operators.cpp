#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/ops/bitwise.h"
#include "hetu/ops/comparison.h"
#include "hetu/ops/creation.h"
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

Operand operand(const NodeOrNumber& given) {
  return std::visit([](const auto& value) { return Operand(value); }, given);
}

std::optional<Operand> operand(const std::optional<NodeOrNumber>& given) {
  return given ? std::optional(operand(*given)) : std::nullopt;
}

template <Node (*Constructor)(const Operand&, const Operand&, const Site&)>
Node binary(const NodeOrNumber& a, const NodeOrNumber& b, const Site& site) {
  return Constructor(operand(a), operand(b), site);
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

  nb::enum_<Interpolation>(module, "Interpolation")
      .value("NEAREST", Interpolation::Nearest)
      .value("BILINEAR", Interpolation::Bilinear)
      .value("BILINEAR_CORNERS", Interpolation::BilinearCorners);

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
  module.def("floor_div_op", binary<floor_div_op>);
  module.def("mod_op", binary<mod_op>);
  module.def("max_op", binary<max_op>);
  module.def("min_op", binary<min_op>);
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
  HETU_BIND(abs_op);
  HETU_BIND(sign_op);
  HETU_BIND(exp_op);
  HETU_BIND(sin_op);
  HETU_BIND(cos_op);
  HETU_BIND(erf_op);
  HETU_BIND(floor_op);
  HETU_BIND(round_op);
  HETU_BIND(square_op);
  HETU_BIND(reciprocal_op);
  HETU_BIND(silu_op);
  HETU_BIND(fast_gelu_op);
  HETU_BIND(log_op);
  HETU_BIND(gelu_op);
  HETU_BIND(gelu_gradient_op);
  HETU_BIND(fast_gelu_gradient_op);
  HETU_BIND(cast_op);
  HETU_BIND(stop_gradient_op);
  HETU_BIND(sum_op);
  module.def("clamp_op",
             [](const Node& x, const std::optional<NodeOrNumber>& low, const std::optional<NodeOrNumber>& high,
                const Site& site) { return clamp_op(x, operand(low), operand(high), site); },
             nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());

  module.def("bitwise_and_op", binary<bitwise_and_op>);
  module.def("bitwise_or_op", binary<bitwise_or_op>);
  module.def("bitwise_xor_op", binary<bitwise_xor_op>);
  HETU_BIND(bitwise_not_op);

  module.def("equal_op", binary<equal_op>);
  module.def("not_equal_op", binary<not_equal_op>);
  module.def("greater_op", binary<greater_op>);
  module.def("greater_equal_op", binary<greater_equal_op>);
  module.def("less_op", binary<less_op>);
  module.def("less_equal_op", binary<less_equal_op>);
  module.def("bool_op",
             [](const Node& x, const std::optional<NodeOrNumber>& other, int64_t condition, const Site& site) {
    return bool_op(x, operand(other), condition, site);
  }, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());

  HETU_BIND(full_op);
  HETU_BIND(full_like_op);
  HETU_BIND(uniform_sample_op);
  HETU_BIND(normal_sample_op);
  module.def("tensor_size_op", tensor_size_op, nb::arg(), nb::arg().none(), nb::arg());
  module.def("get_seed", get_seed, nb::arg().none());
  module.attr("DEFAULT_GRAPH_SEED") = kDefaultGraphSeed;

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
  HETU_BIND(reduce_mul_op);
  HETU_BIND(norm_op);
  HETU_BIND(argmax_op);
  HETU_BIND(argmin_op);
  HETU_BIND(reducesumaxiszero_op);
  HETU_BIND(conv2d_reducesum_op);

  HETU_BIND(matmul_op);
  HETU_BIND(batch_matmul_op);
  HETU_BIND(linear_op);
  HETU_BIND(addmm_op);
  HETU_BIND(baddbmm_op);
  HETU_BIND(dot_op);
  module.def("tensordot_op", nb::overload_cast<const Node&, const Node&, int64_t, const Site&>(tensordot_op));
  module.def("tensordot_op",
             nb::overload_cast<const Node&, const Node&, const Shape&, const Shape&, const Site&>(tensordot_op));
  HETU_BIND(matrix_dot_op);
  HETU_BIND(csrmv_op);
  HETU_BIND(csrmm_op);

  HETU_BIND(embedding_lookup_gradient_op);
  HETU_BIND(one_hot_op);

  HETU_BIND(conv2d_op);
  HETU_BIND(conv2d_add_bias_op);
  module.def("conv2d_transpose_op",
             [](const Node& x, const Node& filter, const ConvOptions& options, const Shape& extra, const Site& site) {
    return conv2d_transpose_op(x, filter, options, size_of(extra), site);
  });
  HETU_BIND(conv2d_gradient_of_data_op);
  HETU_BIND(conv2d_gradient_of_filter_op);
  HETU_BIND(max_pool2d_op);
  HETU_BIND(avg_pool2d_op);
  HETU_BIND(max_pool2d_gradient_op);
  HETU_BIND(avg_pool2d_gradient_op);
  HETU_BIND(resize_by_op);
  module.def("resize_op", [](const Node& x, const Shape& size, Interpolation mode, const Site& site) {
    return resize_op(x, size_of(size), mode, site);
  });

  HETU_BIND(batch_normalization_op);
  HETU_BIND(batch_normalization_gradient_op);
  HETU_BIND(batch_normalization_gradient_of_data_op);
  HETU_BIND(batch_normalization_gradient_of_scale_op);
  HETU_BIND(batch_normalization_gradient_of_bias_op);
  HETU_BIND(layer_normalization_op);
  HETU_BIND(instance_normalization2d_op);
  HETU_BIND(group_normalization_op);
  HETU_BIND(rms_normalization_op);

  HETU_BIND(softmax_op);
  HETU_BIND(softmaxcrossentropy_op);
  HETU_BIND(binarycrossentropy_op);
  HETU_BIND(binarycrossentropywithlogits_op);
  HETU_BIND(log_softmax_op);
  HETU_BIND(crossentropy_op);
  HETU_BIND(softmaxcrossentropy_sparse_op);
  HETU_BIND(crossentropy_sparse_op);
  HETU_BIND(nll_loss_op);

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
