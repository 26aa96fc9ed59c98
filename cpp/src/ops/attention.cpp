#include "hetu/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/control_primitives.h"
#include "primitives/along_axis.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

void require_operands(Value q, Value k, Value v) {
  require_shape(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
                "the queries {}, keys {} and values {} must each be (batch, heads, length, width)", q, k, v);
  require_shape(k.shape().slice(0, 3) == v.shape().slice(0, 3),
                "the keys {} and values {} must have the same batch, heads and length", k, v);
  require_shape(q.shape()[0] == k.shape()[0] && q.shape()[3] == k.shape()[3],
                "the queries {} and keys {} must have the same batch and width", q, k);
  const int64_t heads = q.shape()[1];
  require_shape(k.shape()[1] == 0 ? heads == 0 : heads % k.shape()[1] == 0,
                "the {} heads of the queries {} must be a multiple of the {} heads of the keys {}", heads, q,
                k.shape()[1], k);
}

/// Fed bools become floats on their way in.
bool was_bool(Value x) {
  while (x.dtype() != DType::Bool &&
         (x.made_by(kCopy) || x.made_by(kSwitch) || x.producer->primitive->kind == PrimitiveKind::View)) {
    x = x.operand(0);
  }
  return x.dtype() == DType::Bool;
}

Value checked_mask(const Lowering& op, Value mask) {
  require(!was_bool(mask), ErrorKind::Type,
          "the mask is added to the scores, so it cannot be of bools. Give 0 to show a key and -inf to hide it");
  const Shape scores = scores_shape(op[0], op[1]);
  const auto fits = [](int64_t from, int64_t to) { return from == to || from == 1; };
  require_shape(
      mask.rank() <= 4 && std::equal(mask.shape().begin(), mask.shape().end(), scores.end() - mask.rank(), fits),
      "the mask {} must broadcast to (batch, heads, queries, keys), which is {}", mask, scores);
  return reshape(mask, Shape::filled(4 - mask.rank(), 1).followed_by(mask.shape()));
}

/// A GPU computes on the operands as they came if all are of one half precision.
Values operands_of(const Lowering& op) {
  Values given;
  for (size_t i = 0; i < op.inputs().size(); ++i) given.push_back(op.outputs_of(i).front());
  const DType dtype = given[0].dtype();
  const bool half = is_half(dtype) && std::ranges::all_of(given, [&](Value x) { return x.dtype() == dtype; });
  return half && !op.graph.origin.device.is_cpu() ? given : op.inputs();
}

Value lower_attention(Lowering& op) {
  require_operands(op[0], op[1], op[2]);
  const Values x = operands_of(op);
  const auto width = static_cast<double>(std::max<int64_t>(op[0].shape()[3], 1));
  const double keep_prob = op.context.training ? op.number("keep_prob") : 1;
  return attention(x[0], x[1], x[2],
                   {.mask = x.size() > kAttentionMask ? checked_mask(op, x[kAttentionMask]) : Value{},
                    .scale = op.flag("scaled") ? op.number("scale") : 1 / std::sqrt(width),
                    .causal = op.flag("causal"),
                    .keep_prob = keep_prob,
                    .draws = keep_prob < 1 ? random_uniform(op, {}) : Value{}});
}

const Operator kAttentionOp{"attention", {.random = true}, lower_attention};

}  // namespace

Node attention_op(const Node& q, const Node& k, const Node& v, const Node& mask, bool causal,
                  std::optional<double> scale, double keep_prob, const Site& site) {
  require_argument(keep_prob > 0 && keep_prob <= 1, kAttentionOp, site,
                   "keep_prob is {}, but must be above 0 and at most 1", keep_prob);
  const double factor = scale.value_or(1);
  require_argument(std::isfinite(factor), kAttentionOp, site, "the scale is {}, but must be finite", factor);
  return apply(kAttentionOp, mask.defined() ? std::vector{q, k, v, mask} : std::vector{q, k, v},
               {{"causal", causal}, {"scaled", scale.has_value()}, {"scale", factor}, {"keep_prob", keep_prob}}, site);
}

}  // namespace hetu
