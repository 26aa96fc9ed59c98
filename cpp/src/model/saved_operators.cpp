// The names in this table are part of the format of model files. A row must go on reading what any release wrote: if an
// operator gains an attribute, its row asks `has` and supplies the old behaviour.
#include "model/saved_operators.h"

#include <algorithm>
#include <tuple>

#include "hetu/ops/attention.h"
#include "hetu/ops/control.h"
#include "hetu/ops/creation.h"
#include "hetu/ops/dispatch.h"
#include "hetu/ops/dropout.h"
#include "hetu/ops/elementwise.h"
#include "hetu/ops/embedding.h"
#include "hetu/ops/experts.h"
#include "hetu/ops/gradients.h"
#include "hetu/ops/image.h"
#include "hetu/ops/indexing.h"
#include "hetu/ops/loss.h"
#include "hetu/ops/normalization.h"
#include "hetu/ops/onnx.h"
#include "hetu/ops/product.h"
#include "hetu/ops/recurrence.h"
#include "hetu/ops/reduction.h"
#include "hetu/ops/shape.h"
#include "hetu/ops/slicing.h"
#include "ops/operands.h"

namespace hetu {
namespace {

using Arguments = const RecordArguments&;
using Names = std::vector<std::string_view>;
using Table = std::map<std::string, Rebuild, std::less<>>;

constexpr std::string_view kOnnxPrefix = "onnx_";

template <class T>
const T& attribute_of(const GraphRecord& record, std::string_view name, std::string_view kind) {
  const auto found = record.attributes.find(name);
  const T* value = found == record.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  if (value == nullptr) fail(ErrorKind::Value, "it needs the attribute \"{}\", as {}", name, kind);
  return *value;
}

Size2d size_of(Arguments a, std::string_view name) { return {a.list(name, 2)[0], a.list(name, 2)[1]}; }

/// Hands out a record's inputs, and the attributes `names`, in the order of a constructor's parameters.
struct Parameters {
  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, Node>) return a[inputs++];
    else if constexpr (std::is_same_v<T, Site>) return a.site;
    else if constexpr (std::is_same_v<T, ConvOptions>)
      return {size_of(a, "padding"), size_of(a, "stride"), size_of(a, "dilation"), a.integer("groups")};
    else if constexpr (std::is_same_v<T, PoolOptions>)
      return {size_of(a, "kernel"), size_of(a, "padding"), size_of(a, "stride")};
    else if constexpr (std::is_same_v<T, KeepDims>)
      return std::vector<bool>(a.list("keep").begin(), a.list("keep").end());
    else if constexpr (std::is_same_v<T, DType>) return a.choice("dtype", DType::Bool);
    else if constexpr (std::is_same_v<T, PadMode>) return a.choice("mode", PadMode::Symmetric);
    else if constexpr (std::is_same_v<T, Size2d>) return size_of(a, names[attributes++]);
    else if constexpr (std::is_same_v<T, Shape>) return a.list(names[attributes++]);
    else if constexpr (std::is_same_v<T, double>) return a.number(names[attributes++]);
    else if constexpr (std::is_same_v<T, bool>) return a.flag(names[attributes++]);
    else return static_cast<T>(a.integer(names[attributes++]));
  }

  Arguments a;
  const Names& names;
  size_t inputs = 0;
  size_t attributes = 0;
};

template <class... Types>
Rebuild calls(Node (*constructor)(Types...), const Names& names = {}) {
  return [constructor, names](Arguments a) {
    Parameters parameters{a, names};
    // Braces evaluate from left to right.
    return std::apply(constructor, std::tuple{parameters.next<std::remove_cvref_t<Types>>()...});
  };
}

const Operator& operator_of(Arguments a) { return *find_operator(a.record.op); }

/// For constructors that take `Count` nodes and nothing else.
template <int64_t Count>
Node plain(Arguments a) {
  return apply(operator_of(a), a.run(0, Count), {}, a.site);
}

Node binary(Arguments a) {
  if (!a.has("constant")) return plain<2>(a);
  return a.flag("constant_first") ? apply_binary(operator_of(a), a.number("constant"), a[0], a.site)
                                  : apply_binary(operator_of(a), a[0], a.number("constant"), a.site);
}

