#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include "compile/passes.h"
#include "compile/precision/attention_draws.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// A query of a wider head no longer stays in the fastest memory, and whole matrix products win.
constexpr int64_t kWidestHead = 128;

Value swapped_if(bool swap, Value x) { return swap ? swap_axes(x) : x; }

/// An input of an instruction, or its transposition. It is read late, since `rewrite` replaces inputs as it goes.
struct Factor {
  Value value() const { return swapped_if(swapped, reader->inputs[input]); }
  int64_t columns() const { return reader->inputs[input].shape()[reader->inputs[input].rank() - (swapped ? 2 : 1)]; }

  /// The value under all transpositions, and the axis of that for each of its own.
  std::pair<Value, Shape> source() const {
    Value x = reader->inputs[input];
    Shape axes = axes_in_order(x.rank());
    if (swapped) std::swap(axes[x.rank() - 1], axes[x.rank() - 2]);
    for (; x.made_by(kTranspose); x = x.operand(0)) {
      for (int64_t& axis : axes) axis = x.producer->attributes.list("permutation")[axis];
    }
    return {x, axes};
  }

  bool operator==(const Factor& other) const { return source() == other.source(); }

  Instruction* reader = nullptr;
  size_t input = 0;
  bool swapped = false;
};

/// A product that reads a matrix M with a row for each query and a column for each key. It is M, or the transposition
/// of M if `by_key`, times `other`; and its result is that, or the transposition of that if `swapped`.
struct BatchMatmul {
  Instruction* instruction() const { return other.reader; }

  Factor other;
  bool by_key;
  bool swapped;
};

/// A reshape that leaves the matrices whole.
bool regroups(Value x) {
  if (!x.made_by(kReshape)) return false;
  const Value from = x.operand(0);
  return x.rank() >= 2 && from.rank() >= 2 && x.shape().slice(x.rank() - 2) == from.shape().slice(from.rank() - 2);
}

bool is_product(Value x) {
  return x.made_by(kMatmul) && x.producer->inputs.size() == 2 && !x.producer->attributes.flag("relu");
}

/// If `x` is a constant multiple of a value: that value, and the constant.
std::optional<std::pair<Value, double>> as_multiple(Value x) {
  if (regroups(x)) return std::pair{x.operand(0), 1.0};
  const bool divides = x.made_by(primitive_of(Elementwise::Div));
  if (!divides && !x.made_by(primitive_of(Elementwise::Mul))) return std::nullopt;
  for (const size_t side : {1U, 0U}) {
    if (!x.operand(side).made_by(kFill) || (divides && side == 0)) continue;
    const double constant = x.operand(side).producer->attributes.number("value");
    return std::pair{x.operand(1 - side), divides ? 1 / constant : constant};
  }
  return std::nullopt;
}

bool is_fill(Value x, double value) { return x.made_by(kFill) && x.producer->attributes.number("value") == value; }

/// Whether `x` is a value where `condition` is set, and zero elsewhere.
bool is_selection(Value x, Value condition) {
  return x.made_by(primitive_of(Elementwise::Select)) && x.operand(0) == condition && is_fill(x.operand(2), 0);
}

bool is_quotient(Value x, double divisor) {
  return x.made_by(primitive_of(Elementwise::Div)) && is_fill(x.operand(1), divisor);
}

struct Dropout {
  Value draws;
  Value kept;
  double keep_prob = 1;
};

struct Mask {
  Factor term;
  double factor;
};

struct Match {
  Instruction* scores = nullptr;  ///< The product of q and k.
  double scale = 1;
  std::vector<Mask> masks;
  Dropout dropout;
  std::optional<BatchMatmul> output;

  // The backward pass, as far as there is one.
  std::optional<Factor> gradient;
  std::array<std::optional<BatchMatmul>, 3> gradients;  ///< Of q, k and v.

  Value forward;
  Value backward;

  Factor q() const { return {scores, 0}; }
  Factor k() const { return {scores, 1, true}; }
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : readers_(graph.capacity()), places_(graph.capacity()) {
    size_t place = 0;
    for (Instruction* instruction : graph.order) {
      places_[instruction->index] = place++;
      for (size_t i = 0; i < instruction->inputs.size(); ++i) {
        readers_[instruction->inputs[i].producer->index].push_back({instruction, i});
      }
    }
  }

