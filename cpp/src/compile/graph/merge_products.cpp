// Sums of matrix products: the gates of a recurrent cell, or the gradient of a weight that several steps use.
#include <algorithm>
#include <limits>
#include <map>
#include <optional>

#include "compile/passes.h"
#include "graph/ordering.h"
#include "primitives/fused_matmul.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// Some values, as the key of a table.
using Key = std::vector<std::pair<size_t, int>>;

Key key_for(const Values& values) {
  Key key;
  for (const Value value : values) key.emplace_back(value.producer->index, value.output);
  return key;
}

Key sorted(Key key) {
  std::ranges::sort(key);
  return key;
}

bool is_addition(const Instruction& instruction) { return instruction.is(primitive_of(Elementwise::Add)); }

class SumMerging {
 public:
  explicit SumMerging(Graph& graph)
      : graph_(graph), uses_(count_uses(graph)), places_(places_of(graph)), inner_(graph.capacity()) {
    for (const Instruction* instruction : graph.order) {
      const Values& inputs = instruction->inputs;
      if (is_plain_matmul(*instruction) && is_swap(inputs[0]))
        gradients_[key_for({inputs[1]})].lefts.push_back(inputs[0].operand(0));
      if (!is_addition(*instruction)) continue;
      for (const Value input : inputs) {
        inner_[input.producer->index] = is_addition(*input.producer) && uses_[input.producer->index] == 1;
      }
    }
  }

  void run() {
    rewrite(graph_, [&](Instruction& instruction) {
      return is_addition(instruction) && !inner_[instruction.index] ? resum(instruction) : Value{};
    });
    remove_dead(graph_);
    std::ranges::stable_sort(graph_.order, {},
                             [&](const Instruction* instruction) { return places_[instruction->index]; });
    restore_order(graph_);
  }

 private:
  struct Term {
    Value value;
    bool is_product;
    size_t ready;  ///< The place after which it can be added.
  };

  using Terms = std::vector<Term>;

  /// The products that have one right operand, and a transposed left one.
  struct Gradients {
    Values lefts;
    std::optional<Value> stacked;  ///< All of them as one, or none if it was looked for in vain.
  };

  size_t place_of(Value value) const { return places_[under_views(value).producer->index]; }

  /// For a value that this pass has just made.
  Term new_term(Value value, bool is_product, size_t ready) {
    places_.resize(graph_.capacity(), ready);
    return {value, is_product, ready};
  }

  Terms terms_of(const Instruction& sum) const {
    Terms terms;
    for (Values open{sum.inputs[1], sum.inputs[0]}; !open.empty();) {
      const Value value = open.back();
      open.pop_back();
      const size_t index = value.producer->index;
      if (index < inner_.size() && inner_[index]) {
        open.insert(open.end(), {value.operand(1), value.operand(0)});
      } else if (index < uses_.size() && uses_[index] == 1 && is_plain_matmul(*value.producer)) {
        terms.push_back({value, true, std::max(place_of(value.operand(0)), place_of(value.operand(1)))});
      } else {
        terms.push_back({value, false, place_of(value)});
      }
    }
    return terms;
  }

  Value resum(const Instruction& sum) {
    Terms terms = terms_of(sum);
    if (std::ranges::count_if(terms, &Term::is_product) < 2) return {};
    std::ranges::stable_sort(terms, {}, &Term::ready);
    if (!join(terms)) stack(terms);
    return accumulate(terms);
  }

