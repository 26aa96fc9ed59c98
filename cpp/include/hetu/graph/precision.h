#pragma once

#include <cstdint>
#include <optional>

#include "hetu/core/dtype.h"

namespace hetu {

enum class Numerics : uint8_t { Float, Flex16 };

/// The arithmetic of an executor's runs.
struct Precision {
  std::optional<DType> amp;  ///< Float16 or BFloat16.
  Numerics numerics = Numerics::Float;
  bool check_nan = false;
};

}  // namespace hetu
