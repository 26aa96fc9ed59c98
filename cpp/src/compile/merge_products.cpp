// Sums of matrix products: the gates of a recurrent cell, or the gradient of a weight that several steps use.
#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "compile/ordering.h"
#include "compile/passes.h"
#include "ops/primitives.h"

namespace hetu {
namespace {

bool is_addition(const Instruction& instruction) { return instruction.is(primitive_of(Elementwise::Add)); }

class Merging {
 public:
  explicit Merging(Graph& graph)
      : graph_(graph), uses_(count_uses(graph)), places_(places_of(graph)), inner_(graph.capacity()) {
    for (const Instruction* instruction : graph.order) {
      if (!is_addition(*instruction)) continue;
      for (const Value input : instruction->inputs) {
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

  size_t place_of(Value value) const { return places_[under_views(value).producer->index]; }

  std::vector<Term> terms_of(const Instruction& sum) const {
    std::vector<Term> terms;
    for (Values open{sum.inputs[1], sum.inputs[0]}; !open.empty();) {
      const Value value = open.back();
      open.pop_back();
      const size_t index = value.producer->index;
      if (index < inner_.size() && inner_[index]) {
        open.insert(open.end(), {value.operand(1), value.operand(0)});
      } else if (value.made_by(kMatmul) && value.producer->inputs.size() == 2 && uses_[index] == 1) {
        terms.push_back({value, true, std::max(place_of(value.operand(0)), place_of(value.operand(1)))});
      } else {
        terms.push_back({value, false, place_of(value)});
      }
    }
    return terms;
  }

  /// [a1 a2] times b1 above b2 writes the result once. That pays if copying the former is cheaper than another pass
  /// over the result, and enough rows meet the latter.
  Value join(const std::vector<Term>& terms) {
    Values lefts;
    Values rights;
    int64_t inner = 0;
    int readers = std::numeric_limits<int>::max();
    for (const Term& term : terms) {
      if (!term.is_product) continue;
      lefts.push_back(term.value.operand(0));
      rights.push_back(term.value.operand(1));
      inner += lefts.back().shape().back();
      const size_t right = rights.back().producer->index;
      readers = std::min(readers, right < uses_.size() ? uses_[right] : 1);
    }
    const Shape& shape = terms.front().value.shape();
    if (!graph_.origin.device.is_cpu() || shape.rank() != 2 || inner > shape[1] * (std::ssize(lefts) - 1) ||
        shape[0] * readers < 4 * inner || std::ranges::any_of(lefts, is_swap)) {
      return {};
    }
    std::vector<std::pair<size_t, int>> key;
    for (const Value right : rights) key.emplace_back(right.producer->index, right.output);
    Value& stacked = stacks_[key];
    if (!stacked) stacked = concat(rights, 0);
    return matmul(concat(lefts, 1), stacked);
  }

  /// Adds each product as soon as its operands exist: they are still in cache then, and need not be kept.
  Value resum(const Instruction& sum) {
    std::vector<Term> terms = terms_of(sum);
    if (std::ranges::count_if(terms, &Term::is_product) < 2) return {};
    std::ranges::stable_sort(terms, {}, &Term::ready);
    const auto first = std::ranges::find_if(terms, &Term::is_product);
    std::rotate(terms.begin(), first, first + 1);
    // The first product waits for the second, or its result would have to be kept instead.
    size_t start = std::ranges::find_if(terms | std::views::drop(1), &Term::is_product)->ready;
    if (const Value joined = join(terms)) {
      start = std::ranges::find_if(terms | std::views::reverse, &Term::is_product)->ready;
      std::erase_if(terms, [](const Term& term) { return term.is_product; });
      terms.insert(terms.begin(), {joined, false, start});
    }
    Value total;
    for (const Term& term : terms) {
      const size_t place = std::max(term.ready, start);
      if (term.is_product) places_[term.value.producer->index] = place;
      total = total ? total + term.value : term.value;
      places_.resize(graph_.capacity(), place);
    }
    return total;
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::vector<size_t> places_;  // where each instruction shall stand
  std::vector<bool> inner_;     // whether it is an addition that only another addition reads
  std::map<std::vector<std::pair<size_t, int>>, Value> stacks_;
};

}  // namespace

void merge_products(Graph& graph) { Merging(graph).run(); }

}  // namespace hetu