Node clamp(Arguments a) {
  size_t next = 1;
  const auto bound = [&](std::string_view name) {
    return a.flag(message("{}_is_node", name)) ? Operand(a[next++]) : Operand(a.number(name));
  };
  const Operand low = bound("low");
  const Operand high = bound("high");
  return clamp_op(a[0], low, high, a.site);
}

Node arange(Arguments a) {
  const int64_t count = a.integer("count", 0, int64_t{1} << 53);
  return apply(operator_of(a), {}, {{"start", a.number("start")}, {"step", a.number("step")}, {"count", count}},
               a.site);
}

Node index(Arguments a) {
  const Shape& kinds = a.list("kinds");
  std::vector<Index> indices;
  for (int i = 0; i < kinds.rank(); ++i) {
    require(kinds[i] >= 0 && kinds[i] <= static_cast<int64_t>(Index::Kind::Ellipsis), ErrorKind::Value,
            "{} is no kind of index", kinds[i]);
    const auto entry = [&](std::string_view name) { return a.list(name, kinds.rank())[i]; };
    indices.push_back({static_cast<Index::Kind>(kinds[i]), entry("starts"), entry("stops"), entry("steps")});
  }
  return index_op(a[0], indices, a.site);
}

Node split_gradient(Arguments a) {
  const Shape& axes = a.list("axes");
  const Shape& indices = a.list("indices");
  const Shape& splits = a.list("splits");
  const Node forward = a.optional(1).defined() ? split_op(a[1], axes, indices, splits, a.site) : Node();
  return split_gradient_op(a[0], axes, indices, splits, forward, a.site);
}

Node resize(Arguments a) {
  const auto mode = a.choice("mode", Interpolation::BilinearCorners);
  return a.list("size").empty() ? resize_by_op(a[0], a.number("vertical"), a.number("horizontal"), mode, a.site)
                                : resize_op(a[0], size_of(a, "size"), mode, a.site);
}

Node batch_norm(Arguments a) {
  const double momentum = a.number("momentum");
  if (a.inputs.size() == 3) return batch_normalization_op(a[0], a[1], a[2], momentum, a.number("eps"), a.site);
  return tracked_batch_norm(a[0], a[1], a[2], a[3], a[4], momentum, a.number("eps"), a.flag("biased"), a.site);
}

Node recurrence(Arguments a) {
  const std::vector<Node> initial = a.run(2, std::ssize(a.inputs) - 2);
  return recurrence_op(a[0], a[1], a.choice("cell", Cell::Lstm), initial, a.flag("reverse"), a.site).front();
}

Node from_onnx(Arguments a) {
  for (const auto& [name, value] : a.record.attributes) {
    if (name == "values" || name == "shape") a.list(name);
    else a.integer(name);
  }
  return onnx_op(a.record.op.substr(kOnnxPrefix.size()), a.inputs, a.record.attributes, a.site);
}

Node batch_norm_gradient_of(Arguments a) {
  constexpr std::array kConstructors{batch_normalization_gradient_of_data_op, batch_normalization_gradient_of_scale_op,
                                     batch_normalization_gradient_of_bias_op};
  return kConstructors[static_cast<size_t>(a.integer("output", 1, 3) - 1)](a[0], a[1], a.site);
}

Node lookup(Arguments a) {
  return embedding_lookup_op(a[0], a[1], a.flag("padded") ? std::optional(a.integer("padding")) : std::nullopt, a.site);
}

template <bool Ragged>
Node bag(Arguments a) {
  const BagOptions options{a.flag("mean") ? BagMode::Mean : BagMode::Sum, a.optional(Ragged ? 3 : 2),
                           a.flag("padded") ? std::optional(a.integer("padding")) : std::nullopt,
                           a.flag("last_offset")};
  return embedding_bag_op(a[0], a[1], Ragged ? a[2] : Node(), options, a.site);
}

