#include <array>

#include "hetu/ops/slicing.h"
#include "model/version_1.h"

namespace hetu {
namespace {

using Nodes = std::vector<Node>;

class OnnxRecord {
 public:
  explicit OnnxRecord(const RecordArguments& a) : a(a) {}

  Node rebuild() const {
    const std::string name = a.record.op.substr(kOnnxPrefix.size());
    if (name == "constant" || name == "swap_axes" || name == "gather_nd" || name == "shape")
      return make(name, a.inputs, a.arguments());
    if (name == "declared") return make("ensure_shape", a.inputs, a.arguments());
    if (name == "gather") return make("take", a.inputs, a.arguments());
    if (name == "gather_elements") return make("gather", a.inputs, {{"axis", a.integer("axis")}, {"from_end", 1}});
    if (name == "choose") return make(name, {a[0], a[1]}, {{"first", cast(a[2], DType::Bool)}});
    if (name == "reshape")
      return make("array_reshape", {a[0]}, {{"shape", a[1]}, {"rank_0", 1}, {"copies_zeros", !a.flag("allowzero")}});
    if (name == "expand") return make(name, {a[0]}, {{"shape", a[1]}});
    if (name == "squeeze" || name == "unsqueeze") return make(name, {a[0]}, {{"axes", a[1]}});
    if (name == "tile") return make(name, {a[0]}, {{"counts", a[1]}});
    if (name == "slice")
      return make("slice_axes", {a[0]}, {{"starts", a[1]}, {"ends", a[2]}, {"axes", a[3]}, {"steps", a[4]}});
    if (name == "pad") return pad();
    if (name == "integer") return integer();
    return make("cast_like", {widened(name), a[0]});
  }

 private:
  Node make(std::string_view op, Nodes inputs, const Arguments& arguments = {}) const {
    return apply_operator(op, std::move(inputs), arguments, a.site);
  }
  Node cast(const Node& x, DType dtype) const { return make("cast", {x}, {{"dtype", dtype}}); }
  Node one(DType dtype) const { return make("full", {}, {{"shape", Shape{1}}, {"value", 1}, {"dtype", dtype}}); }
  Node reshape(const Node& x, const Arguments::mapped_type& shape) const {
    return make("array_reshape", {x}, {{"shape", shape}});
  }
  Node half_of(const Node& x, int64_t half) const {
    return index_op(reshape(x, Shape{2, -1}), {{Index::Kind::Position, half}}, a.site);
  }

  template <size_t Count>
  std::string chosen(std::string_view attribute, const std::array<const char*, Count>& names) const {
    return names[static_cast<size_t>(a.integer(attribute, 0, Count - 1))];
  }

  /// Those whose result has the dtype of their first input, before that cast.
  Node widened(std::string_view name) const {
    if (name == "log") return make(name, {without_logits(a[0], a.site)});
    if (name == "where") return make(name, {a[2], a[0], make("cast_like", {a[1], a[0]})});
    if (name == "range") return range();
    if (name == "reduce") return reduce();
    if (name == "recurrent") return recurrent();
    const std::string fold = chosen("function", std::array{"sum", "product", "maximum", "minimum", "sum", "replace"});
    if (name == "scatter")
      return make("put", {a[0], make("cast_like", {a[1], a[0]}), a[2]}, {{"fold", fold}, {"wraps", 1}});
    require(name == "scan", ErrorKind::Value, "this Hetu has no such operator");
    return make("cumulate", {a[0]},
                {{"axis", a[1]},
                 {"fold", fold},
                 {"exclusive", a.integer("exclusive")},
                 {"reverse", a.integer("reverse")},
                 {"wraps", 1}});
  }

  Node pad() const {
    const std::string mode = chosen("mode", std::array{"constant", "edge", "reflect", "wrap"});
    return make(
        "pad", {a[0], a[2]},
        {{"before", half_of(a[1], 0)}, {"after", half_of(a[1], 1)}, {"axes", a[3]}, {"mode", mode}, {"lenient", 1}});
  }

  Node range() const {
    const bool is_whole = !is_floating(a[0].type().value_or(TensorType{}).dtype);
    return make("arange", {},
                {{"start", a[0]}, {"end", a[1]}, {"step", a[2]}, {"dtype", is_whole ? DType::Int64 : DType::Float64}});
  }

  Node integer() const {
    const std::string op =
        chosen("function", std::array{"compare", "floor_div", "mod", "trunc_div", "fmod", "add", "sub", "mul", "pow",
                                      "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor", "shift_left",
                                      "shift_right", "position"});
    const Nodes both{cast(a[0], DType::Int64), cast(a[1], DType::Int64)};
    if (op == "compare") return make("sub", {make("greater", both), make("less", both)});
    if (op != "position")
      return make(op, both, op.ends_with("imum") || op.starts_with("bitwise") ? Arguments{} : Arguments{{"wraps", 1}});
    const Node sum = make("add", both, {{"wraps", 1}});
    const Node fits = make(
        "bitwise_and", {make("less", {both[0]}, {{"constant", 0}}), make("greater_equal", {sum}, {{"constant", 0}})});
    return make("where", {fits, sum, both[0]});
  }

  Node reduce() const {
    const std::string op =
        chosen("function", std::array{"reduce_sum", "reduce_mul", "reduce_max", "reduce_min", "reduce_mean"});
    Arguments arguments{
        {"axes", a[1]}, {"keepdims", a.integer("keepdims")}, {"all", !a.flag("noop_with_empty_axes")}, {"rank_0", 1}};
    if (op == "reduce_sum" || op == "reduce_mul") arguments["wraps"] = 1;
    return make(op, {op == "reduce_mean" ? as_in_version_1(a[0], {one(DType::Float64)}, "operand", a.site) : a[0]},
                arguments);
  }

  /// (x, W, R, B, h, c, peepholes, lengths) to the outputs of all steps, followed by the last h and c.
  Node recurrent() const {
    const std::string cell = chosen("cell", std::array{"tanh", "relu", "gru_reset_first", "gru", "lstm"});
    const auto sizes = [&](const Node& x) {
      return make("slice", {make("shape", {x})}, {{"begin", Shape{1}}, {"size", Shape{1}}});
    };
    const Node state = make("concat", {sizes(a[0]), sizes(a[2])});
    const Node projected = make("dot", {make("mul", {a[0], one(DType::Float32)}), make("transpose", {a[1]})});
    Nodes inputs{make("add", {projected, half_of(a[3], 0)}), a[2], half_of(a[3], 1)};
    Arguments arguments{
        {"cell", cell}, {"biased", 1}, {"peepholes", a.integer("peepholes")}, {"ragged", a.integer("ragged")}};
    if (cell == "lstm") arguments["order"] = Shape{0, 2, 3, 1};
    if (cell.starts_with("gru")) arguments["order"] = Shape{1, 0, 2};
    if (a.flag("peepholes")) inputs.push_back(a[6]);
    if (a.flag("ragged")) inputs.push_back(a[7]);
    inputs.push_back(reshape(a[4], state));
    if (cell == "lstm") inputs.push_back(reshape(a[5], state));
    Nodes parts = results_of(make("recurrence", inputs, arguments), a.site);
    if (cell != "lstm") parts.push_back(reshape(a[5], state));
    for (Node& last : std::span(parts).subspan(1)) last = make("unsqueeze", {last}, {{"axes", Shape{0}}});
    return make("concat", parts);
  }

  const RecordArguments& a;
};

}  // namespace

Node from_onnx_record(const RecordArguments& a) { return OnnxRecord(a).rebuild(); }

}  // namespace hetu