  /// None unless all that reads the scores, the weights or their gradients is part of it.
  std::optional<Match> match(Instruction& softmax) const {
    Match match;
    std::vector<BatchMatmul> products;
    std::vector<Factor> others;
    if (!find_scores(softmax.inputs[0], match)) return std::nullopt;
    find_readers(softmax.output(), products, others);
    if (products.empty() && !others.empty()) {
      const auto first =
          std::ranges::min_element(others, {}, [&](const Factor& use) { return places_[use.reader->index]; });
      const Value weights = find_dropout(*first, match.dropout);
      if (!weights) return std::nullopt;
      others.erase(first);
      const size_t before = others.size();
      find_readers(weights, products, others);
      if (others.size() > before) return std::nullopt;
    }
    for (const BatchMatmul& product : products) {
      std::optional<BatchMatmul>& role = product.by_key ? match.gradients[2] : match.output;
      if (std::exchange(role, product)) return std::nullopt;
    }
    if (!match.output || others.size() > 1 || !suits_kernels(match)) return std::nullopt;
    if (match.gradients[2]) match.gradient = match.gradients[2]->other;
    // A model may itself mix something by key, and only what is as wide as the output can pass for its gradient.
    if (match.gradient && match.gradient->columns() != match.output->other.columns()) return std::nullopt;
    if (!others.empty() && !find_score_gradients(others.front(), match)) return std::nullopt;
    const auto follows = [&](const std::optional<BatchMatmul>& product) {
      return !product || places_[product->instruction()->index] > places_[match.output->instruction()->index];
    };
    return std::ranges::all_of(match.gradients, follows) ? std::optional(match) : std::nullopt;
  }

 private:
  const std::vector<Factor>& readers_of(Value x) const { return readers_[x.producer->index]; }
  bool read_once(Value x) const { return readers_of(x).size() == 1; }

  Value under_regrouping(Value x) const {
    while (read_once(x) && regroups(x)) x = x.operand(0);
    return x;
  }

  /// Follows multiples, and nothing else, back to a product that nothing else needs.
  bool is_scaled_product(Value x) const {
    while (read_once(x) && as_multiple(x)) x = as_multiple(x)->first;
    return read_once(x) && is_product(x);
  }

  bool find_scores(Value x, Match& match) const {
    const Value logits = x;
    while (read_once(x) && !is_product(x)) {
      if (const auto multiple = as_multiple(x)) {
        x = multiple->first;
        match.scale *= multiple->second;
      } else if (x.made_by(primitive_of(Elementwise::Add))) {
        const size_t side = is_scaled_product(x.operand(1)) || x.operand(0).made_by(kBroadcast) ? 1 : 0;
        if (!match.masks.empty() && match.masks[0].term.reader->types[0] != x.type()) return false;
        match.masks.push_back({{x.producer, 1 - side}, match.scale});
        x = x.operand(side);
      } else {
        return false;
      }
    }
    match.scores = x.producer;
    return read_once(x) && logits.shape().elements() > 0 && std::isnormal(static_cast<float>(match.scale));
  }

  /// Sorts what reads `matrix`, or a view of it, into products and others.
  void find_readers(Value matrix, std::vector<BatchMatmul>& products, std::vector<Factor>& others) const {
    for (std::vector<std::pair<Value, bool>> pending{{matrix, false}}; !pending.empty();) {
      const auto [view, swapped] = pending.back();
      pending.pop_back();
      for (const Factor& use : readers_of(view)) {
        const Value result = use.reader->output();
        const bool on_right = use.input == 1;
        if (regroups(result) || is_swap(result)) pending.emplace_back(result, swapped != is_swap(result));
        else if (is_product(result))
          products.push_back({{use.reader, 1 - use.input, on_right}, swapped != on_right, on_right});
        else others.push_back({use.reader, use.input, swapped});
      }
    }
  }

  /// If `use` begins a dropout with a draw for each weight: its result.
  Value find_dropout(const Factor& use, Dropout& dropout) const {
    const Value scaled = use.reader->output();
    if (use.swapped || !use.reader->is(primitive_of(Elementwise::Div)) || !read_once(scaled)) return {};
    const Factor next = readers_of(scaled).front();
    const Value kept = next.reader->inputs[0];
    const Value test = kept.made_by(kCopy) ? kept.operand(0) : kept;
    if (!is_selection(next.reader->output(), kept) || !test.made_by(primitive_of(Elementwise::Less)) ||
        !test.operand(0).made_by(kRandomUniform) || !scaled.operand(1).made_by(kFill)) {
      return {};
    }
    const double keep_prob = scaled.operand(1).producer->attributes.number("value");
    dropout = {test.operand(0), kept, keep_prob};
    // The kernels draw whole matrices.
    const Runs draws = draws_in(test.operand(0).producer->attributes);
    const int64_t matrix = scaled.shape().slice(scaled.rank() - 2).elements();
    if (draws.count > 0 && draws.gaps[0].period % matrix != 0) return {};
    const bool drops = keep_prob > 0 && keep_prob < 1 && is_fill(test.operand(1), static_cast<float>(keep_prob));
    return drops ? next.reader->output() : Value{};
  }

  static bool suits_kernels(const Match& match) {
    const auto suits = [](int64_t width) { return width > 0 && width <= kWidestHead; };
    const Instruction& batched = match.masks.empty() ? *match.scores : *match.masks[0].term.reader;
    return suits(match.q().columns()) && suits(match.output->other.columns()) && batched.types[0].shape.rank() <= 4;
  }

