#include "rows/row_rules.h"

#include <algorithm>
#include <cmath>

#include "primitives/loss.h"
#include "primitives/normalization.h"
#include "primitives/primitives.h"

namespace hetu::gpu_kernels {
namespace {

using Term = RowTerm;
using Terms = RowRule::Terms;
using Kind = RowNode::Kind;

Term number(Term like, double value) { return {like.program, like.program->add_constant(value)}; }

template <class... More>
Term node(Kind kind, int64_t detail, Term first, More... more) {
  RowNode made{kind, detail};
  std::ranges::copy(std::array{first.node, more.node...}, made.operands.begin());
  return {first.program, first.program->add(made)};
}

template <class... Operands>
Term call(Elementwise function, Operands... operands) {
  return node(Kind::Function, static_cast<int64_t>(function), operands...);
}

Term operator+(Term a, Term b) { return call(Elementwise::Add, a, b); }
Term operator-(Term a, Term b) { return call(Elementwise::Sub, a, b); }
Term operator*(Term a, Term b) { return call(Elementwise::Mul, a, b); }
Term operator/(Term a, Term b) { return call(Elementwise::Div, a, b); }
Term exp(Term x) { return call(Elementwise::Exp, x); }
Term select(Term condition, Term a, Term b) { return call(Elementwise::Select, condition, a, b); }
Term where(Term condition, Term x) { return select(condition, x, number(x, 0)); }
Term sum(Term x) { return node(Kind::Sum, 0, x); }
Term mean(Term x) { return sum(x) / number(x, static_cast<double>(x.program->space.width)); }

Term inverse_deviation(Term variance, const Attributes& attributes) {
  return call(Elementwise::Rsqrt, variance + number(variance, attributes.number("eps")));
}

// The pass for the variance also finds what the mean lost to rounding, which shows where it dwarfs the deviation.
Terms layer_norm_rule(const Terms& in, const Attributes& attributes) {
  const Term rough = mean(in[0]);
  const Term centred = in[0] - rough;
  const Term lost = mean(centred);
  const Term squares = mean(centred * centred);
  const Term variance = call(Elementwise::Relu, squares - lost * lost);
  const Term shifted = centred - lost;
  const Term y = shifted * inverse_deviation(variance, attributes) * in[1] + in[2];
  return {y, rough + lost, variance};
}

Terms layer_norm_gradient_rule(const Terms& in, const Attributes& attributes) {
  const Term factor = inverse_deviation(in[4], attributes);
  const Term unit = (in[1] - in[3]) * factor;
  const Term scaled = in[0] * in[2];
  const Term centred = scaled - mean(scaled);
  return {(centred - unit * mean(scaled * unit)) * factor, in[0] * unit, in[0]};
}

Terms rms_norm_rule(const Terms& in, const Attributes& attributes) {
  const Term square = mean(in[0] * in[0]);
  return {in[0] * inverse_deviation(square, attributes) * in[1], square};
}

Terms rms_norm_gradient_rule(const Terms& in, const Attributes& attributes) {
  const Term factor = inverse_deviation(in[3], attributes);
  const Term unit = in[1] * factor;
  const Term scaled = in[0] * in[2];
  return {(scaled - unit * mean(scaled * unit)) * factor, in[0] * unit};
}

/// `x`, and `otherwise` for the rows that are all -inf, whose maximum or `log_total` is `sign`.
Term unless_masked(Term sign, Term x, double otherwise) {
  const Term masked = call(Elementwise::Equal, sign, number(x, -HUGE_VAL));
  return select(masked, number(x, otherwise), x);
}

/// `x`, and zero for the class -1. Such a row may hold anything.
Term unless_ignored(Term classes, Term x) { return where(classes + number(x, 1), x); }

struct Exponentials {
  explicit Exponentials(Term x)
      : maximum(node(Kind::Max, 0, x)),
        shift(unless_masked(maximum, maximum, 0)),
        shifted(x - shift),
        terms(exp(shifted)),
        total(node(Kind::Sum, 0, terms, maximum)) {}

  /// What makes the terms sum to 1, or 0 if they are all zero.
  Term factor() const { return where(total, number(total, 1) / total); }
  Term log_total() const { return call(Elementwise::Log, total); }

