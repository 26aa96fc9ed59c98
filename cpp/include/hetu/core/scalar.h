#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

namespace hetu {

/// A number in a program. An integer is kept exactly, and keeps arithmetic on integers exact.
struct Scalar {
  Scalar(double number = 0) : number(number) {}
  template <std::integral T>
  Scalar(T integer) : number(static_cast<double>(integer)), integer(static_cast<int64_t>(integer)) {}

  bool operator==(const Scalar&) const = default;

  double number;
  std::optional<int64_t> integer;
};

}  // namespace hetu
