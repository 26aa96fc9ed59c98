#pragma once

#include <vector>

#include "core/distinct_ids.h"
#include "hetu/core/tensor.h"

namespace hetu {

/// Rows of float32 or float64 on the host, each with an int64 id.
struct IdRows {
  /// How often the id at `i` occurred. With 0 its row is left out.
  int64_t count(size_t i) const {
    return counts.defined() ? static_cast<const int64_t*>(counts.data())[i]
                            : int64_t{static_cast<const int64_t*>(ids.data())[i] >= 0};
  }

  Tensor ids;
  Tensor rows;
  Tensor counts;  ///< If undefined, 1 for each id that is not negative.
};

/// Sums rows by their ids, in the order in which those first come.
class RowSums {
 public:
  explicit RowSums(const TensorType& row) : row_(row), row_bytes_(row.bytes()) {}

  void add(int64_t id, const void* row, double scale, int64_t count);
  void add(const IdRows& terms, double scale = 1);
  void clear();

  size_t size() const { return counts_.size(); }
  int64_t id(size_t number) const { return ids_.ids()[number]; }
  int64_t count(size_t number) const { return counts_[number]; }
  const void* row(size_t number) const { return values_.data() + number * row_bytes_; }
  /// Null if it has none.
  const void* find(int64_t id);

  IdRows copy() const;

 private:
  TensorType row_;
  size_t row_bytes_;
  DistinctIds ids_;
  std::vector<int64_t> counts_;
  std::vector<std::byte> values_;
};

}  // namespace hetu
