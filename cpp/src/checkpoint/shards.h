// A checkpoint that several workers write. Its path is an index, which names a new folder in `<path>.shards` that has
// a file of each worker's. Renaming the index into place commits them all.
#pragma once

#include "checkpoint/peers.h"
#include "checkpoint/shard_index.h"
#include "hetu/runtime/checkpoints.h"
#include "io/safetensors.h"
#include "io/stored_tensor.h"

namespace hetu {

/// Sixteen random hexadecimal digits.
std::string fresh_token();

/// All peers call it. `header` begins the metadata of the index. The holdings' values must not change meanwhile.
void save_in_shards(const Peers& peers, Holdings holdings, const std::filesystem::path& path, const Metadata& header,
                    const SaveOptions& options);

/// The tensors of the index that `reader` has opened. Of those in which replicas differed, a job of the size that
/// saved them gets each rank's own, and any other job the first's.
StoredTensors open_shards(const Peers& peers, SafetensorsReader& reader, const InputFile& file,
                          const std::filesystem::path& path);

/// Deletes the shards of `path`, but for the folder `keep`. What cannot be deleted is left for the next time.
void remove_shards(const std::filesystem::path& path, const std::string& keep = "");

inline constexpr std::string_view kShardsSuffix = ".shards";

}  // namespace hetu
