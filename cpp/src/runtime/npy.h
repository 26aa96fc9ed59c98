// NumPy's .npy format, for arrays of numbers.
#pragma once

#include "core/file.h"
#include "hetu/core/tensor.h"

namespace hetu {

/// Writes bfloat16, which NumPy lacks, as float32.
void write_npy(AtomicFile& file, const Tensor& tensor);

/// Reads either byte order and either memory order.
Tensor read_npy(InputFile& file);

}  // namespace hetu
