#include "ops/known_values.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/convert.h"
#include "graph/control_primitives.h"
#include "primitives/along_axis.h"
#include "primitives/integer.h"

namespace hetu {
namespace {

static_assert(std::numeric_limits<KnownNumber>::digits >= 63);

constexpr int64_t kMostElements = 1 << 16;

using Numbers = std::vector<KnownNumber>;

KnownNumber held_by(DType dtype, KnownNumber number) {
  if (dtype != DType::Int64) return rounded_to(dtype, static_cast<double>(number));
  return number > INT64_MIN ? std::min<KnownNumber>(std::trunc(number), INT64_MAX) : INT64_MIN;
}

double evaluate(Elementwise function, double a, double b, double c) {
  using std::abs, std::cos, std::erf, std::exp, std::floor, std::fmod, std::log, std::log1p, std::pow, std::rint;
  using std::sin, std::sqrt, std::tanh;
  const auto constant = [](double number) { return number; };
  const auto choose = [](bool condition, double yes, double no) { return condition ? yes : no; };
  const auto sigmoid = [](double x) { return 1 / (1 + exp(-x)); };
#define HETU_CASE(name, arity, formula, ...) \
  case Elementwise::name: return formula;
  switch (function) {
    HETU_ELEMENTWISE_TABLE(HETU_CASE)
    case Elementwise::Count: break;
  }
#undef HETU_CASE
  return 0;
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

/// Where a view finds each of its elements in its input.
std::vector<size_t> places_of_view(Value view) {
  const Shape& source = view.operand(0).shape();
  if (view.made_by(kSlice)) return places_of_box(view.producer->attributes, view.shape(), source);
  if (view.made_by(kBroadcast)) return repeated_places(source, view.shape());
  Shape strides;
  for (const int64_t axis : view.producer->attributes.list("permutation"))
    strides.push_back(dense_strides(source)[axis]);
  return places(view.shape(), strides);
}

class Evaluator {
 public:
  explicit Evaluator(std::string_view what) : what_(what) {}

  Numbers run(Value x) {
    // An instruction's index is larger than those of its inputs.
    for (Values pending{x}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (!known_.try_emplace(value.producer->index, Entry{value}).second || value.shape().elements() == 0) continue;
      require(value.shape().elements() <= kMostElements && value.output == 0 && !value.made_by(kFeed) &&
                  !value.made_by(kState),
              ErrorKind::Value, "{} must follow from shapes and small constants, but depend on {} of {}", what_, value,
              *value.producer->origin.node);
      const Values& inputs = value.producer->inputs;
      pending.insert(pending.end(), inputs.begin(), value.made_by(kSwitch) ? inputs.begin() + 1 : inputs.end());
    }
    for (auto& [index, entry] : known_) {
      if (entry.value.shape().elements() > 0) entry.numbers = compute(entry.value);
      for (KnownNumber& number : entry.numbers) number = held_by(entry.value.dtype(), number);
    }
    return std::move(known_[x.producer->index].numbers);
  }

 private:
  struct Entry {
    Value value;
    Numbers numbers;
  };

  const Numbers& operand(Value x, size_t index) const {
    return known_.at(x.operand(std::min(index, x.producer->inputs.size() - 1)).producer->index).numbers;
  }

  Numbers compute(Value x) const {
    const Attributes& attributes = x.producer->attributes;
    Numbers result(static_cast<size_t>(x.shape().elements()));
    const auto each = [&](const auto& element) {
      for (size_t i = 0; i < result.size(); ++i) result[i] = element(i);
      return result;
    };
    const auto number = [&](size_t input, size_t i) { return static_cast<double>(operand(x, input)[i]); };
    const auto integer = [&](size_t input, size_t i) { return static_cast<int64_t>(operand(x, input)[i]); };

    if (x.made_by(kFill)) return each([&](size_t) { return attributes.number("value"); });
    if (x.made_by(kIota)) return each([](size_t i) { return static_cast<KnownNumber>(i); });
    if (x.made_by(kSlice) || x.made_by(kBroadcast) || x.made_by(kTranspose)) {
      const std::vector<size_t> sources = places_of_view(x);
      return each([&](size_t i) { return operand(x, 0)[sources[i]]; });
    }
    for (const Primitive* unchanged : {&kCopy, &kReshape, &kIdentity, &kStopGradient, &kSwitch}) {
      if (x.made_by(*unchanged)) return operand(x, 0);
    }
    if (x.producer->primitive->kind == PrimitiveKind::Elementwise) {
      const Elementwise function = function_of(*x.producer->primitive);
      return each([&](size_t i) { return evaluate(function, number(0, i), number(1, i), number(2, i)); });
    }
    if (x.made_by(kIntegerArithmetic)) {
      const auto function = static_cast<IntegerFunction>(attributes.integer("function"));
      return each([&](size_t i) { return evaluate(function, integer(0, i), integer(1, i)); });
    }
    if (x.made_by(kCheckIndices)) {
      return each([&](size_t i) {
        const auto index = static_cast<int64_t>(held_by(DType::Int64, operand(x, 0)[i]));
        if (index < 0 || index >= attributes.integer("rows")) throw kCheckIndices.explain_fault(attributes, index);
        return index;
      });
    }
    if (x.made_by(kGatherRows)) {
      const auto width = static_cast<size_t>(x.operand(0).shape().slice(1).elements());
      return each([&](size_t i) {
        const int64_t row = integer(1, i / width);
        return row < 0 ? 0 : operand(x, 0)[static_cast<size_t>(row) * width + i % width];
      });
    }
    if (x.made_by(kConcat)) return joined(x);
    require(x.made_by(kEmbed) || x.made_by(kSum) || x.made_by(kMax), ErrorKind::Value,
            "{} cannot be worked out before the run, since {} takes part", what_, *x.producer->origin.node);
    return scattered(x);
  }

  Numbers joined(Value x) const {
    const int64_t outer = x.shape().slice(0, static_cast<int>(x.producer->attributes.integer("axis"))).elements();
    Numbers result;
    for (int64_t line = 0; line < outer; ++line) {
      for (size_t input = 0; input < x.producer->inputs.size(); ++input) {
        const Numbers& part = operand(x, input);
        const int64_t length = std::ssize(part) / outer;
        result.insert(result.end(), part.begin() + line * length, part.begin() + (line + 1) * length);
      }
    }
    return result;
  }

  /// An embedding or a reduction.
  Numbers scattered(Value x) const {
    const Attributes& attributes = x.producer->attributes;
    const Shape& source = x.operand(0).shape();
    const bool embeds = x.made_by(kEmbed);
    const double neutral = x.made_by(kMax) ? -HUGE_VAL : 0;
    Numbers result(static_cast<size_t>(x.shape().elements()), embeds ? attributes.number("fill") : neutral);
    const auto targets = embeds ? places_of_box(attributes, source, x.shape()) : repeated_places(x.shape(), source);
    for (size_t i = 0; i < targets.size(); ++i) {
      KnownNumber& target = result[targets[i]];
      const KnownNumber number = operand(x, 0)[i];
      if (x.made_by(kSum)) target += number;
      else if (embeds || number > target || std::isnan(number)) target = number;
    }
    return result;
  }

  std::string_view what_;
  std::map<size_t, Entry> known_;
};

}  // namespace

std::vector<KnownNumber> known_numbers(Value x, std::string_view what) { return Evaluator(what).run(x); }

std::vector<int64_t> known_integers(Value x, std::string_view what) {
  const Numbers numbers = known_numbers(cast(x, DType::Int64), what);
  std::vector<int64_t> integers(numbers.size());
  std::ranges::transform(numbers, integers.begin(), [](KnownNumber number) { return static_cast<int64_t>(number); });
  return integers;
}

KnownNumber known_number(Value x, std::string_view what) {
  require_shape(x.shape().elements() == 1, "{} must be one number, not {}", what, x);
  return known_numbers(x, what).front();
}

Shape known_list(Value x, std::string_view what) {
  require_shape(x.rank() <= 1 && x.shape().elements() <= kMaxRank, "{} must be a list of at most {} numbers, not {}",
                what, kMaxRank, x);
  return Shape(known_integers(x, what));
}

}  // namespace hetu
