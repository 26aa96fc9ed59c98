// Where the groups of a store's executors are in their data.
#pragma once

#include <mutex>

#include "train/batching.h"

namespace hetu {

/// One group's position. What a run changes needs the store's lock.
struct DataCursor {
  /// A checksum of the loaders' data, up to row `rows` of the shortest. Of a long one it reads a few parts.
  uint64_t digest(int64_t rows) const;

  /// The loader in whose rows checkpoints count.
  const Dataloader& shortest() const;

  void advance();

  std::string group;
  bool trains = false;
  std::vector<Dataloader> loaders;  ///< None if the caller feeds its batches.
  Batching batching;
  std::string notice;  ///< Of the rows that inference leaves out unasked, if there are any.

  EpochPoint point;
  int64_t batches = 0;   ///< Consumed so far, over all epochs.
  std::string bookmark;  ///< See `RunOptions`.
  int64_t loads = 0;
  bool counts_feeds = false;  ///< See `DataCursors::count_feeds`.
};

class DataCursors {
 public:
  /// Executors that share their state go on from each other's position in the same data. Any other gets `wanted`.
  std::shared_ptr<DataCursor> open(DataCursor wanted);

  /// From now on checkpoints hold it, though it may have no loaders.
  void count_feeds(DataCursor& cursor);

  /// Those that checkpoints hold, in the order in which they were opened.
  std::vector<std::shared_ptr<DataCursor>> in_use() const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<DataCursor>> cursors_;
};

/// A checksum of the type and the bytes of a tensor on the host. Beyond `most_bytes`, it reads parts at even distances.
uint64_t data_digest(const Tensor& data, size_t most_bytes);

}  // namespace hetu
