// Conversion of elements between any two dtypes.
#pragma once

#include <cstdint>

#include "hetu/core/dtype.h"
#include "hetu/core/scalar.h"

namespace hetu {

/// Converts `count` host elements, each a stride after the last, as `convert` in element_types.h does.
using Converter = void (*)(void* to, int64_t to_stride, const void* from, int64_t from_stride, int64_t count);

Converter converter(DType to, DType from);

void store_scalar(void* element, DType dtype, const Scalar& value);

/// `value` as an element of `dtype` would hold it. Of a uint64 that is its bits.
Scalar rounded_to(DType dtype, const Scalar& value);

}  // namespace hetu
