#include "hetu/ops/onnx.h"

#include <algorithm>

#include "ops/onnx.h"

namespace hetu {
namespace {

std::map<std::string_view, const OnnxOperator*>& family() {
  static std::map<std::string_view, const OnnxOperator*> operators;
  return operators;
}

}  // namespace

OnnxOperator::OnnxOperator(std::string_view name, size_t inputs, size_t data, std::vector<std::string_view> attributes,
                           Lower lower)
    : Operator(name, {.exact = kAllInputs, .no_gradient = {~0U << data}}, lower),
      inputs(inputs),
      attributes(std::move(attributes)) {
  family()[name] = this;
}

Shape known_axes(Value axes, int rank) {
  const Shape given = known_list(axes, "the axes");
  Shape result;
  for (const int64_t axis : given) {
    require_shape(axis >= -rank && axis < rank && std::ranges::count(result, (axis + rank) % rank) == 0,
                  "{} must be distinct axes of a tensor of rank {}", given, rank);
    result.push_back((axis + rank) % rank);
  }
  return result;
}

Value whole_number(Graph& graph, int64_t number) {
  const auto exact = [&](int64_t part) { return fill(graph, {DType::Int64, {}}, static_cast<double>(part)); };
  constexpr int64_t kLargestExact = int64_t{1} << 53;
  if (number >= -kLargestExact && number <= kLargestExact) return exact(number);
  return integer_arithmetic(IntegerFunction::Or, exact(number & ~int64_t{0xffff}), exact(number & 0xffff));
}

Value take(Value x, int axis, Value ids) {
  Shape shape = x.shape();
  shape[axis] = ids.shape()[0];
  const Value rows = transpose(reshape(x, lines_along(x.shape(), axis)), {1, 0, 2});
  return reshape(transpose(gather_rows(rows, ids), {1, 0, 2}), shape);
}

Node onnx_op(std::string_view name, const std::vector<Node>& inputs, const NodeArguments& arguments, const Site& site) {
  const auto found = family().find(message("onnx_{}", name));
  require(found != family().end(), ErrorKind::Value, "onnx_op ({}): there is no operator \"{}\"", site, name);
  const OnnxOperator& op = *found->second;
  require_argument(inputs.size() == op.inputs && arguments.size() == op.attributes.size(), op, site,
                   "it takes {} inputs and {} arguments, not {} and {}", op.inputs, op.attributes.size(), inputs.size(),
                   arguments.size());
  Attributes attributes;
  for (const std::string_view attribute : op.attributes) {
    const auto argument = arguments.find(attribute);
    require_argument(argument != arguments.end(), op, site, "it needs the argument \"{}\"", attribute);
    attributes = std::visit([&](const auto& value) { return attributes.with({attribute, value}); }, argument->second);
  }
  return apply(op, inputs, std::move(attributes), site);
}

}  // namespace hetu
