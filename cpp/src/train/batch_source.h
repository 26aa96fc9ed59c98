#pragma once

#include "graph/operator.h"
#include "hetu/core/stream.h"
#include "hetu/train/dataloader.h"

namespace hetu {

/// The payload of a `dataloader_op`.
struct Loaders : Payload {
  std::vector<Dataloader> list;
};

/// One executor's access to one loader. Batches in order are views of the data; shuffled ones are gathered on a
/// stream of their own while the batch before them is in use.
class BatchSource {
 public:
  explicit BatchSource(Dataloader loader) : loader_(std::move(loader)) {}
  BatchSource(const BatchSource&) = delete;
  BatchSource& operator=(const BatchSource&) = delete;

  const Dataloader& loader() const { return loader_; }

  /// Batch `number`, counted across epochs. It is valid until the next call.
  Tensor batch(int64_t number, uint64_t seed);

  /// The batch after the one that is in use, which stays valid.
  Tensor peek(int64_t number, uint64_t seed);

  void note_consumed(int64_t number) { *loader_.last_batch_size_ = row_count(number); }

 private:
  /// A batch's or an epoch's number, and the seed that shuffled it.
  struct Stamp {
    int64_t number = -1;
    uint64_t seed = 0;

    bool operator==(const Stamp&) const = default;
  };

  struct Buffer {
    Tensor rows;
    Stamp holds;
  };

  int64_t first_row(int64_t batch) const { return batch % loader_.batch_num() * loader_.batch_size(); }
  int64_t row_count(int64_t batch) const;
  void shuffle(Stamp epoch);
  void gather(Stamp batch);

  Dataloader loader_;
  std::vector<int64_t> permutation_;
  Stamp permutation_holds_;
  std::array<Buffer, 2> buffers_;
  Stamp requested_;
  std::unique_ptr<Stream> stream_;  // last, so that its work ends before what it uses
};

}  // namespace hetu
