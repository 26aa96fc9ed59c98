#pragma once

#include "graph/operator.h"
#include "hetu/core/stream.h"
#include "train/batching.h"

namespace hetu {

/// The payload of a `dataloader_op`.
struct Loaders : Payload {
  std::vector<Dataloader> list;
};

/// One executor's access to one loader. Batches in order are views of the data; shuffled ones are gathered on a
/// stream of their own while the batch before them is in use.
class BatchSource {
 public:
  BatchSource(Dataloader loader, const Batching& batching);
  BatchSource(const BatchSource&) = delete;
  BatchSource& operator=(const BatchSource&) = delete;

  /// This replica's batch at `point`. It is valid until the next call.
  Tensor batch(EpochPoint point, uint64_t seed);

  /// Another batch, beside the one that is in use, which stays valid.
  Tensor peek(EpochPoint point, uint64_t seed);

  /// Whether its batches lie in buffers that later ones overwrite.
  bool reuses_memory() const { return stream_ != nullptr; }

  /// Where in the data the rows of that batch are.
  std::vector<int64_t> rows_of(EpochPoint point, uint64_t seed);

  void note_consumed(EpochPoint point) { loader_.use_->last_batch_size = row_count(batching_.own_batch(point)); }

 private:
  /// What was gathered or ordered, and the seed that shuffled it.
  struct Stamp {
    BatchSpan span;
    uint64_t seed = 0;

    bool operator==(const Stamp&) const = default;
  };

  struct Buffer {
    Tensor rows;
    Stamp holds;
  };

  bool in_order(EpochPoint point) const { return !batching_.shuffles && point.blocks == 1; }
  int64_t rows_of_sample(int64_t sample) const;
  int64_t sample_at(const BatchSpan& span, int64_t index) const;
  int64_t row_count(const BatchSpan& span) const;
  void arrange(const Stamp& batch);
  void gather(const Stamp& batch, Buffer& buffer);

  Dataloader loader_;
  Batching batching_;
  int64_t rows_per_sample_;
  std::vector<int64_t> order_;
  Stamp order_holds_;
  std::array<Buffer, 2> buffers_;
  size_t spare_ = 0;  // the buffer that is not in use
  Stamp requested_;
  std::unique_ptr<Stream> stream_;  // last, so that its work ends before what it uses
};

}  // namespace hetu