template <bool Reverse>
Node layout_transform(Arguments a) {
  const int64_t choices = a.integer("choices", 1, std::ssize(a.inputs));
  const auto list = [&](int64_t number) { return a.run(1 + number * choices, choices); };
  const int64_t capacity = a.integer("capacity");
  const int64_t experts = a.integer("experts");
  return Reverse ? reverse_layout_transform_op(a[0], list(0), list(1), list(2), capacity, experts, a.site)
                 : layout_transform_op(a[0], list(0), list(1), capacity, experts, a.site);
}

Node attention(Arguments a) {
  return attention_op(a[0], a[1], a[2], a.optional(3), a.flag("causal"),
                      a.flag("scaled") ? std::optional(a.number("scale")) : std::nullopt, a.number("keep_prob"),
                      a.site);
}

Node rotary(Arguments a) {
  const bool placed = a.flag("placed");
  const Node offset = a.optional(placed ? 2 : 1);
  return rotary_op(a[0], placed ? a[1] : Node(), offset.defined() ? Operand(offset) : Operand(a.number("offset")),
                   a.number("base"), a.flag("interleaved"), a.site);
}

Node all_gradients(Arguments a) {
  const int64_t targets = a.integer("targets", 1, std::ssize(a.inputs));
  const int64_t stops = a.integer("stops", 0, targets - 1);
  const int64_t outputs = (std::ssize(a.inputs) - targets) / 2;
  return gradients_up_to(a.run(0, outputs), a.run(2 * outputs, targets - stops), a.run(outputs, outputs),
                         a.run(2 * outputs + targets - stops, stops), a.site)
      .front()
      .inputs()
      .front();
}

void add_all(Table& table, const Rebuild& rebuild, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) table[std::string(name)] = rebuild;
}

void add_elementwise(Table& table) {
  add_all(table, plain<1>,
          {"opposite", "sqrt",     "rsqrt",     "sigmoid",       "tanh",          "relu",      "abs",        "exp",
           "sin",      "cos",      "erf",       "floor",         "round",         "square",    "reciprocal", "sign",
           "silu",     "oneslike", "zeroslike", "stop_gradient", "data_transfer", "fast_gelu", "bitwise_not"});
  add_all(table, plain<2>, {"relu_gradient", "fast_gelu_gradient"});
  add_all(table, binary,
          {"add", "sub", "mul", "div", "pow", "floor_div", "mod", "maximum", "minimum", "equal", "not_equal", "greater",
           "greater_equal", "less", "less_equal", "bitwise_and", "bitwise_or", "bitwise_xor"});
  table["sum"] = [](Arguments a) { return sum_op(a.inputs, a.site); };
  table["where"] = plain<3>;
  table["clamp"] = clamp;
  table["cast"] = calls(cast_op);
  table["log"] = calls(log_op, {"eps"});
  table["gelu"] = calls(gelu_op, {"approximate"});
  table["gelu_gradient"] = calls(gelu_gradient_op, {"approximate"});
  table["leaky_relu"] = calls(leaky_relu_op, {"alpha"});
  table["leaky_relu_gradient"] = calls(leaky_relu_gradient_op, {"alpha"});
  table["masked_fill"] = calls(masked_fill_op, {"value"});
  table["where_const"] = calls(where_const_op, {"value"});
  table["dropout"] = calls(dropout_op, {"keep_prob"});
  table["dropout2d"] = calls(dropout2d_op, {"keep_prob"});
  table["dropout_gradient"] = calls(dropout_gradient_op, {"keep_prob"});
  table["full"] = calls(full_op, {"shape", "value"});
  table["full_like"] = calls(full_like_op, {"value"});
  table["arange"] = arange;
  table["uniform_sample"] = calls(uniform_sample_op, {"shape", "low", "high"});
  table["normal_sample"] = calls(normal_sample_op, {"shape", "mean", "stddev"});
  table["assign"] = calls(assign_op);
  table["fill"] = calls(fill_op, {"value"});
}

