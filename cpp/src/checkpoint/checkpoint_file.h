#pragma once

// A checkpoint's header, and the opening of its files.

#include <filesystem>

#include "checkpoint/peers.h"
#include "io/stored_tensor.h"

namespace hetu {

/// How checkpoints that deltas can follow name themselves and each other.
struct Lineage {
  std::string id;
  std::string parent;  ///< The name of a file in the same folder. Only a delta has one.
  std::string parent_id;
};

Metadata checkpoint_header(bool in_shards, const Lineage& lineage, const Metadata& users);

/// It reads no tensor.
Lineage lineage_of(const std::filesystem::path& path);

struct CheckpointFile {
  /// With `in_parts` the tensors stay in the file, which takes a second pass over it.
  CheckpointFile(const Peers& peers, const std::filesystem::path& path, bool in_parts);

  bool is_delta() const { return !lineage.parent.empty(); }
  /// Throws if it has none.
  StoredTensor& entry(const std::string& name);

  template <class... Arguments>
  void expect(bool holds, std::string_view pattern, const Arguments&... arguments) const {
    file->expect(holds, pattern, arguments...);
  }

  std::shared_ptr<InputFile> file;
  Metadata header;
  Metadata users;
  Lineage lineage;
  StoredTensors tensors;
};

/// A checkpoint and then its ancestors, up to one that is no delta, or whose parent is `known`.
std::vector<CheckpointFile> open_with_ancestors(const Peers& peers, const std::filesystem::path& path, bool in_parts,
                                                const std::string& known = "");

}  // namespace hetu
