// How a scan or a scatter joins two elements.
#pragma once

#include <array>
#include <cmath>

#include "primitives/primitives.h"

namespace hetu {

enum class Fold : uint8_t { Sum, Product, Maximum, Minimum, Replace };

inline Value combine(Fold fold, Value a, Value b) {
  constexpr std::array kFunctions{Elementwise::Add, Elementwise::Mul, Elementwise::Maximum, Elementwise::Minimum};
  return fold == Fold::Replace ? b : elementwise(kFunctions[static_cast<size_t>(fold)], {a, b});
}

/// Whether equal elements have a gradient to share.
inline bool has_ties(Fold fold, Value x) {
  return (fold == Fold::Maximum || fold == Fold::Minimum) && is_floating(x.dtype());
}

inline Value neutral(Fold fold, Value like, const Shape& shape) {
  constexpr std::array<double, 5> kNeutral{0, 1, -HUGE_VAL, HUGE_VAL, 0};
  return fill(like.graph(), {like.dtype(), shape}, kNeutral[static_cast<size_t>(fold)]);
}

}  // namespace hetu
