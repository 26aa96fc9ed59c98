#include <algorithm>

#include "graph/autodiff.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"

namespace hetu {

Value sum_terms(const Values& terms) {
  if (terms.size() == 1) return terms.front();
  const auto all_made_by = [&](const Primitive& primitive) {
    return std::ranges::all_of(terms, [&](Value term) { return term.made_by(primitive); });
  };
  if (all_made_by(kScatterRows) && terms.front().dtype() == terms.back().dtype()) return join_scatters(terms);
  if (const Value joined = all_made_by(kEmbed) ? join_embeds(terms) : Value{}) return joined;
  const DType dtype = arithmetic_dtype(terms.front().dtype());
  Value sum = cast(terms.front(), dtype);
  for (const Value term : std::span(terms).subspan(1)) sum = sum + cast(term, dtype);
  return cast(sum, terms.front().dtype());
}

Value checked_seed(Value output, Value seed) {
  require_shape(may_match(seed.shape(), output.shape()), "the gradient {} must have the shape of the output, {}", seed,
                output);
  // The sums above take a partial gradient to be zero outside its region, which a user's padding need not be.
  return seed.made_by(kEmbed) ? cast(identity(seed), output.dtype()) : cast(seed, output.dtype());
}

Values differentiate(Value output, Value gradient, const Values& targets) {
  const Value seed = checked_seed(output, gradient);
  if (!output.graph().infers_types) return backpropagate({output}, {seed}, targets, sum_terms);
  Values gradients;
  for (const Value target : targets) gradients.push_back(stand_in(output.graph(), target.type()));
  return gradients;
}

}  // namespace hetu
