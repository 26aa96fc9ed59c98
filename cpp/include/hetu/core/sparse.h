#pragma once

#include "hetu/core/tensor.h"

namespace hetu {

/// A matrix in compressed sparse row form. Columns may be unsorted, and repeated entries add.
struct CsrMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  Tensor row_starts;      ///< i32[rows + 1]
  Tensor column_indices;  ///< i32[non-zeros]
  Tensor values;          ///< f32 or f64[non-zeros]

  /// Compresses coordinates of any numeric type, summing repeats.
  static CsrMatrix from_coordinates(const Tensor& values, const Tensor& row_indices, const Tensor& column_indices,
                                    int64_t rows, int64_t columns);

  TensorType type() const { return {values.dtype(), {rows, columns}, true}; }
  CsrMatrix to(Device device) const;

  /// Throws unless the three arrays describe a matrix of this size. Returns the count of its entries.
  int64_t validate() const;
};

/// Some rows of a tensor that is otherwise zero: an embedding's gradient. Repeated indices add.
struct IndexedSlices {
  Tensor indices;  ///< of any shape; -1 stands for no row
  Tensor values;   ///< the shape of `indices`, then that of a row
  Shape dense_shape;

  /// The same rows with ascending, distinct indices.
  IndexedSlices deduplicated() const;

  /// The whole tensor, on the host.
  Tensor to_dense() const;
};

}  // namespace hetu
