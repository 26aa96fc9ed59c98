#include "primitives/evaluation.h"

#include <cmath>
#include <numeric>

#include "primitives/along_axis.h"
#include "primitives/integer_math.h"

namespace hetu {
namespace {

double of_floats(Elementwise function, double a, double b, double c) {
  using std::abs, std::cos, std::erf, std::exp, std::floor, std::fmod, std::log, std::log1p, std::pow, std::rint;
  using std::sin, std::sqrt, std::tanh;
  const auto constant = [](double number) { return number; };
  const auto choose = [](bool condition, double yes, double no) { return condition ? yes : no; };
  const auto binade = [](double x) { return std::exp2(std::logb(x)); };
  const auto sigmoid = [](double x) { return 1 / (1 + exp(-x)); };
#define HETU_CASE(name, arity, formula, ...) \
  case Elementwise::name: return formula;
  switch (function) {
    HETU_ELEMENTWISE_TABLE(HETU_CASE)
    default: break;
  }
#undef HETU_CASE
  return 0;
}

int64_t of_integers(Elementwise function, int64_t a, int64_t b, int64_t c, int& fault) {
  using namespace integer_math;
#define HETU_CASE(name, faults, formula) \
  case Elementwise::name: return formula;
  switch (function) {
    HETU_INTEGER_TABLE(HETU_CASE)
    default: return 0;
  }
#undef HETU_CASE
}

/// For each element of a tensor of `shape`, its place in a tensor that has these `strides`.
std::vector<size_t> places(const Shape& shape, const Shape& strides, int64_t first = 0) {
  std::vector<size_t> result(static_cast<size_t>(shape.elements()));
  for (size_t i = 0; i < result.size(); ++i) {
    int64_t place = first;
    auto rest = static_cast<int64_t>(i);
    for (int axis = shape.rank(); axis-- > 0; rest /= shape[axis]) place += rest % shape[axis] * strides[axis];
    result[i] = static_cast<size_t>(place);
  }
  return result;
}

/// Those of a slice or an embedding, within the larger tensor.
std::vector<size_t> places_of_box(const Attributes& attributes, const Shape& smaller, const Shape& larger) {
  Shape strides = dense_strides(larger);
  const int64_t first = std::inner_product(strides.begin(), strides.end(), attributes.list("begin").begin(), int64_t{});
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= attributes.list("step")[axis];
  return places(smaller, strides, first);
}

/// Those of a broadcast or a reduction, within the smaller tensor.
std::vector<size_t> repeated_places(const Shape& smaller, const Shape& larger) {
  Shape strides = dense_strides(smaller);
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] = smaller[axis] == 1 ? 0 : strides[axis];
  return places(larger, strides);
}

template <class Element>
Numbers each_element(Value output, const Element& element) {
  Numbers result(static_cast<size_t>(output.shape().elements()));
  for (size_t i = 0; i < result.size(); ++i) result[i] = element(i);
  return result;
}

Numbers picked(Value output, const Numbers& input, const std::vector<size_t>& sources) {
  return each_element(output, [&](size_t i) { return input[sources[i]]; });
}

template <class Combine>
Numbers scattered(Value output, KnownNumber start, const Numbers& input, const std::vector<size_t>& targets,
                  const Combine& combine) {
  Numbers result(static_cast<size_t>(output.shape().elements()), start);
  for (size_t i = 0; i < targets.size(); ++i) result[targets[i]] = combine(result[targets[i]], input[i]);
  return result;
}

}  // namespace

Numbers evaluate_elementwise(Value output, KnownInputs inputs) {
  const Elementwise function = function_of(*output.producer->primitive);
  return each_element(output, [&](size_t i) -> KnownNumber {
    const auto operand = [&](size_t k) { return (*inputs[std::min(k, inputs.size() - 1)])[i]; };
    if (std::isnan(operand(0)) || std::isnan(operand(1)) || std::isnan(operand(2))) return NAN;
    const auto number = [&](size_t k) { return static_cast<double>(operand(k)); };
    if (is_floating(output.dtype())) return of_floats(function, number(0), number(1), number(2));
    const auto integer = [&](size_t k) { return static_cast<int64_t>(operand(k)); };
    int fault = 0;
    const int64_t result = of_integers(function, integer(0), integer(1), integer(2), fault);
    if (fault != 0 && output.producer->attributes.has("checked")) throw explain_integer_fault({}, fault);
    return result;
  });
}

Numbers evaluate_transpose(Value output, KnownInputs inputs) {
  Shape strides;
  for (const int64_t axis : output.producer->attributes.list("permutation"))
    strides.push_back(dense_strides(output.operand(0).shape())[axis]);
  return picked(output, *inputs[0], places(output.shape(), strides));
}

Numbers evaluate_broadcast(Value output, KnownInputs inputs) {
  return picked(output, *inputs[0], repeated_places(output.operand(0).shape(), output.shape()));
}

Numbers evaluate_slice(Value output, KnownInputs inputs) {
  return picked(output, *inputs[0],
                places_of_box(output.producer->attributes, output.shape(), output.operand(0).shape()));
}

Numbers evaluate_embed(Value output, KnownInputs inputs) {
  const Attributes& attributes = output.producer->attributes;
  return scattered(output, attributes.number("fill"), *inputs[0],
                   places_of_box(attributes, output.operand(0).shape(), output.shape()),
                   [](KnownNumber /*old*/, KnownNumber number) { return number; });
}

Numbers evaluate_concat(Value output, KnownInputs inputs) {
  const int64_t outer =
      output.shape().slice(0, static_cast<int>(output.producer->attributes.integer("axis"))).elements();
  Numbers result;
  for (int64_t line = 0; line < outer; ++line) {
    for (const Numbers* part : inputs) {
      const int64_t length = std::ssize(*part) / outer;
      result.insert(result.end(), part->begin() + line * length, part->begin() + (line + 1) * length);
    }
  }
  return result;
}

Numbers evaluate_sum(Value output, KnownInputs inputs) {
  return scattered(output, 0, *inputs[0], repeated_places(output.shape(), output.operand(0).shape()), std::plus());
}

Numbers evaluate_max(Value output, KnownInputs inputs) {
  return scattered(output, -HUGE_VALL, *inputs[0], repeated_places(output.shape(), output.operand(0).shape()),
                   [](KnownNumber a, KnownNumber b) { return a < b || std::isnan(b) ? b : a; });
}

Numbers evaluate_iota(Value output, KnownInputs /*inputs*/) {
  return each_element(output, [](size_t i) { return static_cast<KnownNumber>(i); });
}

Numbers evaluate_check_indices(Value output, KnownInputs inputs) {
  const Attributes& attributes = output.producer->attributes;
  return each_element(output, [&](size_t i) -> KnownNumber {
    const KnownNumber index = std::trunc((*inputs[0])[i]);
    if (attributes.flag("ignores") && index == attributes.integer("ignored")) return -1;
    if (index < 0 || index >= attributes.integer("rows"))
      throw kCheckIndices.explain_fault(attributes,
                                        static_cast<int64_t>(std::clamp<KnownNumber>(index, INT64_MIN, INT64_MAX)));
    return index;
  });
}

Numbers evaluate_gather_rows(Value output, KnownInputs inputs) {
  const auto width = static_cast<size_t>(output.operand(0).shape().slice(1).elements());
  return each_element(output, [&](size_t i) -> KnownNumber {
    const KnownNumber row = (*inputs[1])[i / width];
    if (std::isnan(row)) return row;
    return row < 0 ? 0 : inputs[0]->at(static_cast<size_t>(row) * width + i % width);
  });
}

}  // namespace hetu
