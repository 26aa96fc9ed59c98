// Which worker holds which box of which tensor, and in whose file that goes.
#pragma once

#include <map>

#include "io/stored_tensor.h"

namespace hetu {

/// What this worker has of a tensor.
struct Holding {
  /// Some of its rows, in the whole tensor's coordinates.
  Tensor read(const Box& rows) const;

  /// It must be the whole tensor.
  StoredTensor stored() const;

  TensorType whole;
  Box box;
  Tensor tensor;                                                 ///< The box, on any device.
  std::function<void(int64_t first, const Tensor& rows)> fetch;  ///< In place of `tensor`.
  uint64_t checksum = 0;
};

inline Holding whole_holding(const Tensor& tensor) { return {tensor.type(), Box::whole(tensor.shape()), tensor}; }

using Holdings = std::map<std::string, Holding>;

struct ShardIndex {
  struct Piece {
    Box box;
    uint64_t checksum = 0;
    int holder = 0;
    int shard = 0;
  };

  /// The first piece of each box is that of its lowest holder. A holder with other content has a piece of its own.
  struct Entry {
    /// One piece for each box: `holder`'s own if it has one.
    std::vector<Piece> tiling(int holder = -1) const;

    TensorType type;
    std::vector<Piece> pieces;
  };

  /// Replicas may hold data of their own under one name. One of another type than the first's is listed after this.
  static std::string private_prefix(int holder);
  static constexpr std::string_view kPrivate = "hetu/of_rank.";

  /// What a worker tells the others.
  static std::string describe(const Holdings& holdings);

  /// From all workers' descriptions. Equal content goes to one shard: that of the holder who has least to write.
  static ShardIndex merge(const std::vector<std::string>& descriptions);

  std::string encode() const;

  /// Throws unless every box lies within its tensor.
  static ShardIndex decode(std::string_view bytes);

  std::map<std::string, Entry> entries;
};

}  // namespace hetu
