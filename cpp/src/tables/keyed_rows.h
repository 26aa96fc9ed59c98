#pragma once

#include <cstdint>
#include <optional>

#include "hetu/core/tensor.h"

namespace hetu {

/// A table's rows by their keys, as checkpoints see them, here or on the servers. All tensors are on the host, and keys
/// are int64.
class KeyedRows {
 public:
  /// The last two count from the latest `watch`. A key that was removed and has come back is in both.
  enum class Listing : uint8_t { All, Changed, Removed };

  /// The values are column 0, and the optimizer's states follow. This one is int32: a key's last step, and its count.
  static constexpr int kUsage = 255;
  /// The usage of the keys that wait for a row, which is all that those have.
  static constexpr int kWaitingUsage = 254;

  virtual ~KeyedRows() = default;

  /// These list the keys that have `column`. There is no count of changes that are unknown.
  virtual std::optional<int64_t> count(int column, Listing listing) const = 0;
  /// Up to `count` of them.
  virtual Tensor keys(int column, Listing listing, int64_t first, int64_t count) const = 0;

  /// A key that it lacks reads zeros.
  virtual void read(int column, const Tensor& keys, const Tensor& rows) const = 0;
  /// Adds the keys that it lacks.
  virtual void write(int column, const Tensor& keys, const Tensor& rows) = 0;

  /// The steps of training that the table has seen.
  virtual int64_t step() const = 0;
  /// Removes all keys. Rows that are admitted later draw their first values from `seed`.
  virtual void reset(int64_t step, uint64_t seed) = 0;
  virtual void watch() = 0;
};

}  // namespace hetu
