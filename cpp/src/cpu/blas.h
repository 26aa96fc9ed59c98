// Matrix products through OpenBLAS, on the calling thread alone: the kernels split the work themselves.
#pragma once

#include <string>

#include "backend/view.h"

namespace hetu::cpu_kernels {

template <class T>
struct MatrixOperand {
  const T* data;
  MatrixForm form;

  /// The part from this row and column on, as the product sees them.
  MatrixOperand from(int64_t row, int64_t column) const {
    return {data + (form.transposed ? column * form.leading + row : row * form.leading + column), form};
  }
};

struct ProductSize {
  int64_t rows;
  int64_t columns;
  int64_t inner;
};

/// c = a b, or with `accumulate` c += a b. The rows of c are `c_leading` apart.
template <class T>
void gemm(ProductSize size, MatrixOperand<T> a, MatrixOperand<T> b, T* c, int64_t c_leading, bool accumulate);

/// Throws if one of these sizes or strides is past BLAS's 32 bits.
void require_blas_sizes(std::initializer_list<int64_t> sizes);

std::string describe_blas();

}  // namespace hetu::cpu_kernels
