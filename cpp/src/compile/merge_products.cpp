// Sums of matrix products: the gates of a recurrent cell, or the gradient of a weight that several steps use.
#include <algorithm>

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

  /// Adds each product as soon as its operands exist: they are still in cache then, and need not be kept.
  Value resum(const Instruction& sum) {
    std::vector<Term> terms = terms_of(sum);
    if (std::ranges::count_if(terms, &Term::is_product) < 2) return {};
    std::ranges::stable_sort(terms, {}, &Term::ready);
    const auto first = std::ranges::find_if(terms, &Term::is_product);
    // The first product waits for the second, or its result would have to be kept instead.
    const size_t start = std::find_if(first + 1, terms.end(), [](const Term& term) { return term.is_product; })->ready;
    std::rotate(terms.begin(), first, first + 1);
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
};

}  // namespace

void merge_products(Graph& graph) { Merging(graph).run(); }

}  // namespace hetu