  /// `use` must be the weights in the gradient of their softmax.
  bool find_score_gradients(const Factor& use, Match& match) const {
    if (!use.reader->is(kSoftmaxGradient) || use.input != 1 || use.swapped) return false;
    Value slopes = under_regrouping(use.reader->inputs[0]);
    if (match.dropout.draws) {
      if (!read_once(slopes) || !is_quotient(slopes, match.dropout.keep_prob)) return false;
      slopes = slopes.operand(0);
      if (!read_once(slopes) || !is_selection(slopes, match.dropout.kept)) return false;
      slopes = under_regrouping(slopes.operand(1));
    }
    if (!read_once(slopes) || !is_product(slopes)) return false;
    const Factor gradient{slopes.producer, 0};
    if (Factor{slopes.producer, 1, true} != match.output->other || match.gradient.value_or(gradient) != gradient)
      return false;
    match.gradient = gradient;

    Value x = use.reader->output();
    double scale = 1;
    while (read_once(x)) {
      const Value next = readers_of(x).front().reader->output();
      const auto multiple = as_multiple(next);
      if (!multiple) break;
      scale *= multiple->second;
      x = next;
    }
    std::vector<BatchMatmul> products;
    std::vector<Factor> others;
    find_readers(x, products, others);
    for (const BatchMatmul& product : products) {
      if (product.other != (product.by_key ? match.q() : match.k())) return false;
      if (std::exchange(match.gradients[product.by_key ? 1 : 0], product)) return false;
    }
    return others.empty() && scale == match.scale;
  }

  std::vector<std::vector<Factor>> readers_;
  std::vector<size_t> places_;
};

Shape of_rank_4(const Shape& shape) { return Shape::filled(4 - shape.rank(), 1).followed_by(shape); }

/// `x` with the batch and heads of `like`.
Value as_heads(Value x, const Shape& like) {
  return reshape(x, of_rank_4(like).slice(0, 2).followed_by(x.shape().slice(x.rank() - 2)));
}

Value emit_forward(const Match& match) {
  Value mask;
  for (const auto& [added, factor] : match.masks) {
    Value term = added.value();
    while (term.made_by(kBroadcast)) term = term.operand(0);
    if (factor != 1) term = term * factor;
    mask = mask ? mask + term : term;
  }
  const Shape& like = (mask ? match.masks[0].term.reader : match.scores)->types[0].shape;
  if (mask) mask = reshape(mask, of_rank_4(mask.shape()));
  return attention(
      as_heads(match.q().value(), like), as_heads(match.k().value(), like), as_heads(match.output->other.value(), like),
      {.mask = mask, .scale = match.scale, .keep_prob = match.dropout.keep_prob, .draws = match.dropout.draws});
}

Value replace(Instruction& instruction, Match& match) {
  const auto shaped = [&](Value heads, const BatchMatmul& product) {
    return reshape(swapped_if(product.swapped, heads), instruction.types[0].shape);
  };
  if (match.output->instruction() == &instruction) return shaped(match.forward = emit_forward(match), *match.output);
  int which = 0;
  const auto product = [&] { return match.gradients[static_cast<size_t>(which)]; };
  while (!product() || product()->instruction() != &instruction) ++which;
  if (!match.backward) {
    // The product that `gradient` belongs to has been visited, unless this one comes first.
    const Factor gradient = which == 2 ? product()->other : *match.gradient;
    match.backward = attention_gradient(match.forward, reshape(gradient.value(), match.forward.shape()));
  }
  return shaped(match.backward.sibling(which), *product());
}

}  // namespace

void recognise_attention(Graph& graph) {
  if (std::ranges::none_of(graph.order, [](const Instruction* instruction) { return instruction->is(kSoftmax); }))
    return;
  const Matcher matcher(graph);
  std::deque<Match> matches;
  std::vector<Match*> replaced_by(graph.capacity());
  for (Instruction* instruction : graph.order) {
    const std::optional<Match> match = instruction->is(kSoftmax) ? matcher.match(*instruction) : std::nullopt;
    if (!match) continue;
    std::vector<size_t> products{match->output->instruction()->index};
    for (const std::optional<BatchMatmul>& product : match->gradients) {
      if (product) products.push_back(product->instruction()->index);
    }
    if (std::ranges::any_of(products, [&](size_t index) { return replaced_by[index] != nullptr; })) continue;
    Match& kept = matches.emplace_back(*match);
    for (const size_t index : products) replaced_by[index] = &kept;
  }
  rewrite(graph, [&](Instruction& instruction) {
    Match* match = replaced_by[instruction.index];
    return match != nullptr ? replace(instruction, *match) : Value{};
  });
  // These are in float32, so only `amp` can hand them to a library.
  if (!matches.empty()) mark_exact_draws(graph, true);
}

}  // namespace hetu
