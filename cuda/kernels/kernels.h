// The GPU's own kernels, each as the function that prepares it.
#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

Prepared prepare_fused(const KernelSpec& spec);
Prepared prepare_copy(const KernelSpec& spec);
Prepared prepare_embed(const KernelSpec& spec);
Prepared prepare_concat(const KernelSpec& spec);
Prepared prepare_argsort(const KernelSpec& spec);
Prepared prepare_cumsum(const KernelSpec& spec);
Prepared prepare_iota(const KernelSpec& spec);
Prepared prepare_element_ids(const KernelSpec& spec);
Prepared prepare_assign_bags(const KernelSpec& spec);
Prepared prepare_hash_ids(const KernelSpec& spec);
Prepared prepare_check_ids(const KernelSpec& spec);
Prepared prepare_gather_rows(const KernelSpec& spec);
Prepared prepare_scatter_rows(const KernelSpec& spec);
Prepared prepare_merge_rows(const KernelSpec& spec);
Prepared prepare_assign_rows(const KernelSpec& spec);
Prepared prepare_one_hot(const KernelSpec& spec);
Prepared prepare_direct_convolution(const KernelSpec& spec);
Prepared prepare_pad_channels(const KernelSpec& spec);
Prepared prepare_pool(const KernelSpec& spec);
Prepared prepare_pool_gradient(const KernelSpec& spec);
<<<<<<< HEAD
Prepared prepare_layer_norm(const KernelSpec& spec);
Prepared prepare_layer_norm_gradient(const KernelSpec& spec);
=======
Prepared prepare_batch_norm(const KernelSpec& spec);
Prepared prepare_batch_norm_gradient(const KernelSpec& spec);
>>>>>>> wip-rows
Prepared prepare_random_uniform(const KernelSpec& spec);
Prepared prepare_sum_squares(const KernelSpec& spec);
Prepared prepare_check_nan(const KernelSpec& spec);
Prepared prepare_autoflex(const KernelSpec& spec);

// Small launches that complete a library's work.

/// A copy between two views of one shape, converting if their dtypes differ.
class StridedCopy {
 public:
  StridedCopy(const View& to, const View& from);

  /// Takes the first element of each view.
  void run(Stream& stream, void* to, const void* from) const;

 private:
  DType to_;
  DType from_;
  MergedAxes axes_;
};

void rectify(Stream& stream, DType dtype, void* data, int64_t count);

}  // namespace hetu::gpu_kernels
