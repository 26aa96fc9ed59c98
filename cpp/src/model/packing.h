#pragma once

#include "hetu/core/tensor.h"

namespace hetu {

struct PackedMatrix {
  Tensor words;
  Tensor scales;
};

/// A float matrix of the host, or its transpose, as primitives/inference/packed_layout.h lays it out. Throws if a
/// weight is not finite, or too large for a scale.
PackedMatrix pack_matrix_of(const Tensor& matrix, bool transposed, int bits);

}  // namespace hetu
