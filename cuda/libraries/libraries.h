// The kernels that NVIDIA's libraries run.
#pragma once

#include <variant>

#include "backend/kernel_support.h"

namespace hetu::cuda {

/// A library's kernel for a problem, or why it has none.
using Offer = std::variant<Prepared, std::string>;

Offer cublas_matmul(const KernelSpec& spec);
Offer cudnn_convolution(const KernelSpec& spec);
Offer cudnn_attention(const KernelSpec& spec);

Prepared prepare_csr_matmul(const KernelSpec& spec);

bool has_cudnn_frontend();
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
