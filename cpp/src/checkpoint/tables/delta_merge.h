#pragma once

#include "checkpoint/checkpoint_file.h"

namespace hetu {

/// The tensors of the first checkpoint, each of which is followed by its parent. They are read when they are asked for.
/// If the last is a delta too, a tensor that none of them has whole is left out.
StoredTensors merge_deltas(std::span<CheckpointFile> chain);

/// The rising ids of the rows that a delta has of a tensor of `type`. Throws unless they and the rows fit.
Tensor ids_of_delta(CheckpointFile& delta, const std::string& name, const TensorType& type);

}  // namespace hetu
