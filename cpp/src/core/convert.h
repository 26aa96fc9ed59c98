// Conversion of elements between any two dtypes.
#pragma once

#include <cstdint>

#include "hetu/core/dtype.h"

namespace hetu {

/// Converts `count` host elements, each a stride after the last, as `convert` in elements.h does.
using Converter = void (*)(void* to, int64_t to_stride, const void* from, int64_t from_stride, int64_t count);

Converter converter(DType to, DType from);

/// `value` as an element of `dtype` would hold it.
double rounded_to(DType dtype, double value);

}  // namespace hetu
