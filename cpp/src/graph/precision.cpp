#include "hetu/graph/precision.h"

#include <limits>

#include "hetu/core/error.h"

namespace hetu {

void Precision::validate() const {
  if (!amp) return;
  const auto need = [](bool holds, std::string_view name, double value, std::string_view expected) {
    require(holds, ErrorKind::Value, "{} is {}, but must be {}", name, value, expected);
  };
  require(is_half(*amp), ErrorKind::Value, "amp is {}, but must be float16 or bfloat16", name_of(*amp));
  require(numerics == Numerics::Float, ErrorKind::Value, "amp and flex16 numerics exclude each other: choose one");
  const LossScaling& rule = loss_scaling;
  const double initial = initial_loss_scale();
  constexpr double kLargest = std::numeric_limits<float>::max();
  need(initial >= 1 && initial <= kLargest, "the initial loss scale", initial, "at least 1, and fit in a float32");
  need(rule.grow_every > 0, "the count of steps that grow the scale", static_cast<double>(rule.grow_every), "positive");
  need(rule.shrink_every > 0, "the count of overflows that shrink the scale", static_cast<double>(rule.shrink_every),
       "positive");
  need(rule.growth >= 1 && rule.growth <= kLargest, "the ratio that grows the scale", rule.growth,
       "finite and at least 1");
  need(rule.shrinkage > 0 && rule.shrinkage <= 1, "the ratio that shrinks the scale", rule.shrinkage,
       "above 0 and at most 1");
}

}  // namespace hetu
