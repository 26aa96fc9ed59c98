#pragma once

#include <string_view>
#include <type_traits>

#include "cpu/simd/routines.h"

namespace hetu::simd {

std::string_view level_name();

template <class T>
const Routines<T>& routines() {
  if constexpr (std::is_same_v<T, float>) return float_routines();
  else return double_routines();
}

}  // namespace hetu::simd
