#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/attention.h"

namespace hetu {
namespace {

/// Each sample attends to the whole cache, through a mask that shows its own part.
Values through_a_mask(const Values& inputs, const Attributes& attributes) {
  const Value q = inputs[0];
  const int64_t batch = q.shape()[0];
  const int64_t queries = q.shape()[2];
  const int64_t slots = inputs[3].shape()[2];
  const auto numbers = [&](int64_t count, const Shape& shape) { return reshape(iota(q.graph(), count), shape); };
  const Value starts = reshape(inputs[5], {batch, 1, 1, 1});
  const Value lengths = reshape(inputs[6], {batch, 1, 1, 1});
  const Value own = numbers(queries, {1, 1, 1, queries}) + lengths;
  const Value cached = numbers(slots, {1, 1, 1, slots}) - starts;
  const Value is_filled = less_equal(fill_like(cached, 0), cached) * less(cached, lengths);
  const Value age = reshape(own, {batch, 1, queries, 1}) - concat({cached, own}, 3);
  Value shown = concat({is_filled, fill_like(own, 1)}, 3) * less_equal(fill_like(age, 0), age);
  if (const int64_t window = attributes.integer("window")) shown = shown * less(age, fill_like(age, window));
  const Value flags = cast(shown, q.dtype());
  // What other slots hold must not reach the result, even if it is not finite.
  const Value filled = cast(reshape(is_filled, {batch, 1, slots, 1}), q.dtype());
  const auto joined = [&](Value cache, Value fresh) {
    const Value wide = cast(cache, q.dtype());
    return concat({select(filled, wide, fill_like(wide, 0)), fresh}, 2);
  };
  const Value output = attention(
      q, joined(inputs[3], inputs[1]), joined(inputs[4], inputs[2]),
      {.mask = select(flags, fill_like(flags, 0), fill_like(flags, -HUGE_VAL)), .scale = attributes.number("scale")});
  return {output, output.sibling(1)};
}

// As if the samples filled the cache.
double cached_attention_flops(const Instruction& instruction) {
  const Shape& q = instruction.inputs[0].shape();
  const Shape& values = instruction.inputs[4].shape();
  return 2 * static_cast<double>(q[1] * q[2]) * static_cast<double>((q[3] + values[3]) * values[2]);
}

}  // namespace

const Primitive kCachedAttention{"cached_attention", PrimitiveKind::Kernel,        kNoGradientRule,
                                 unsharded,          cached_attention_flops,       PrecisionClass::Full,
                                 kOutOfPlace,        {.decompose = through_a_mask}};

Value cached_attention(const Values& inputs, double scale, int64_t window) {
  const Value q = inputs[0];
  const auto with = [&](int64_t width) { return TensorType{q.dtype(), q.shape().slice(0, 3).followed_by({width})}; };
  return q.graph().emit(
      kCachedAttention, inputs, {with(inputs[2].shape()[3]), with(2)},
      {{"masked", false}, {"scale", scale}, {"causal", true}, {"keep_prob", 1.0}, {"number", 0}, {"window", window}});
}

}  // namespace hetu
