#pragma once

#include <atomic>
#include <optional>

#include "hetu/graph/node.h"

namespace hetu {

struct LoaderOptions {
  std::string name = "default";  ///< The executor's group that it serves.

  /// Whether a short last batch is left out. By default it is in a group that trains, or whose graph fixes the batch
  /// size.
  std::optional<bool> drop_last;

  bool shuffle = false;         ///< Anew for each epoch, and alike for the loaders of a group.
  bool convert_lazily = false;  ///< Converts each batch as it is used, and so always shares the memory of the data.
  bool equal_batches = false;   ///< The program counts on them, as a graph does that fixes the batch size.
};

/// Cuts the rows of a tensor into batches, over and over. Each executor keeps a position for each group.
class Dataloader {
 public:
  /// Shares the memory of `data` unless it has to convert it, as a placeholder would. A batch holds at most all rows.
  Dataloader(const Tensor& data, int64_t batch_size, LoaderOptions options = {});

  const Tensor& data() const { return data_; }
  const LoaderOptions& options() const { return options_; }
  int64_t rows() const { return data_.shape()[0]; }
  int64_t batch_size() const { return batch_size_; }

  /// A loader of block `index` of `count` equal blocks of the rows. What is left over is in none.
  Dataloader block(int64_t index, int64_t count) const;

  /// Batches in an epoch of the executor that was given it last. Before that, it is taken to serve training if it
  /// shuffles or has no name like "validate" or "test". `Executor::batch_num` is exact.
  int64_t batch_num() const { return use_->batch_num; }

  /// The rows of the batch that an executor consumed last; `batch_size` before that.
  int64_t last_batch_size() const { return use_->last_batch_size; }

 private:
  friend class BatchSource;

  struct Use {
    std::atomic<int64_t> batch_num;
    std::atomic<int64_t> last_batch_size;
  };

  void forget_use();

  Tensor data_;
  int64_t batch_size_ = 0;
  LoaderOptions options_;
  std::shared_ptr<Use> use_;
};

/// A node that yields, in each run, the next batch of the loader that is named like the run's group.
Node dataloader_op(const std::vector<Dataloader>& loaders, const Site& site = {});

/// A node that yields what `loader` will in the next run, so that work on it can start early.
Node upcoming_batch(const Node& loader, const Site& site = {});

}  // namespace hetu
