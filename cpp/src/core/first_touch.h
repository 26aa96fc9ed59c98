// The system provides a page when it is first written, which takes longer than the write. A virtual machine that must
// get the page from its host takes many times as long. Threads can wait for different pages at once.
#pragma once

#include "hetu/core/tensor.h"

namespace hetu {

/// Like `Tensor::empty`, for a tensor that is about to be written whole. On the CPU several threads obtain its pages.
Tensor resident_tensor(const TensorType& type, Device device = cpu());

}  // namespace hetu
