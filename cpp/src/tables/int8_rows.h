#pragma once

// Rows in 8 bits, for serving. A row's last element is the logarithm of its scale, so reading a row takes one fetch.

#include <numbers>

#include "hetu/core/tensor.h"

namespace hetu {

/// Scales are the powers of 2 ** (1 / 4), from 2 ** -32 on.
inline constexpr double kLogOfScaleStep = std::numbers::ln2 / 4;

inline TensorType int8_rows_of(const TensorType& matrix) {
  return {DType::Int8, {matrix.shape[0], matrix.shape[1] + 1}};
}

/// Throws unless all values of the matrix are finite, and within the range of the scales.
Tensor to_int8_rows(const Tensor& matrix);

}  // namespace hetu
