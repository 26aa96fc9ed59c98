#include "hetu/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

void require_heads(Value q, Value k, Value v) {
  require_shape(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
                "the queries {}, keys {} and values {} must each be (batch, heads, length, width)", q, k, v);
  require_shape(may_match(k.shape().slice(0, 3), v.shape().slice(0, 3)),
                "the keys {} and values {} must have the same batch, heads and length", k, v);
  require_shape(may_equal(q.size(0), k.size(0)) && may_equal(q.size(3), k.size(3)),
                "the queries {} and keys {} must have the same batch and width", q, k);
  const Size heads = q.size(1);
  require_shape(may_equal(k.size(1) == 0 ? heads : heads % k.size(1), 0),
                "the {} heads of the queries {} must be a multiple of the {} heads of the keys {}", heads, q,
                k.shape()[1], k);
}

/// What is added to the scores for a mask of floats or of bools.
Value additive(Value mask, bool true_shows, DType dtype) {
  if (is_floating(mask.dtype())) return mask;
  require(mask.dtype() == DType::Bool, ErrorKind::Type,
          "the mask is {}, but must be of floats, which are added to the scores, or of bools. For 1 and 0, compare it "
          "with 0",
          mask);
  const TensorType type{dtype, mask.shape()};
  const Value shown = fill(mask.graph(), type, 0);
  const Value hidden = fill(mask.graph(), type, -HUGE_VAL);
  return true_shows ? pick(mask, shown, hidden) : pick(mask, hidden, shown);
}

Value checked_mask(const Lowering& op, Value mask) {
  const Shape scores = scores_shape(op[0], op[1]);
  const auto fits = [](int64_t from, int64_t to) { return may_equal(from, to) || from == 1; };
  require_shape(
      mask.rank() <= 4 && std::equal(mask.shape().begin(), mask.shape().end(), scores.end() - mask.rank(), fits),
      "the mask {} must broadcast to (batch, heads, queries, keys), which is {}", mask, scores);
  return reshape(mask, Shape::filled(4 - mask.rank(), 1).followed_by(mask.shape()));
}

/// A GPU computes on q, k and v as they came if all operands are of one half precision. Its mask is never in that.
Values operands_of(const Lowering& op) {
  Values given;
  for (size_t i = 0; i < op.inputs().size(); ++i) given.push_back(op.outputs_of(i).front());
  const DType dtype = given[0].dtype();
  const bool converts_mask = given.size() > kAttentionMask && !is_floating(given.back().dtype());
  const bool half =
      is_half(dtype) && std::ranges::count(given, dtype, &Value::dtype) + (converts_mask ? 1 : 0) == std::ssize(given);
  Values operands = half && !op.graph.origin.device.is_cpu() ? given : op.inputs();
  if (given.size() > kAttentionMask)
    operands.back() = converts_mask ? additive(given.back(), true, op[0].dtype()) : op[kAttentionMask];
  return operands;
}

Value lower_attention(Lowering& op) {
  require_heads(op[0], op[1], op[2]);
  const Values x = operands_of(op);
  const auto width = static_cast<double>(std::max<int64_t>(op[0].shape()[3], 1));
  const double keep_prob = op.context.training && !op.flag("eval") ? op.number("keep_prob") : 1;
  return attention(x[0], x[1], x[2],
                   {.mask = x.size() > kAttentionMask ? checked_mask(op, x[kAttentionMask]) : Value{},
                    .scale = op.flag("scaled") ? op.number("scale") : 1 / std::sqrt(width),
                    .causal = op.flag("causal"),
                    .keep_prob = keep_prob,
                    .draws = keep_prob < 1 ? random_uniform(op, {}) : Value{}});
}

const Operator kAttentionOp{
    "attention(q, k, v, mask?; causal: bool = 0, scaled: bool = 0, scale: float >= -1e308 <= 1e308 = 1, keep_prob: "
    "float > 0 <= 1 = 1, eval: bool = 0)",
    {.precision = PrecisionClass::Half, .random = true},
    lower_attention};

Value lower_cached_attention(Lowering& op) {
  require_heads(op[0], op[1], op[2]);
  require(op[0].dtype() == DType::Float32, ErrorKind::Type, "it computes in float32, but got {}", op[0]);
  require_shape(may_equal(op[0].size(2), op[1].size(2)), "the queries {} and the new keys {} must be equally long",
                op[0], op[1]);
  const auto heads_of = [&](Value cache, Value fresh) {
    require(cache.dtype() == DType::Float32 || is_half(cache.dtype()), ErrorKind::Type,
            "a cache must be of float32, float16 or bfloat16, but is {}", cache);
    require_shape(cache.rank() == 3 && may_match(cache.shape(), {op[3].shape()[0], fresh.shape()[1], fresh.shape()[3]}),
                  "the caches {} and {} must be (slots, heads, width), for the keys {} and values {}", op[3], op[4],
                  op[1], op[2]);
    return transpose(reshape(cache, Shape{1}.followed_by(cache.shape())), {0, 2, 1, 3});
  };
  const Value keys = heads_of(op[3], op[1]);
  const Value values = heads_of(op[4], op[2]);
  for (const Value numbers : {op[5], op[6]})
    require_shape(may_match(numbers.shape(), {op[0].shape()[0]}), "{} must have a number for each sample", numbers);
  const Value starts = checked_naturals(op[5]);
  const Value ends = checked_indices(starts + checked_naturals(op[6]), op[3].size(0) + 1);
  const auto width = static_cast<double>(std::max<int64_t>(op[0].shape()[3], 1));
  const double scale = op.has("scale") ? op.number("scale") : 1 / std::sqrt(width);
  require_shape(keys.count() != 0 && values.count() != 0, "the caches {} and {} must not be empty", op[3], op[4]);
  return cached_attention({op[0], op[1], op[2], keys, values, starts, ends - starts}, scale, op.integer("window"));
}

const Operator kCachedAttentionOp{
    "cached_attention(q, k, v, keys, values, starts, lengths; scale: float >= -1e308 <= 1e308 = none, window: int >= 0 "
    "= 0)",
    {.exact = only(3, 4, 5, 6), .no_gradient = only(3, 4, 5, 6), .precision = PrecisionClass::Full},
    lower_cached_attention};

const Operator kAdditiveMaskOp{"additive_mask(mask; true_shows: bool)", kExact,
                               [](Lowering& op) { return additive(op[0], op.flag("true_shows"), DType::Float32); }};

}  // namespace

Node attention_op(const Node& q, const Node& k, const Node& v, const Node& mask, bool causal,
                  std::optional<double> scale, double keep_prob, const Site& site) {
  return apply(
      kAttentionOp, mask.defined() ? std::vector{q, k, v, mask} : std::vector{q, k, v},
      {{"causal", causal}, {"scaled", scale.has_value()}, {"scale", scale.value_or(1)}, {"keep_prob", keep_prob}},
      site);
}

}  // namespace hetu
