#pragma once

#include <optional>

#include "graph/attributes.h"

namespace hetu {

/// The attributes of a `kLoop`.
///
/// Its inputs are the values that it carries from pass to pass, those that it scans, and those that it captures. The
/// body is fed the same, but only one element along the first axis of each that is scanned, and then, on the host, the
/// position of the pass as an f64. It returns the next carried values, and then an element of each further output,
/// which stacks them. A loop with no `length` scans and stacks nothing: its body returns, on the host, whether to go
/// on.
struct LoopForm {
  static LoopForm of(const Attributes& attributes) {
    const auto count = [&](std::string_view name) { return static_cast<size_t>(attributes.integer(name)); };
    const int64_t length = attributes.integer("length");
    return {count("inputs"), count("carried"), count("scanned"), length < 0 ? std::nullopt : std::optional(length),
            attributes.flag("reverse")};
  }

  Attributes attributes() const {
    return {{"inputs", inputs},
            {"carried", carried},
            {"scanned", scanned},
            {"length", length.value_or(-1)},
            {"reverse", reverse}};
  }

  bool scans(size_t input) const { return input >= carried && input < carried + scanned; }
  bool captures(size_t input) const { return input >= carried + scanned && input < inputs; }

  size_t inputs = 0;
  size_t carried = 0;
  size_t scanned = 0;
  std::optional<int64_t> length;
  bool reverse = false;  ///< Whether the passes go from the last position to the first.
};

}  // namespace hetu
