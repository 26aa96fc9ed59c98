// The kernels of matrix products, and how they share their work among threads.
#pragma once

#include "cpu/blas.h"
#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// A batch of products of one size, cut into parts.
class ProductShares {
 public:
  struct Share {
    Range batch;
    Range rows;
    Range columns;
    Range inner;
    int inner_part;
  };

  /// Columns are cut at multiples of `tile_columns`.
  ProductShares(const KernelSpec& spec, int64_t tile_columns, bool packed);

  int parts() const { return split_.batch * split_.rows * split_.columns * split_.inner; }

  /// More than one only without a batch. Their results have to be added up.
  int inner_parts() const { return split_.inner; }

  Share share(int part) const;

  /// Where matrix `number` of the batch starts in an input.
  int64_t offset(size_t input, int64_t number) const;

  /// How many matrices, from `number` on, lie `next(input)` apart in each input.
  int64_t even_run(int64_t number) const { return batch_.extents.back() - number % batch_.extents.back(); }
  int64_t next(size_t input) const { return batch_.strides[input].back(); }

  /// Of an input's rows and columns.
  simd::Strides2d strides(size_t input) const { return strides_[input]; }

  ProductSize size;
  MatrixForm a_form;
  MatrixForm b_form;

 private:
  struct Split {
    int batch = 1;
    int rows = 1;
    int columns = 1;
    int inner = 1;
  };

  double cost_of(const Split& split, bool packed) const;
  Split choose_split(int threads, bool packed) const;

  MergedAxes batch_;
  int64_t count_;
  std::vector<simd::Strides2d> strides_;
  int64_t tile_columns_;
  Split split_;
};

/// A `kMatmul` of float64, through BLAS.
Prepared prepare_double_matmul(const KernelSpec& spec);

Prepared prepare_pack_matrix(const KernelSpec& spec);

Prepared prepare_matmul(const KernelSpec& spec);

Prepared prepare_packed_matmul(const KernelSpec& spec);
Prepared prepare_pack_bytes(const KernelSpec& spec);
/// Also for its gradient.
Prepared prepare_pair_products(const KernelSpec& spec);
Prepared prepare_dequantize(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