  /// [a1 a2] times b1 above b2 writes the result once. That pays if copying the former is cheaper than another pass
  /// over the result, and enough rows meet the latter.
  bool join(Terms& terms) {
    Values lefts;
    Values rights;
    int64_t inner = 0;
    int readers = std::numeric_limits<int>::max();
    size_t ready = 0;
    for (const Term& term : terms) {
      if (!term.is_product) continue;
      lefts.push_back(term.value.operand(0));
      rights.push_back(term.value.operand(1));
      inner += lefts.back().shape().back();
      const size_t right = rights.back().producer->index;
      readers = std::min(readers, right < uses_.size() ? uses_[right] : 1);
      ready = term.ready;
    }
    const Shape& shape = terms.front().value.shape();
    const bool gains = backend_for(graph_.origin.device).matmul_forms(terms.front().value.dtype()).joins_operands;
    if (!gains || shape.rank() != 2 || inner > shape[1] * (std::ssize(lefts) - 1) || shape[0] * readers < 4 * inner ||
        std::ranges::any_of(lefts, is_swap)) {
      return false;
    }
    Value& weights = weights_[key_for(rights)];
    if (!weights) weights = concat(rights, 0);
    Value& inputs = inputs_[sorted(key_for(lefts))];
    if (!inputs || inputs.producer->inputs != lefts) inputs = concat(lefts, 1);
    std::erase_if(terms, [](const Term& term) { return term.is_product; });
    terms.insert(terms.begin(), new_term(matmul(inputs, weights), true, ready));
    return true;
  }

  /// The product that is `term` above its siblings, if they are the gradients of weights that `join` has stacked.
  Value stacked_gradient(const Term& term) {
    if (!term.is_product || !is_swap(term.value.operand(0))) return {};
    const Value right = term.value.operand(1);
    Gradients& gradients = gradients_[key_for({right})];
    if (!gradients.stacked) {
      const auto inputs = inputs_.find(sorted(key_for(gradients.lefts)));
      gradients.stacked = inputs == inputs_.end()
                              ? Value{}
                              : new_term(matmul(swap_axes(inputs->second), right), true, term.ready).value;
    }
    return *gradients.stacked;
  }

  /// Takes those terms from the sum of the stacked gradients, which the siblings' sums share.
  void stack(Terms& terms) {
    const int64_t rows = terms.front().value.shape()[0];
    std::map<std::pair<int64_t, int64_t>, Terms> groups;  // by the first row, and the rows, of the stacked gradient
    std::erase_if(terms, [&](const Term& term) {
      const Value stacked = stacked_gradient(term);
      if (!stacked) return false;
      int64_t first = 0;
      for (const Value left : stacked.operand(0).operand(0).producer->inputs) {
        if (left == term.value.operand(0).operand(0)) {
          groups[{first, stacked.shape()[0]}].push_back({stacked, true, term.ready});
          return true;
        }
        first += left.shape()[1];
      }
      return false;
    });
    for (auto& [box, group] : groups) {
      Values products;
      for (const Term& term : group) products.push_back(term.value);
      const size_t ready = group.back().ready;
      Value& total = totals_[sorted(key_for(products))];
      if (!total) total = accumulate(group);
      terms.push_back(new_term(slice_axis(total, 0, box.first, rows), false, ready));
    }
  }

  /// Adds each product as soon as its operands exist: they are still in cache then, and need not be kept.
  Value accumulate(Terms& terms) {
    size_t place = 0;
    if (const auto first = std::ranges::find_if(terms, &Term::is_product); first != terms.end()) {
      // The first product waits for the second, or its result would have to be kept instead.
      const auto second = std::ranges::find_if(first + 1, terms.end(), &Term::is_product);
      place = second != terms.end() ? second->ready : 0;
      std::rotate(terms.begin(), first, first + 1);
    }
    Value total;
    for (const Term& term : terms) {
      place = std::max(place, term.ready);
      if (term.is_product) places_[term.value.producer->index] = place;
      total = new_term(total ? total + term.value : term.value, false, place).value;
    }
    return total;
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::vector<size_t> places_;    // where each instruction shall stand
  std::vector<bool> inner_;       // whether it is an addition that only another addition reads
  std::map<Key, Value> weights_;  // concatenations, by their pieces
  std::map<Key, Value> inputs_;   // likewise, in any order
  std::map<Key, Gradients> gradients_;
  std::map<Key, Value> totals_;
};

}  // namespace

void merge_products(Graph& graph) { SumMerging(graph).run(); }

}  // namespace hetu
