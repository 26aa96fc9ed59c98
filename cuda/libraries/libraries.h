// The kernels that NVIDIA's libraries run. Those of cuDNN are null for what it does not take.
#pragma once

#include "backend/kernel_support.h"

namespace hetu::cuda {

Prepared prepare_matmul(const KernelSpec& spec);
Prepared prepare_csr_matmul(const KernelSpec& spec);
Prepared prepare_convolution(const KernelSpec& spec);
Prepared prepare_average_pool(const KernelSpec& spec);

/// Forward or backward.
Prepared prepare_batch_norm(const KernelSpec& spec);
Prepared prepare_attention(const KernelSpec& spec);

size_t cublas_version();
size_t cudnn_version();

/// Owns a library's handle or descriptor.
template <class Handle, auto Destroy>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  ~Owned() {
    if (handle_ != nullptr) Destroy(handle_);
  }

  /// For the function that creates it.
  Handle* out() { return &handle_; }
  operator Handle() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

/// The scalars 0 and 1 as the libraries read them: from the host, in the dtype of the computation.
inline const void* scalar(bool one, DType dtype = DType::Float32) {
  static constexpr std::array<float, 2> kFloats{0, 1};
  static constexpr std::array<double, 2> kDoubles{0, 1};
  return dtype == DType::Float64 ? static_cast<const void*>(&kDoubles[one ? 1 : 0]) : &kFloats[one ? 1 : 0];
}

}  // namespace hetu::cuda
