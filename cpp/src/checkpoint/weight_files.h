// Weights by name in safetensors files, whoever wrote them.
#pragma once

#include "hetu/core/state_dict.h"
#include "io/stored_tensor.h"

namespace hetu {

struct WeightFiles {
  StoredTensors tensors;  ///< They stay in their files until they are read.
  Metadata metadata;
};

/// `path` is a safetensors file, a checkpoint, a Hugging Face index of shards, or a folder with such an index or file.
WeightFiles open_weights(const std::filesystem::path& path);

}  // namespace hetu
