// The attributes of a `Window`.
#pragma once

#include "graph/operator.h"
#include "hetu/ops/image.h"

namespace hetu {

/// The limits keep the products of these attributes with any extent from overflowing.
inline std::string windowed(std::string_view name, std::string_view inputs, std::string_view more = "") {
  return message(
      "{}({}; padding: pair >= 0 <= 1048576, stride: pair >= 1 <= 1048576, dilation: pair >= 1 <= 1048576, "
      "groups: int >= 1 = 1{})",
      name, inputs, more);
}

inline Shape pair_of(Size2d size) { return {size.height, size.width}; }

inline Attributes window_attributes(const ConvOptions& options) {
  return {{"padding", pair_of(options.padding)},
          {"stride", pair_of(options.stride)},
          {"dilation", pair_of(options.dilation)},
          {"groups", options.groups}};
}

}  // namespace hetu