void add_shapes(Table& table) {
  add_all(table, plain<2>, {"array_reshape_gradient", "broadcastto", "conv2d_broadcastto", "reshape_to", "topk_val"});
  table["array_reshape"] = calls(array_reshape_op, {"shape"});
  table["flatten"] = calls(flatten_op, {"start", "end"});
  table["unflatten"] = calls(unflatten_op, {"axis", "sizes"});
  table["transpose"] = calls(transpose_op, {"permutation"});
  table["broadcast_shape"] = calls(broadcast_shape_op, {"shape", "add_axes"});
  table["tensor_size"] = [](Arguments a) {
    return tensor_size_op(a[0], a.flag("all") ? std::nullopt : std::optional(a.list("axes")), a.site);
  };
  table["concat"] = [](Arguments a) { return concatenate_op(a.inputs, a.integer("axis"), a.site); };
  table["concat_gradient"] = calls(concat_gradient_op, {"axis", "index"});
  table["slice"] = calls(slice_op, {"begin", "size"});
  table["slice_gradient"] = calls(slice_gradient_op, {"begin", "shape"});
  table["split"] = calls(split_op, {"axes", "indices", "splits"});
  table["split_gradient"] = split_gradient;
  table["pad"] = calls(pad_op, {"before", "after", "constant"});
  table["pad_gradient"] = calls(pad_gradient_op, {"before", "after"});
  table["index"] = index;
  table["gather"] = calls(gather_op, {"axis"});
  table["scatter_add"] = calls(scatter_add_op, {"axis"});
  table["tile"] = calls(tile_op, {"counts"});
  table["dispatch"] = calls(dispatch, {"parts", "duplicate"});
  table["roll"] = calls(roll_op, {"shifts", "axes"});
  table["tril_lookup"] = calls(tril_lookup_op, {"offset"});
  table["argsort"] = calls(argsort_op, {"axis", "descending"});
  table["topk_idx"] = calls(topk_idx_op, {"k"});
  table["layout_transform"] = layout_transform<false>;
  table["reverse_layout_transform"] = layout_transform<true>;
  table["embedding_lookup"] = lookup;
  table["embedding_lookup_gradient"] = calls(embedding_lookup_gradient_op, {"shape"});
  table["embedding_bag"] = bag<false>;
  table["ragged_embedding_bag"] = bag<true>;
  table["hash_ids"] = calls(hash_ids_op, {"buckets", "seed"});
  table["one_hot"] = calls(one_hot_op, {"classes"});
}

void add_sums(Table& table) {
  add_all(table, plain<1>, {"softmax", "log_softmax", "conv2d_reducesum"});
  add_all(table, plain<2>,
          {"dot", "matrix_dot", "softmaxcrossentropy", "crossentropy", "binarycrossentropy",
           "binarycrossentropywithlogits"});
  table["matmul"] = calls(matmul_op, {"trans_a", "trans_b"});
  table["batch_matmul"] = calls(batch_matmul_op, {"trans_a", "trans_b"});
  table["linear"] = calls(linear_op, {"trans_a", "trans_b"});
  table["addmm"] = calls(addmm_op, {"alpha", "beta"});
  table["baddbmm"] = calls(baddbmm_op, {"alpha", "beta"});
  table["tensordot"] = [](Arguments a) { return tensordot_op(a[0], a[1], a.list("axes_a"), a.list("axes_b"), a.site); };
  table["csrmv"] = calls(csrmv_op, {"trans_a"});
  table["csrmm"] = calls(csrmm_op, {"trans_a", "trans_b"});
  table["reduce_sum"] = calls(reduce_sum_op, {"axes"});
  table["reduce_mean"] = calls(reduce_mean_op, {"axes"});
  table["reduce_max"] = calls(reduce_max_op, {"axes"});
  table["reduce_min"] = calls(reduce_min_op, {"axes"});
  table["reduce_mul"] = calls(reduce_mul_op, {"axes"});
  table["norm"] = calls(norm_op, {"axes", "p"});
  table["argmax"] = [](Arguments a) { return argmax_op(a[0], a.list("axes", 1)[0], a.site); };
  table["argmin"] = [](Arguments a) { return argmin_op(a[0], a.list("axes", 1)[0], a.site); };
  table["cumsum_with_bias"] = calls(cumsum_with_bias_op, {"bias", "axis"});
  table["softmaxcrossentropy_sparse"] = calls(softmaxcrossentropy_sparse_op, {"ignored"});
  table["crossentropy_sparse"] = calls(crossentropy_sparse_op, {"ignored"});
  table["nll_loss"] = calls(nll_loss_op, {"classes"});
  table["attention"] = attention;
  table["recurrence"] = recurrence;
  table["rotary"] = rotary;
  table["gradients"] = all_gradients;
}