  Term maximum, shift, shifted, terms, total;
};

Terms softmax_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Exponentials powers(in[0]);
  return {powers.terms * powers.factor()};
}

Terms softmax_gradient_rule(const Terms& in, const Attributes& /*attributes*/) {
  return {(in[0] - sum(in[0] * in[1])) * in[1]};
}

Terms log_softmax_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Exponentials powers(in[0]);
  const Term log_total = powers.log_total();
  return {powers.shifted - unless_masked(log_total, log_total, 0), log_total};
}

Terms log_softmax_gradient_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Term total = sum(in[0]);
  return {unless_masked(in[2], in[0] - exp(in[1]) * total, 0)};
}

Terms softmax_terms_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Exponentials powers(in[0]);
  if (in.size() == 1) return {powers.log_total(), powers.shift};
  const Term picked = sum(where(node(Kind::Chosen, 0, in[1]), in[0]));
  return {powers.log_total(), powers.shift, unless_ignored(in[1], picked - powers.shift)};
}

Terms softmax_terms_gradient_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Term shifted = in[0] - in[2];
  const Term dx = exp(shifted - unless_masked(in[1], in[1], 0)) * in[3];
  if (in.size() == 4) return {dx};
  return {unless_ignored(in[4], dx + where(node(Kind::Chosen, 0, in[4]), in[5]))};
}

Terms cross_entropy_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Exponentials powers(in[0]);
  const Term loss = sum(where(in[1], in[1] * (powers.log_total() - powers.shifted)));
  // A row that is all -inf has no loss, and a NaN spreads even past labels of zero.
  return {select(call(Elementwise::Less, number(loss, 0), powers.total), loss, powers.total)};
}

Terms cross_entropy_gradient_rule(const Terms& in, const Attributes& /*attributes*/) {
  const Exponentials powers(in[1]);
  const Term weight = sum(in[2]);
  const Term upstream = where(powers.total, in[0]);
  return {(powers.terms * (powers.factor() * weight) - in[2]) * upstream};
}

}  // namespace

size_t RowRule::first_full_input() const {
  return static_cast<size_t>(std::ranges::find(inputs, RowRole::Full) - inputs.begin());
}

std::vector<int> RowRule::apply(RowProgram& program, const std::vector<int>& operands,
                                const Attributes& attributes) const {
  Terms terms;
  for (const int operand : operands) terms.push_back({&program, operand});
  std::vector<int> nodes;
  for (const Term result : formula(terms, attributes)) nodes.push_back(result.node);
  return nodes;
}

std::span<const RowRule> row_rules() {
  using enum RowRole;
  static const std::vector<RowRule> kRules{
      {&kLayerNorm, {Full, Column, Column}, {Full, Row, Row}, layer_norm_rule},
      {&kLayerNormGradient, {Full, Full, Column, Row, Row}, {Full, Column, Column}, layer_norm_gradient_rule},
      {&kRmsNorm, {Full, Column}, {Full, Row}, rms_norm_rule},
      {&kRmsNormGradient, {Full, Full, Column, Row}, {Full, Column}, rms_norm_gradient_rule},
      {&kSoftmax, {Full}, {Full}, softmax_rule},
      {&kSoftmaxGradient, {Full, Full}, {Full}, softmax_gradient_rule},
      {&kLogSoftmax, {Full}, {Full, Row}, log_softmax_rule},
      {&kLogSoftmaxGradient, {Full, Full, Row}, {Full}, log_softmax_gradient_rule},
      {&kSoftmaxTerms, {Full, Row}, {Row, Row, Row}, softmax_terms_rule},
      {&kSoftmaxTermsGradient, {Full, Row, Row, Row, Row, Row}, {Full}, softmax_terms_gradient_rule},
      {&kCrossEntropy, {Full, Full}, {Row}, cross_entropy_rule},
      {&kCrossEntropyGradient, {Row, Full, Full}, {Full}, cross_entropy_gradient_rule},
  };
  return kRules;
}

const RowRule* row_rule_for(const Primitive& primitive) {
  const std::span<const RowRule> rules = row_rules();
  const auto found = std::ranges::find(rules, &primitive, &RowRule::primitive);
  return found == rules.end() ? nullptr : &*found;
}

}  // namespace hetu::gpu_kernels
