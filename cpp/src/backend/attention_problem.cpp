#include "backend/attention_problem.h"

#include <utility>

#include "primitives/attention.h"
#include "primitives/primitives.h"

namespace hetu {

AttentionProblem::AttentionProblem(const KernelSpec& spec)
    : pass(&spec.primitive == &kAttentionGradient ? Pass::Gradient : Pass::Forward),
      dtype(spec.inputs[0].dtype()),
      batch(spec.inputs[0].shape()[0]),
      heads(spec.inputs[0].shape()[1]),
      group(heads / spec.inputs[1].shape()[1]),
      queries(spec.inputs[0].shape()[2]),
      keys(spec.inputs[1].shape()[2]),
      width(spec.inputs[0].shape()[3]),
      value_width(spec.inputs[2].shape()[3]),
      reach(spec.attributes.flag("causal") ? keys - queries + 1 : keys),
      scale(spec.attributes.number("scale")),
      keep_prob(spec.attributes.number("keep_prob")),
      number(static_cast<uint64_t>(spec.attributes.integer("number"))),
      draws(draws_in(spec.attributes)) {
  if (&spec.primitive == &kAttentionMaskGradient) pass = Pass::MaskGradient;
  size_t next = 0;
  const auto take = [&](std::initializer_list<Operand*> operands) {
    for (Operand* operand : operands) {
      const View& view = next < spec.inputs.size() ? spec.inputs[next] : spec.outputs[next - spec.inputs.size()];
      const auto stride = [&](int axis) {
        return axis < view.shape().rank() && view.shape()[axis] > 1 ? view.strides[axis] : 0;
      };
      *operand = {static_cast<int>(next++), stride(0), stride(1), stride(2), stride(3)};
    }
  };
  take({&q, &k, &v});
  if (&spec.primitive == &kCachedAttention) take({&cached_keys, &cached_values, &starts, &lengths});
  if (spec.attributes.flag("masked")) take({&mask});
  if (keep_prob < 1) take({&seed, &step});
  take({&out, &statistics});
  if (pass == Pass::Gradient) take({&gradient, &dq, &dk, &dv});
  if (pass == Pass::MaskGradient) take({&gradient, &dmask});

  // The lone queries of heads that share their keys are one head's queries, which read those keys once.
  if (queries == 1 && group > 1) {
    for (Operand* operand : {&q, &mask, &out, &statistics, &gradient, &dq, &dmask}) {
      operand->row = operand->head;
      operand->head *= group;
    }
    heads /= group;
    queries = std::exchange(group, 1);
  }
}

}  // namespace hetu
