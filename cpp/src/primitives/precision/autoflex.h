// Autoflex, which predicts the scale of a Flexpoint tensor from the largest magnitudes that it has had.
// It calls no library, so that it also compiles for a GPU.
#pragma once

#include <cstdint>

namespace hetu {

/// The state of one tensor, which is stored as an f64 vector. It starts as zeros.
struct Autoflex {
  static constexpr int kWindow = 16;
  static constexpr int64_t kElements = 4 + kWindow;
  static constexpr double kLargestMantissa = 32767;
  static constexpr double kSmallestScale = 0x1p-31;

  /// Notes a write of a tensor with this largest magnitude, and returns the scale that it is written in.
  constexpr double write(double peak) {
    const double used = scale > 0 ? scale : first_scale(peak);
    if (!(peak >= 0)) return used;  // A NaN teaches nothing.
    mantissa = mantissa_of(peak, used);
    const bool overflowed = mantissa == kLargestMantissa;
    if (overflowed) ++overflows;
    int count = 0;
    while (!overflowed && count < length && count < kWindow - 1) ++count;
    for (int i = count++; i > 0; --i) history[i] = history[i - 1];
    history[0] = (overflowed ? 2 : 1) * mantissa * used;
    length = count;
    scale = next_scale(count, used);
    return used;
  }

  double scale;     ///< Of the next write, or 0 before the first.
  double mantissa;  ///< The largest of the last write.
  double overflows;
  double length;
  double history[kWindow];  ///< Largest magnitudes, the latest first.

 private:
  static constexpr double mantissa_of(double peak, double unit) {
    // Adding 2^52 rounds to an integer, and a tie to the even one.
    return peak / unit < kLargestMantissa ? (peak / unit + 0x1p52) - 0x1p52 : kLargestMantissa;
  }

  /// Tries scales until the largest mantissa uses nearly all bits.
  static constexpr double first_scale(double peak) {
    double unit = 1;
    for (int trial = 0; trial < 10; ++trial) {
      const double reach = mantissa_of(peak, unit) + 1;
      if (reach >= kLargestMantissa) {
        unit *= 128;
        continue;
      }
      for (auto bits = static_cast<int>(reach); bits < 16384; bits *= 2) unit /= 2;
      if (reach < 32) continue;
      if (unit > 1) break;
      return unit < kSmallestScale ? kSmallestScale : unit;
    }
    return 1;
  }

  /// The smallest scale whose range holds 2 (largest + 3 deviations + 100 units).
  constexpr double next_scale(int count, double unit) const {
    double largest = 0;
    double sum = 0;
    for (int i = 0; i < count; ++i) {
      largest = history[i] > largest ? history[i] : largest;
      sum += history[i];
    }
    double squares = 0;
    for (int i = 0; i < count; ++i) squares += (history[i] - sum / count) * (history[i] - sum / count);
    double next = kSmallestScale;
    while (next < 1) {
      const double room = next * 16384 - largest - 100 * unit;
      if (room >= 0 && room * room >= 9 * squares / count) break;
      next *= 2;
    }
    return next;
  }
};

static_assert(sizeof(Autoflex) == Autoflex::kElements * sizeof(double));

}  // namespace hetu
