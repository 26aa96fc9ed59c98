#pragma once

#include <cstdint>

namespace hetu {

enum class Interpolation : uint8_t {
  Nearest,         ///< Output pixel i is input pixel floor(i * input / output). It keeps every dtype exact.
  Bilinear,        ///< The images' outer edges coincide.
  BilinearCorners  ///< The centres of their corner pixels coincide.
};

}  // namespace hetu
