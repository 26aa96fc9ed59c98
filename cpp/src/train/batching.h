// Which rows make up each batch of a group's loaders. The unit is a sample: the rows of all loaders that belong
// together, such as three views and their label.
#pragma once

#include <span>

#include "hetu/train/dataloader.h"

namespace hetu {

/// A point in the endless sequence of epochs. It depends on no batch size and no count of replicas.
struct EpochPoint {
  int64_t epoch = 0;
  int64_t samples = 0;  ///< Those of the epoch's order that all replicas together have consumed.

  /// If above 1, this epoch's order takes turns among so many equal blocks of the samples, each shuffled by itself.
  /// That is the order in which a job's checkpoint with `hetu/batches.<group>` began it.
  int64_t blocks = 1;

  bool operator==(const EpochPoint&) const = default;
};

/// One replica's batch: `count` places of an epoch's order, `stride` apart.
struct BatchSpan {
  EpochPoint first;
  int64_t count = -1;
  int64_t stride = 1;

  bool operator==(const BatchSpan&) const = default;
};

/// Cuts each epoch's order into global batches, and deals each of those out to the replicas as evenly as it can.
struct Batching {
  /// That of one process. `drops` decides for loaders that leave `drop_last` open. None if they then differ in their
  /// counts of batches.
  static std::optional<Batching> of(std::span<const Dataloader> loaders, bool drops);

  int64_t rows_per_sample(const Dataloader& loader) const { return loader.batch_size() / batch_size; }

  /// Whether each sample has equally many of the loader's rows.
  bool fits(const Dataloader& loader) const;

  /// The samples of a full global batch, and of the one at `point`.
  int64_t global_size() const { return std::min(batch_size * replicas, samples); }
  int64_t global_size(EpochPoint point) const;

  int64_t batch_num() const;

  /// `point`, or the start of the next epoch if this one has no batch left.
  EpochPoint settled(EpochPoint point) const;
  EpochPoint after(EpochPoint point, int64_t batches = 1) const;

  BatchSpan own_batch(EpochPoint point) const;

  bool operator==(const Batching&) const = default;

  int64_t samples = 1;
  int64_t batch_size = 1;  ///< In samples, of each replica.
  bool drops_last = true;
  bool shuffles = false;
  int64_t replica = 0;
  int64_t replicas = 1;
  bool avoids_empty_parts = false;  ///< The last batch takes samples from the one before, to have one for each replica.
  int64_t longest_epoch = 0;        ///< In batches, among replicas that keep in step on loaders of their own.
};

}  // namespace hetu
