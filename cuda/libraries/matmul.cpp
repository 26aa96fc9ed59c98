// Matrix products through cuBLASLt. A bias, an activation and a factor's sums go into its epilogue where it has a
// kernel for that, and are otherwise launches of their own.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "backend/traffic.h"
#include "driver/cuda_stream.h"
#include "hetu/core/tensor.h"
#include "kernels/gemm_arguments.h"
#include "kernels/kernels.h"
#include "libraries/libraries.h"

namespace hetu::cuda {
namespace {

using gpu_kernels::Activation;
using gpu_kernels::GemmArguments;
using Addend = GemmArguments::Addend;
using Sums = GemmArguments::Sums;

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

/// Which of a product's other work its own kernel does.
struct Epilogue {
  bool adds_bias = false;
  bool activates = false;
  bool sums = false;

  bool operator==(const Epilogue&) const = default;

  uint32_t code(const GemmArguments& gemm) const {
    uint32_t bits = adds_bias ? CUBLASLT_EPILOGUE_BIAS : 0;
    if (sums) bits |= gemm.sums == Sums::OfA ? CUBLASLT_EPILOGUE_BGRADA : CUBLASLT_EPILOGUE_BGRADB;
    const Activation activation = activates ? gemm.activation : Activation::None;
    if (activation == Activation::Relu) bits |= CUBLASLT_EPILOGUE_RELU;
    if (activation == Activation::Gelu) bits |= gemm.auxiliary ? CUBLASLT_EPILOGUE_GELU_AUX : CUBLASLT_EPILOGUE_GELU;
    if (activation == Activation::GeluGradient) bits |= CUBLASLT_EPILOGUE_DGELU;
    return bits != 0 ? bits : uint32_t{CUBLASLT_EPILOGUE_DEFAULT};
  }
};

/// Those that are worth asking for, the fullest first.
std::vector<Epilogue> epilogues_for(const GemmArguments& gemm) {
  const bool bias = gemm.addend == Addend::Bias;
  // Its tanh need not have the digits of float32.
  const bool takes_gelu = is_half(gemm.d.dtype) && (!gemm.auxiliary || gemm.auxiliary->leading > 0);
  std::vector<Epilogue> epilogues;
  if (gemm.activation == Activation::Relu || (gemm.activation != Activation::None && takes_gelu))
    epilogues.push_back({.adds_bias = bias && gemm.activation != Activation::GeluGradient, .activates = true});
  if (gemm.sums != Sums::None && is_half(gemm.a.dtype)) epilogues.push_back({.sums = true});
  if (bias) epilogues.push_back({.adds_bias = true});
  epilogues.emplace_back();
  return epilogues;
}

/// The descriptors live in this object, so that a launch can copy one without allocating.
class Product {
 public:
  /// An addend that is neither C nor the epilogue's bias must have been copied to D.
  Product(const GemmArguments& gemm, bool tf32, Epilogue epilogue) : gemm_(gemm), epilogue_(epilogue) {
    const bool is_double = gemm.a.dtype == DType::Float64;
    // Matrices in half precision are summed in float32, which is then the type of the scalars too.
    const cublasComputeType_t single =
        tf32 && !is_half(gemm.a.dtype) ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescInit(&operation_, is_double ? CUBLAS_COMPUTE_64F : single,
                                 is_double ? CUDA_R_64F : CUDA_R_32F),
          "describe a product");
    const auto flag = [](const GemmArguments::Matrix& m) -> int32_t {
      return m.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, flag(gemm.a));
    describe(CUBLASLT_MATMUL_DESC_TRANSB, flag(gemm.b));
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue.code(gemm));
    // The heuristic reads only the alignment from these addresses.
    if (has_vector()) describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{gemm.vector_alignment});
    if (has_auxiliary()) {
      describe(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, uintptr_t{gemm.auxiliary->alignment});
      describe(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, gemm.auxiliary->leading);
    }
    describe(a_, gemm.a);
    describe(b_, gemm.b);
    describe(c_, gemm.c);
    describe(d_, gemm.d);
  }

  const Epilogue& epilogue() const { return epilogue_; }
  size_t workspace_bytes() const { return chosen_.workspaceSize; }

  /// False if cuBLASLt has no kernel for it.
  bool choose_algorithm() {
    handle_ = current_handle();
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference), "describe a preference");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // The other schemes would round partial sums to the output's type.
    if (is_half(gemm_.d.dtype))
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm_.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm_.b.alignment);
    // Some versions take the bias to be aligned as D is.
    const uint32_t alignment = std::min({gemm_.c.alignment, gemm_.d.alignment, gemm_.vector_alignment});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &a_, &b_, &c_, &d_, &preference, 1, &chosen_, &found);
    const bool optional_epilogue = epilogue_ != Epilogue{} && status == CUBLAS_STATUS_INVALID_VALUE;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || optional_epilogue) return false;
    check(status, "choose an algorithm");
    return found > 0 && (!epilogue_.activates || gemm_.activation != Activation::Relu || keeps_nan());
  }

  void run(std::span<void* const> arguments, void* workspace, cudaStream_t stream) const {
    Product copy = *this;
    if (has_vector())
      copy.describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue_.sums ? arguments.back() : arguments[2]);
    if (has_auxiliary()) copy.describe(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, arguments[gemm_.auxiliary->argument]);
    const bool reads_c = gemm_.addend != Addend::None && !epilogue_.adds_bias;
    for (int64_t round = 0; round < gemm_.rounds; ++round) {
      const auto first = [&](const GemmArguments::Matrix& m) {
        return static_cast<char*>(arguments[m.argument]) +
               round * gemm_.batch * m.batch_stride * static_cast<int64_t>(size_of(m.dtype));
      };
      check(cublasLtMatmul(handle_, &copy.operation_, scalar(true, gemm_.d.dtype), first(gemm_.a), &copy.a_,
                           first(gemm_.b), &copy.b_, scalar(reads_c, gemm_.d.dtype), first(gemm_.c), &copy.c_,
                           first(gemm_.d), &copy.d_, &chosen_.algo, workspace_bytes() > 0 ? workspace : nullptr,
                           workspace_bytes(), stream),
            "multiply");
    }
  }

 private:
  bool has_vector() const { return epilogue_.adds_bias || epilogue_.sums; }
  bool has_auxiliary() const { return epilogue_.activates && gemm_.auxiliary; }

  template <class T>
  void describe(cublasLtMatmulDescAttributes_t attribute, const T& value) {
    set(cublasLtMatmulDescSetAttribute, &operation_, attribute, value);
  }

  void describe(cublasLtMatrixLayoutOpaque_t& layout, const GemmArguments::Matrix& matrix) const {
    check(cublasLtMatrixLayoutInit(&layout, type_of(matrix.dtype), static_cast<uint64_t>(matrix.rows),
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
    const DType dtype = gemm_.d.dtype;
    const int64_t largest = std::max({span(gemm_.a), span(gemm_.b), span(gemm_.c), span(gemm_.d)});
    const Tensor nans = Tensor::empty({largest}, dtype, device);
    const Tensor result = Tensor::empty({span(gemm_.d)}, dtype, device);
    const Tensor workspace = Tensor::empty({static_cast<int64_t>(workspace_bytes())}, DType::UInt8, device);
    cuda::check(cudaMemsetAsync(nans.data(), 0xff, nans.bytes(), cudaStreamPerThread), "fill memory");
    std::vector<void*> arguments(gemm_.d.argument, nans.data());
    arguments.push_back(result.data());
    Product one_round = *this;
    one_round.gemm_.rounds = 1;
    one_round.run(arguments, workspace.data(), cudaStreamPerThread);
    cuda::check(cudaStreamSynchronize(cudaStreamPerThread), "finish a product");
    return std::isnan(result.rows(0, 1).item());
  }

  GemmArguments gemm_;
  Epilogue epilogue_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t c_{};
  cublasLtMatrixLayoutOpaque_t d_{};
  cublasLtMatmulHeuristicResult_t chosen_{};
};

/// With the fullest epilogue that there is a kernel for. Empty if there is nothing to multiply, or no kernel.
std::optional<Product> choose_product(const GemmArguments& gemm, bool tf32) {
  if (gemm.inner == 0) return std::nullopt;
  const int64_t largest = std::max(
      {gemm.inner, gemm.d.rows, gemm.d.columns, gemm.a.leading, gemm.b.leading, gemm.c.leading, gemm.d.leading});
  require(largest <= INT32_MAX, ErrorKind::Shape, "a product has a side or stride of {}, but at most {} is possible",
          largest, INT32_MAX);
  for (const Epilogue epilogue : epilogues_for(gemm)) {
    Product product(gemm, tf32, epilogue);
    if (is_dry_run() || product.choose_algorithm()) return product;
  }
  return std::nullopt;
}

class MatmulKernel final : public Kernel {
 public:
  explicit MatmulKernel(const KernelSpec& spec) : gemm_(spec), product_(choose_product(gemm_, spec.tf32)) {
    const View& result = spec.outputs[0];
    const Epilogue epilogue = product_ ? product_->epilogue() : Epilogue{};
    implementation.name = "cuBLASLt";
    const bool takes_addend = product_ && (gemm_.addend == Addend::Matrix || epilogue.adds_bias);
    if (gemm_.addend != Addend::None && !takes_addend) {
      addend_copy_.emplace(result, spec.inputs[2]);
      note("after a copy of the addend", 2 * result.type.bytes());
    } else if (!product_) {
      zeros_.emplace(result, 0);
    }
    if (gemm_.activation != Activation::None && !epilogue.activates) {
      const View& auxiliary = gemm_.activation == Activation::Gelu ? spec.outputs.back() : spec.inputs.back();
      activation_.emplace(gemm_.activation, result, gemm_.auxiliary ? &auxiliary : nullptr);
      note(gemm_.activation == Activation::Relu ? "then a ReLU" : "then a GELU", 2 * result.type.bytes());
    }
    WorkspaceLayout layout;
    if (gemm_.sums != Sums::None && !epilogue.sums) prepare_sums(spec, layout);
    const auto bytes_for = [](const std::optional<Product>& product) {
      return product ? product->workspace_bytes() : 0;
    };
    scratch_ = layout.add<char>(static_cast<int64_t>(std::max(bytes_for(product_), bytes_for(summing_))));
    workspace_bytes = layout.bytes;
    if (!product_) implementation.name = "Hetu";
  }

  bool is_declined() const { return gemm_.inner > 0 && (!product_ || (ones_ && !summing_)); }

  void launch(const Launch& launch) const override {
    Stream& stream = *launch.stream;
    cudaStream_t native = CudaStream::of(stream).native();
    void* d = launch.arguments[gemm_.d.argument];
    void* scratch = workspace_bytes > 0 ? scratch_.in(launch) : nullptr;
    if (addend_copy_) addend_copy_->run(stream, d, launch.arguments[2]);
    if (zeros_) zeros_->run(stream, d);
    if (product_) product_->run(launch.arguments, scratch, native);
    if (activation_)
      activation_->run(stream, d, gemm_.auxiliary ? launch.arguments[gemm_.auxiliary->argument] : nullptr);
    if (zero_sums_) zero_sums_->run(stream, launch.arguments.back());
    if (!summing_) return;
    ones_->run(stream, launch.workspace);
    summing_->run(std::array{launch.workspace, launch.arguments[summed_input()], launch.arguments.back()}, scratch,
                  native);
  }

 private:
  void note(std::string_view further_launch, size_t bytes) {
    implementation.name += message(" ({})", further_launch);
    implementation.traffic.extra += bytes;
  }

  size_t summed_input() const { return gemm_.sums == Sums::OfA ? gemm_.a.argument : gemm_.b.argument; }

  /// A row of ones, at the start of the workspace, times the factor.
  void prepare_sums(const KernelSpec& spec, WorkspaceLayout& layout) {
    if (gemm_.inner == 0) {
      zero_sums_.emplace(spec.outputs[1], 0);
      return;
    }
    View factor = spec.inputs[summed_input()];
    if (gemm_.sums == Sums::OfB) {
      std::swap(factor.type.shape[0], factor.type.shape[1]);
      std::swap(factor.strides[0], factor.strides[1]);
    }
    const View ones{{factor.dtype(), {1, gemm_.inner}}, {gemm_.inner, 1}};
    layout.add<char>(static_cast<int64_t>(ones.type.bytes()));
    ones_.emplace(ones, 1);
    summing_ = choose_product({ones, factor, spec.outputs[1]}, false);
    note("then a product for the sums", factor.type.bytes());
  }

  GemmArguments gemm_;
  std::optional<Product> product_;
  std::optional<gpu_kernels::StridedCopy> addend_copy_;
  std::optional<gpu_kernels::StridedFill> zeros_;
  std::optional<gpu_kernels::ActivationLaunch> activation_;
  std::optional<gpu_kernels::StridedFill> zero_sums_;
  std::optional<gpu_kernels::StridedFill> ones_;
  std::optional<Product> summing_;
  WorkspaceLayout::Array<char> scratch_;
};

}  // namespace

Offer cublas_matmul(const KernelSpec& spec) {
  auto kernel = std::make_unique<MatmulKernel>(spec);
  if (kernel->is_declined()) return message("cuBLASLt has no kernel for it in {}", name_of(spec.inputs[0].dtype()));
  return Prepared(std::move(kernel));
}

size_t cublas_version() { return cublasLtGetVersion(); }

}  // namespace hetu::cuda
