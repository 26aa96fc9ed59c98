// Einstein summation, as one operator for one or two operands. Each axis has a label, and -1 stands for an ellipsis.
#include <algorithm>
#include <cctype>

#include "hetu/ops/product.h"
#include "ops/operands.h"
#include "primitives/section.h"

namespace hetu {
namespace {

constexpr int64_t kEllipsis = -1;

bool contains(const Shape& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

template <class Holds>
Shape those(const Shape& labels, const Holds& holds) {
  Shape result;
  for (const int64_t label : labels) {
    if (holds(label)) result.push_back(label);
  }
  return result;
}

/// With labels of its own for the `spare` axes of an ellipsis, the same from the last one back.
Shape spelled_out(const Shape& labels, int spare) {
  Shape result;
  for (const int64_t label : labels) {
    if (label != kEllipsis) result.push_back(label);
    for (int back = spare; label == kEllipsis && back > 0; --back) result.push_back(kEllipsis - back);
  }
  return result;
}

/// An operand, whose axes have distinct labels.
struct Term {
  Term(Value operand, const Shape& given)
      : x(operand), spare(x.rank() - given.rank() + (contains(given, kEllipsis) ? 1 : 0)) {
    labels = spelled_out(given, spare);
    require_shape(spare >= 0 && labels.rank() == x.rank(), "{} does not have the axes that the equation gives it", x);
    for (int later = x.rank() - 1; later > 0; --later) {
      if (place_of(labels[later]) == later) continue;
      take_diagonal(place_of(labels[later]), later);
      later = x.rank();
    }
  }

  int place_of(int64_t label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  Size size_of(int64_t label) const { return contains(labels, label) ? x.size(place_of(label)) : Size(1); }

  void take_diagonal(int first, int second) {
    require_shape(may_equal(x.size(first), x.size(second)), "the axes {} and {} of {} have one letter, but two sizes",
                  first, second, x);
    const Shape rest = those(axes_in_order(x.rank()), [&](int64_t axis) { return axis != first && axis != second; });
    const Size side = x.size(first).known() ? x.size(first) : x.size(second);
    const Value square = transpose(x, rest.followed_by({first, second}));
    x = slice_axis(reshape(square, square.shape().slice(0, rest.rank()).followed_by({side * side})), rest.rank(), 0,
                   side, side + 1);
    Shape kept;
    for (const int64_t axis : rest.followed_by({first})) kept.push_back(labels[axis]);
    labels = kept;
  }

  /// Sums over the axes that are not `wanted`, and orders the others.
  Value arranged(const Shape& wanted) const {
    Shape order;
    Shape sizes;
    for (const int64_t label : wanted) {
      order.push_back(place_of(label));
      sizes.push_back(size_of(label));
    }
    for (const int64_t label : labels) {
      if (!contains(wanted, label)) order.push_back(place_of(label));
    }
    return reshape(sum_to(transpose(x, order), sizes.followed_by(Shape::filled(x.rank() - sizes.rank(), 1))), sizes);
  }

  Value x;
  int spare;
  Shape labels;
};

/// One batch of matrix products.
Term contract(const Term& a, const Term& b, const Shape& needed) {
  const Shape batch =
      those(a.labels, [&](int64_t label) { return contains(b.labels, label) && contains(needed, label); });
  const Shape inner =
      those(a.labels, [&](int64_t label) { return contains(b.labels, label) && !contains(needed, label); });
  const Shape rows =
      those(a.labels, [&](int64_t label) { return !contains(b.labels, label) && contains(needed, label); });
  const Shape columns =
      those(b.labels, [&](int64_t label) { return !contains(a.labels, label) && contains(needed, label); });
  const auto sizes = [&](const Shape& labels) {
    Shape shape;
    for (const int64_t label : labels) shape.push_back(broadcast_shapes({a.size_of(label)}, {b.size_of(label)})[0]);
    return shape;
  };
  const auto matrices = [&](const Term& term, const Shape& first, const Shape& second) {
    const Shape all = batch.followed_by(first).followed_by(second);
    const Shape sides{sizes(first).count(), sizes(second).count()};
    return reshape(broadcast(cast(term.arranged(all), arithmetic_dtype(term.x.dtype())), sizes(all)),
                   sizes(batch).followed_by(sides));
  };
  const Value left = matrices(a, rows, inner);
  const Value right = matrices(b, inner, columns);
  const Shape labels = batch.followed_by(rows).followed_by(columns);
  Term product = a;
  product.x = reshape(inner.empty() ? left * right : matmul(left, right), sizes(labels));
  product.labels = labels;
  return product;
}

Value lower_einsum(Lowering& op) {
  const Term a(op[0], op.list("first"));
  const std::optional<Term> b = op.inputs().size() > 1 ? std::optional(Term(op[1], op.list("second"))) : std::nullopt;
  const Shape result = spelled_out(op.list("result"), std::max(a.spare, b ? b->spare : 0));
  return (b ? contract(a, *b, result) : a).arranged(result);
}

void check_einsum(const Attributes& attributes, size_t operands) {
  require_operands(operands, attributes.has("second") ? 2 : 1);
  const Shape& first = attributes.list("first");
  const Shape second = operands > 1 ? attributes.list("second") : Shape{};
  const Shape& result = attributes.list("result");
  require_value(std::ranges::count(first, kEllipsis) <= 1 && std::ranges::count(second, kEllipsis) <= 1,
                "an operand has two ellipses");
  for (const int64_t label : result) {
    require_value(std::ranges::count(result, label) == 1 &&
                      (label == kEllipsis || contains(first, label) || contains(second, label)),
                  "each letter of the result must stand there once, and in an operand");
  }
}

const Operator kEinsumOp{"einsum(a, b?; first: ints >= -1, second: ints >= -1 = none, result: ints >= -1)",
                         {.integers = true, .precision = PrecisionClass::Half, .check = check_einsum},
                         lower_einsum};

Shape labels_of(std::string_view term, const Site& site) {
  Shape labels;
  while (!term.empty()) {
    const bool is_ellipsis = term.starts_with("...");
    require_argument(is_ellipsis || std::isalpha(static_cast<unsigned char>(term.front())) != 0, kEinsumOp, site,
                     R"(an equation has only letters, commas, "..." and one "->")");
    labels.push_back(is_ellipsis ? kEllipsis : term.front());
    term.remove_prefix(is_ellipsis ? 3 : 1);
  }
  return labels;
}

}  // namespace

Node einsum_op(std::string equation, const std::vector<Node>& operands, const Site& site) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string given = equation.substr(0, arrow);
  std::vector<Shape> terms;
  for (size_t begin = 0, end = 0; begin <= given.size(); begin = end + 1) {
    end = std::min(given.find(',', begin), given.size());
    terms.push_back(labels_of(std::string_view(given).substr(begin, end - begin), site));
  }
  require_argument(terms.size() == operands.size(), kEinsumOp, site, "the equation \"{}\" has {} operands, but got {}",
                   equation, terms.size(), operands.size());
  Shape result =
      arrow == std::string::npos ? Shape{kEllipsis} : labels_of(std::string_view(equation).substr(arrow + 2), site);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(given, letter) == 1) result.push_back(letter);
  }
  if (terms.size() == 1) return apply(kEinsumOp, operands, {{"first", terms[0]}, {"result", result}}, site);
  Node product = operands[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    const auto is_needed = [&](int64_t label) {
      return contains(result, label) || std::ranges::any_of(std::span(terms).subspan(next + 1),
                                                            [&](const Shape& term) { return contains(term, label); });
    };
    Shape kept;
    for (const Shape& term : {terms[next - 1], terms[next]}) {
      for (const int64_t label : term) {
        if (is_needed(label) && !contains(kept, label)) kept.push_back(label);
      }
    }
    if (next + 1 == terms.size()) kept = result;
    product = apply(kEinsumOp, {product, operands[next]},
                    {{"first", terms[next - 1]}, {"second", terms[next]}, {"result", kept}}, site);
    terms[next] = kept;
  }
  return product;
}

}  // namespace hetu
