#pragma once

#include <cmath>

namespace hetu {

/// The tanh form of GELU at one point. It is x times a sigmoid, which does not cancel in the negative tail.
template <class T>
class TanhGelu {
 public:
  constexpr explicit TanhGelu(T x) : x_(x), share_(1 / (1 + std::exp(-x * (kLinear + kCubic * x * x)))) {}

  constexpr T value() const { return x_ * share_; }
  constexpr T slope() const { return share_ + x_ * share_ * (1 - share_) * (kLinear + 3 * kCubic * x_ * x_); }

 private:
  static constexpr T kLinear = static_cast<T>(1.5957691216057308);  // 2 sqrt(2 / pi)
  static constexpr T kCubic = static_cast<T>(1.5957691216057308 * 0.044715);

  T x_;
  T share_;
};

}  // namespace hetu
