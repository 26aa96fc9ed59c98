// The CPU's kernels, each as the function that prepares it, and what they share.
#pragma once

#include "backend/backend.h"
#include "core/memory_pool.h"
#include "core/parallel.h"
#include "cpu/simd/dispatch.h"

namespace hetu::cpu_kernels {

using Prepared = std::unique_ptr<Kernel>;

Prepared prepare_fused(const KernelSpec& spec);
Prepared prepare_copy(const KernelSpec& spec);
Prepared prepare_embed(const KernelSpec& spec);
Prepared prepare_concat(const KernelSpec& spec);
Prepared prepare_sum(const KernelSpec& spec);
Prepared prepare_matmul(const KernelSpec& spec);
Prepared prepare_csr_matmul(const KernelSpec& spec);
Prepared prepare_check_ids(const KernelSpec& spec);
Prepared prepare_gather_rows(const KernelSpec& spec);
Prepared prepare_scatter_rows(const KernelSpec& spec);
Prepared prepare_merge_rows(const KernelSpec& spec);
Prepared prepare_assign_rows(const KernelSpec& spec);
Prepared prepare_one_hot(const KernelSpec& spec);
Prepared prepare_convolution(const KernelSpec& spec);
Prepared prepare_pool(const KernelSpec& spec);
Prepared prepare_pool_gradient(const KernelSpec& spec);
Prepared prepare_batch_norm(const KernelSpec& spec);
Prepared prepare_batch_norm_gradient(const KernelSpec& spec);
Prepared prepare_layer_norm(const KernelSpec& spec);
Prepared prepare_layer_norm_gradient(const KernelSpec& spec);
Prepared prepare_random_uniform(const KernelSpec& spec);
Prepared prepare_softmax(const KernelSpec& spec);
Prepared prepare_softmax_gradient(const KernelSpec& spec);
Prepared prepare_cross_entropy(const KernelSpec& spec);
Prepared prepare_cross_entropy_gradient(const KernelSpec& spec);

/// The elements of cheap work that make it worth waking one more thread.
inline constexpr int64_t kGrain = 8192;

/// A kernel that calls `body(launch)`.
template <class Body>
Prepared make_kernel(Body body, size_t workspace_bytes = 0) {
  struct BodyKernel final : Kernel {
    explicit BodyKernel(Body&& body) : body(std::move(body)) {}
    void launch(const Launch& launch) const override { body(launch); }
    Body body;
  };
  auto kernel = std::make_unique<BodyKernel>(std::move(body));
  kernel->workspace_bytes = workspace_bytes;
  return kernel;
}

/// Calls `prepare` with a float or a double, as the first output's dtype is.
template <class Prepare>
Prepared for_dtype(const KernelSpec& spec, const Prepare& prepare) {
  return spec.outputs[0].dtype() == DType::Float64 ? prepare(double{}) : prepare(float{});
}

/// Lays arrays out in a kernel's workspace, each on cache lines of its own.
class WorkspaceLayout {
 public:
  template <class T>
  struct Array {
    size_t offset = 0;
    size_t stride = 0;

    T* in(const Launch& launch, int copy = 0) const {
      return reinterpret_cast<T*>(static_cast<char*>(launch.workspace) + offset + static_cast<size_t>(copy) * stride);
    }
  };

  template <class T>
  Array<T> add(int64_t count, int copies = 1) {
    const Array<T> array{bytes, aligned(static_cast<size_t>(count) * sizeof(T))};
    bytes += array.stride * static_cast<size_t>(copies);
    return array;
  }

  size_t bytes = 0;
};

}  // namespace hetu::cpu_kernels
