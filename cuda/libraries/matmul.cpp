// Matrix products through cuBLASLt. A bias and a ReLU go into its epilogue where it has a kernel for that.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "backend/traffic.h"
#include "driver/cuda_stream.h"
#include "hetu/core/tensor.h"
#include "kernels/gemm_arguments.h"
#include "kernels/kernels.h"
#include "kernels/platform.h"
#include "libraries/libraries.h"

namespace hetu::cuda {
namespace {

using gpu_kernels::GemmArguments;
using Addend = GemmArguments::Addend;

// What NVIDIA recommends for Hopper. A kernel takes only what its algorithm needs.
constexpr uint64_t kMostWorkspace = uint64_t{32} << 20;

void check(cublasStatus_t status, std::string_view action) {
  require(status == CUBLAS_STATUS_SUCCESS, status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::Memory : ErrorKind::Device,
          "cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

// One for each device. Threads may share it.
cublasLtHandle_t current_handle() {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[current_device()];
  if (handle == nullptr) check(cublasLtCreate(&handle), "start");
  return handle;
}

/// Sets an attribute of any of the descriptors. `value` must have exactly the type that the attribute documents.
template <class Setter, class Descriptor, class Attribute, class T>
void set(Setter setter, Descriptor* descriptor, Attribute attribute, const T& value) {
  check(setter(descriptor, attribute, static_cast<const void*>(&value), sizeof(T)), "set an attribute");
}

cudaDataType_t type_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::Float16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::Float64 ? CUDA_R_64F : CUDA_R_32F;
}

/// The descriptors live in this object, so that a launch can copy one without allocating.
class Product {
 public:
  /// `reads_c` adds the matrix C, which lies as D does.
  Product(const GemmArguments& gemm, DType dtype, bool tf32, bool reads_c, uint32_t epilogue)
      : gemm_(gemm), dtype_(dtype), reads_c_(reads_c), epilogue_(epilogue) {
    const bool is_double = dtype == DType::Float64;
    const cudaDataType_t type = type_of(dtype);
    // Matrices in half precision are summed in float32, which is then the type of the scalars too.
    const cublasComputeType_t single = tf32 && !is_half(dtype) ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescInit(&operation_, is_double ? CUBLAS_COMPUTE_64F : single,
                                 is_double ? CUDA_R_64F : CUDA_R_32F),
          "describe a product");
    const auto flag = [](const GemmArguments::Matrix& m) -> int32_t {
      return m.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set(cublasLtMatmulDescSetAttribute, &operation_, CUBLASLT_MATMUL_DESC_TRANSA, flag(gemm.a));
    set(cublasLtMatmulDescSetAttribute, &operation_, CUBLASLT_MATMUL_DESC_TRANSB, flag(gemm.b));
    set(cublasLtMatmulDescSetAttribute, &operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    // The heuristic reads only the alignment from this address.
    if (has_bias())
      set(cublasLtMatmulDescSetAttribute, &operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
          uintptr_t{gemm.addend_alignment});
    describe(a_, gemm.a, type);
    describe(b_, gemm.b, type);
    describe(d_, gemm.d, type);
  }

  bool has_bias() const { return (epilogue_ & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool has_relu() const { return (epilogue_ & CUBLASLT_EPILOGUE_RELU) != 0; }
  size_t workspace_bytes() const { return chosen_.workspaceSize; }

  /// False if cuBLASLt has no kernel for it.
  bool choose_algorithm() {
    if (is_dry_run()) {
      chosen_.workspaceSize = kMostWorkspace;
      return true;
    }
    handle_ = current_handle();
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference), "describe a preference");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // The other schemes would round partial sums to the output's type.
    if (is_half(dtype_))
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm_.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm_.b.alignment);
    // Some versions take the bias to be aligned as D is.
    const uint32_t alignment =
        gemm_.addend == Addend::None ? gemm_.d.alignment : std::min(gemm_.d.alignment, gemm_.addend_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &a_, &b_, &d_, &d_, &preference, 1, &chosen_, &found);
    const bool optional_epilogue = epilogue_ != CUBLASLT_EPILOGUE_DEFAULT && status == CUBLAS_STATUS_INVALID_VALUE;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || optional_epilogue) return false;
    check(status, "choose an algorithm");
    return found > 0 && (!has_relu() || keeps_nan());
  }

  /// `addend` is the bias or C.
  void run(const void* a, const void* b, const void* addend, void* d, void* workspace, cudaStream_t stream) const {
    Product copy = *this;
    if (has_bias()) set(cublasLtMatmulDescSetAttribute, &copy.operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, addend);
    check(cublasLtMatmul(handle_, &copy.operation_, scalar(true, dtype_), a, &copy.a_, b, &copy.b_,
                         scalar(reads_c_, dtype_), reads_c_ ? addend : d, &copy.d_, d, &copy.d_, &chosen_.algo,
                         workspace, chosen_.workspaceSize, stream),
          "multiply");
  }

 private:
  void describe(cublasLtMatrixLayoutOpaque_t& layout, const GemmArguments::Matrix& matrix, cudaDataType_t type) const {
    check(cublasLtMatrixLayoutInit(&layout, type, static_cast<uint64_t>(matrix.rows),
                                   static_cast<uint64_t>(matrix.columns), matrix.leading),
          "describe a matrix");
    if (gemm_.batch == 1) return;
    set(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(gemm_.batch));
    set(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }

  // The epilogue is documented as max(x, 0), which may turn NaN into 0. So the chosen kernel is tried on NaNs.
  bool keeps_nan() const {
    const auto span = [&](const GemmArguments::Matrix& m) {
      return (gemm_.batch - 1) * m.batch_stride + m.columns * m.leading;
    };
    const Device device = gpu(current_device());
    const Tensor nans = Tensor::empty({std::max({span(gemm_.a), span(gemm_.b), span(gemm_.d)})}, dtype_, device);
    const Tensor result = Tensor::empty({span(gemm_.d)}, dtype_, device);
    const Tensor workspace = Tensor::empty({static_cast<int64_t>(workspace_bytes())}, DType::UInt8, device);
    cuda::check(cudaMemsetAsync(nans.data(), 0xff, nans.bytes(), cudaStreamPerThread), "fill memory");
    run(nans.data(), nans.data(), nans.data(), result.data(), workspace.data(), cudaStreamPerThread);
    cuda::check(cudaStreamSynchronize(cudaStreamPerThread), "finish a product");
    return std::isnan(result.rows(0, 1).item());
  }

  GemmArguments gemm_;
  DType dtype_;
  bool reads_c_;
  uint32_t epilogue_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t d_{};
  cublasLtMatmulHeuristicResult_t chosen_{};
};

/// With the fullest epilogue that there is a kernel for. Empty if there is nothing to multiply, or no kernel.
std::optional<Product> choose_product(const KernelSpec& spec, const GemmArguments& gemm) {
  if (gemm.inner == 0) return std::nullopt;
  const int64_t largest = std::max({gemm.inner, gemm.d.rows, gemm.d.columns, gemm.a.leading, gemm.b.leading});
  require(largest <= INT32_MAX, ErrorKind::Shape, "a product has a side or stride of {}, but at most {} is possible",
          largest, INT32_MAX);
  const uint32_t bias = gemm.addend == Addend::Bias ? CUBLASLT_EPILOGUE_BIAS : 0;
  const uint32_t relu = gemm.relu ? CUBLASLT_EPILOGUE_RELU : 0;
  for (const uint32_t epilogue : {bias | relu, bias, 0U}) {
    const bool reads_c = gemm.addend != Addend::None && (epilogue & CUBLASLT_EPILOGUE_BIAS) == 0;
    Product product(gemm, spec.outputs[0].dtype(), spec.tf32, reads_c,
                    epilogue != 0 ? epilogue : uint32_t{CUBLASLT_EPILOGUE_DEFAULT});
    if (product.choose_algorithm()) return product;
  }
  return std::nullopt;
}

}  // namespace

Offer cublas_matmul(const KernelSpec& spec) {
  const GemmArguments gemm(spec);
  const std::optional<Product> product = choose_product(spec, gemm);
  const TensorType type = spec.outputs[0].type;
  if (!product && gemm.inner > 0) return message("cuBLASLt has no kernel for it in {}", name_of(type.dtype));
  std::optional<gpu_kernels::StridedCopy> copy;
  const bool takes_addend = product && (gemm.addend == Addend::Matrix || product->has_bias());
  if (gemm.addend != Addend::None && !takes_addend) copy.emplace(spec.outputs[0], spec.inputs[2]);
  const bool rectifies = gemm.relu && !(product && product->has_relu());

  const auto body = [=](const Launch& launch) {
    Stream& stream = *launch.stream;
    void* d = launch.arguments[gemm.d.argument];
    if (copy) copy->run(stream, d, launch.arguments[2]);
    else if (!product) gpu_kernels::clear(stream, d, type.bytes());
    for (int64_t round = 0; product && round < gemm.rounds; ++round) {
      const auto first = [&](size_t argument, int64_t batch_stride) {
        return launch.get<char>(argument) +
               round * gemm.batch * batch_stride * static_cast<int64_t>(size_of(type.dtype));
      };
      product->run(first(gemm.a.argument, gemm.a.batch_stride), first(gemm.b.argument, gemm.b.batch_stride),
                   first(takes_addend ? 2 : gemm.d.argument, product->has_bias() ? 0 : gemm.d.batch_stride),
                   first(gemm.d.argument, gemm.d.batch_stride),
                   product->workspace_bytes() > 0 ? launch.workspace : nullptr, CudaStream::of(stream).native());
    }
    if (rectifies) gpu_kernels::rectify(stream, type.dtype, d, type.shape.elements());
  };
  if (!product) return make_kernel(body);
  return named(message("cuBLASLt{}{}", copy ? " (after a copy of the addend)" : "", rectifies ? " (then a ReLU)" : ""),
               also_moving(2 * type.bytes() * ((copy ? 1 : 0) + (rectifies ? 1 : 0)),
                           make_kernel(body, product->workspace_bytes())));
}

size_t cublas_version() { return cublasLtGetVersion(); }

}  // namespace hetu::cuda