void add_images(Table& table) {
  table["conv2d"] = calls(conv2d_op);
  table["conv2d_add_bias"] = calls(conv2d_add_bias_op);
  table["conv2d_transpose"] = calls(conv2d_transpose_op, {"output_padding"});
  table["conv2d_gradient_of_data"] = calls(conv2d_gradient_of_data_op);
  table["conv2d_gradient_of_filter"] = calls(conv2d_gradient_of_filter_op);
  table["max_pool2d"] = calls(max_pool2d_op);
  table["avg_pool2d"] = calls(avg_pool2d_op);
  table["max_pool2d_gradient"] = calls(max_pool2d_gradient_op);
  table["avg_pool2d_gradient"] = calls(avg_pool2d_gradient_op);
  add_all(table, resize, {"resize_nearest", "resize_bilinear"});
  table["batch_normalization"] = batch_norm;
  table["batch_normalization_gradient"] = calls(batch_normalization_gradient_op, {"eps"});
  table["batch_normalization_gradient_of"] = batch_norm_gradient_of;
  table["layer_normalization"] = calls(layer_normalization_op, {"eps"});
  table["instance_normalization2d"] = calls(instance_normalization2d_op, {"eps"});
  table["group_normalization"] = calls(group_normalization_op, {"groups", "eps"});
  table["rms_normalization"] = calls(rms_normalization_op, {"eps"});
}

}  // namespace

const Node& RecordArguments::operator[](size_t input) const {
  require(input < inputs.size(), ErrorKind::Value, "it has {} inputs, which are too few", inputs.size());
  return inputs[input];
}

std::vector<Node> RecordArguments::run(int64_t first, int64_t count) const {
  std::vector<Node> nodes;
  nodes.reserve(static_cast<size_t>(std::max<int64_t>(count, 0)));
  for (int64_t i = 0; i < count; ++i) nodes.push_back((*this)[static_cast<size_t>(first + i)]);
  return nodes;
}

int64_t RecordArguments::integer(std::string_view name, int64_t least, int64_t most) const {
  const int64_t value = attribute_of<int64_t>(record, name, "an integer");
  require(value >= least && value <= most, ErrorKind::Value, "\"{}\" is {}, but must be from {} to {}", name, value,
          least, most);
  return value;
}

double RecordArguments::number(std::string_view name) const { return attribute_of<double>(record, name, "a float"); }

const Shape& RecordArguments::list(std::string_view name, std::optional<int> length) const {
  const auto& value = attribute_of<Shape>(record, name, "a list");
  require(!length || value.rank() == *length, ErrorKind::Value, "\"{}\" is {}, but must have {} entries", name, value,
          length.value_or(0));
  return value;
}

const Rebuild* find_saved_operator(std::string_view name) {
  static const Table table = [] {
    Table rows;
    for (const auto add : {add_elementwise, add_shapes, add_sums, add_images}) add(rows);
    for (const std::string& op : operator_names()) {
      if (op.starts_with(kOnnxPrefix)) rows[op] = from_onnx;
    }
    return rows;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

size_t output_count(const Node& node) {
  const Attributes& attributes = node.data().attributes;
  if (node.operator_name() == "recurrence") return static_cast<Cell>(attributes.integer("cell")) == Cell::Lstm ? 3 : 2;
  if (node.operator_name() != "gradients") return 1;
  return static_cast<size_t>(1 + attributes.integer("targets") - attributes.integer("stops"));
}

std::vector<Node> given_inputs(const Node& node) {
  std::vector<Node> inputs = node.inputs();
  std::erase_if(inputs, [](const Node& input) { return input.operator_name() == "bag_padding"; });
  return inputs;
}

}  // namespace hetu
