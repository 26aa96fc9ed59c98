#pragma once

#include <string_view>
#include <type_traits>

#include "cpu/simd/routines.h"

namespace hetu::simd {

struct Level {
  std::string_view name;
  const Routines<float>& (*routines)();
};

/// The best level that the processor has, up to the one that `HETU_SIMD` names.
Level chosen_level();

template <class T>
const Routines<T>& routines() {
  if constexpr (std::is_same_v<T, float>) return chosen_level().routines();
  else return baseline::double_routines();
}

}  // namespace hetu::simd
