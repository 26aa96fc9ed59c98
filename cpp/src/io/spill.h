// Keeps tensors that are seldom read on the disk.
#pragma once

#include "hetu/core/tensor.h"

namespace hetu {

/// A copy of a host tensor, mapped from a nameless file in the temporary folder, which goes with it.
/// Undefined if that would gain nothing, as for a small tensor or a folder in memory, or if the disk has little room.
Tensor spill(const Tensor& tensor);

/// Gives up the memory that reading a result of `spill` has taken. It can still be read.
void drop_pages(const Tensor& spilled);

}  // namespace hetu
