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
Prepared prepare_hash_strings(const KernelSpec& spec);
Prepared prepare_check_ids(const KernelSpec& spec);
Prepared prepare_one_hot(const KernelSpec& spec);
Prepared prepare_direct_convolution(const KernelSpec& spec);
Prepared prepare_pad_channels(const KernelSpec& spec);
Prepared prepare_dequantize(const KernelSpec& spec);
Prepared prepare_packed_matmul(const KernelSpec& spec);
Prepared prepare_pool(const KernelSpec& spec);
Prepared prepare_pool_gradient(const KernelSpec& spec);
Prepared prepare_rotation(const KernelSpec& spec);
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

/// Sets every element of a view.
class StridedFill {
 public:
  StridedFill(const View& to, const Scalar& value);

  /// Takes the view's first element.
  void run(Stream& stream, void* to) const;

 private:
  size_t element_bytes_;
  uint64_t bits_ = 0;
  MergedAxes axes_;
};

/// Sets `vote` to 1 if the fault word is set, and else to 0.
void vote_on_fault(Stream& stream, const Fault* fault, int32_t* vote);

/// Records `step` in the fault word if there are `votes`, or if the host has set `aborted`.
void count_votes(Stream& stream, const int32_t* votes, const volatile int32_t* aborted, Fault* fault, int64_t step);

}  // namespace hetu::gpu_kernels
