// The loaders of one fetch list: how they cut their epochs, and the batches that they feed.
#pragma once

#include "graph/lowering.h"
#include "runtime/variable_store.h"
#include "train/batch_source.h"
#include "train/fixed_batch.h"

namespace hetu {

/// A run's error for an id that is out of range, with what it takes to find the id among the batches.
struct BadIdError : Error {
  BadIdError(const Error& error, const NodeData& node, int64_t id) : Error(error), node(&node), id(id) {}

  const NodeData* node;
  int64_t id;
};

class LoaderFeeds {
 public:
  /// For the loaders named `group` within a topological `order`. Nodes that replace a group's for one run are given
  /// those of the group as `parent`. Without one, all workers of a job call it.
  LoaderFeeds(const std::string& group, const std::vector<Node>& order, VariableStore& store,
              const LoaderFeeds* parent);

  bool empty() const { return sources_.empty(); }
  DataCursor& cursor() const { return *cursor_; }

  /// Null unless `node` is a loader.
  BatchSource* source_of(const NodeData& node) const;

  /// Where the batch lies that a loader node yields after so many more runs.
  EpochPoint point_of(const NodeData& node, int64_t runs_ahead) const;

  /// This replica's part of that run's global batch, times the count of replicas. None if all parts are equal.
  std::optional<double> batch_share(int64_t runs_ahead) const;

  /// A state or a mask that was fed for a full batch loses the rows that the next one lacks, if it is short.
  void cut_feeds(const std::vector<Node>& order, const std::unordered_map<const NodeData*, size_t>& slot_of,
                 std::vector<FeedType>& types) const;

  /// `error`, and how to avoid a short last batch if that can have caused it.
  Error with_remedy(const Error& error) const;

  /// Queues the upload of the batch that a loader node yields in the run after this one. The run must wait for
  /// `stream`.
  void upload_next_batch(const NodeData& node, Device device, Stream& stream);

  /// Where on the device this run's batch is, if the last run has uploaded it. Otherwise null.
  const void* uploaded_batch(const NodeData& node, Device device) const;

  void consume();

  /// The rows of the next batch, of the loader that has the fewest.
  std::vector<int64_t> next_rows() const;

  /// The error of a run with the next batch, and which rows were to blame if the data can have caused it.
  Error blame(const Error& error) const;

 private:
  /// A batch on a GPU.
  struct Uploaded {
    Tensor buffer;
    std::optional<std::pair<EpochPoint, uint64_t>> holds;  // with the seed that shuffled it
  };

  struct Source {
    const NodeData* node;
    Dataloader loader;
    std::unique_ptr<BatchSource> batches;
    std::array<Uploaded, 2> uploads;  // the latest first
  };

  /// Where runs have read to that leave the cursor alone. It holds until that moves.
  struct Peek {
    std::pair<int64_t, int64_t> batches_and_loads{-1, -1};
    EpochPoint point;
  };

  EpochPoint point() const;
  bool next_is_short() const;
  BatchTypes batch_types(const Batching& batching, int64_t samples) const;
  DataCursor new_cursor(const std::string& group, bool trains, const std::vector<Node>& order, bool together) const;
  void require_agreement(const DataCursor& cursor, const std::optional<Batching>& batching) const;
  std::string reason_to_drop(const Batching& keeping, const std::vector<Node>& order) const;
  std::string find_id(const BadIdError& error) const;

  VariableStore& store_;
  std::vector<Source> sources_;
  std::shared_ptr<DataCursor> cursor_;
  std::optional<Peek> peek_;
};

}  // namespace hetu
