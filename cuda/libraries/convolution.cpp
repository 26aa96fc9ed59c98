// Convolution through cuDNN. Its heuristics choose an algorithm once for each shape, without running any.
#include <optional>

#include "backend/convolution_problem.h"
#include "backend/traffic.h"
#include "libraries/cudnn_support.h"

namespace hetu::cuda {
namespace {

using Unknown = Convolution::Unknown;

constexpr size_t kMostWorkspace = size_t{1} << 30;

struct Algorithm {
  int number = 0;
  cudnnMathType_t math = CUDNN_FMA_MATH;
  size_t workspace_bytes = 0;
};

// Their transforms spread an infinity beyond its windows, and give no exact zero for a window of zeros.
bool is_inexact(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
}

bool is_inexact(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT || algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING ||
         algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD ||
         algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED;
}

bool is_inexact(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED;
}

class CudnnConvolution final : public Kernel {
 public:
  /// Tensors in half precision are summed in float32.
  CudnnConvolution(const Convolution& problem, DType dtype, bool tf32)
      : p_(problem), half_(is_half(dtype)), tf32_(tf32), x_(p_.x.shape, dtype), y_(p_.y.shape, dtype) {
    const Shape& filter = p_.filter.shape;
    const Window& w = p_.window;
    check(cudnnCreateFilterDescriptor(filter_.out()), "describe a filter");
    check(cudnnSetFilter4dDescriptor(filter_, cudnn_type(dtype), CUDNN_TENSOR_NHWC, narrow(filter[0]),
                                     narrow(filter[1]), narrow(filter[2]), narrow(filter[3])),
          "describe a filter");
    check(cudnnCreateConvolutionDescriptor(convolution_.out()), "describe a convolution");
    check(cudnnSetConvolution2dDescriptor(convolution_, narrow(w.padding[0]), narrow(w.padding[1]), narrow(w.stride[0]),
                                          narrow(w.stride[1]), narrow(w.dilation[0]), narrow(w.dilation[1]),
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "describe a convolution");
    check(cudnnSetConvolutionGroupCount(convolution_, narrow(w.groups)), "describe a convolution");
  }

  /// Empty if cuDNN has none for this problem.
  std::optional<Algorithm> search(cudnnHandle_t handle) const {
    switch (p_.unknown) {
      case Unknown::Y:
        return first_usable<cudnnConvolutionFwdAlgoPerf_t>(
            cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize, handle, x_, filter_, y_);
      case Unknown::X:
        return first_usable<cudnnConvolutionBwdDataAlgoPerf_t>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                               cudnnGetConvolutionBackwardDataWorkspaceSize, handle,
                                                               filter_, y_, x_);
      case Unknown::Filter: break;
    }
    return first_usable<cudnnConvolutionBwdFilterAlgoPerf_t>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                             cudnnGetConvolutionBackwardFilterWorkspaceSize, handle, x_,
                                                             y_, filter_);
  }

  void use(const Algorithm& algorithm) {
    set_math(algorithm.math);
    algorithm_ = algorithm.number;
    workspace_bytes = algorithm.workspace_bytes;
  }

  void launch(const Launch& launch) const override {
    cudnnHandle_t handle = cudnn_for(launch);
    void* x = launch.arguments[p_.x.argument];
    void* filter = launch.arguments[p_.filter.argument];
    void* y = launch.arguments[p_.y.argument];
    void* workspace = workspace_bytes > 0 ? launch.workspace : nullptr;
    if (p_.unknown == Unknown::Y) {
      check(cudnnConvolutionForward(handle, scalar(true), x_, x, filter_, filter, convolution_,
                                    static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_), workspace, workspace_bytes,
                                    scalar(false), y_, y),
            "convolve");
    } else if (p_.unknown == Unknown::X) {
      check(cudnnConvolutionBackwardData(handle, scalar(true), filter_, filter, y_, y, convolution_,
                                         static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_), workspace,
                                         workspace_bytes, scalar(false), x_, x),
            "find a convolution's data gradient");
    } else {
      check(cudnnConvolutionBackwardFilter(handle, scalar(true), x_, x, y_, y, convolution_,
                                           static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_), workspace,
                                           workspace_bytes, scalar(false), filter_, filter),
            "find a convolution's filter gradient");
    }
  }

 private:
  void set_math(cudnnMathType_t math) const {
    check(cudnnSetConvolutionMathType(convolution_, math), "set the precision");
  }

  /// The three directions differ in their types, and in the order of the two known tensors and the unknown one.
  template <class Ranked, class Rank, class Size, class First, class Second, class Last>
  std::optional<Algorithm> first_usable(Rank rank, Size size, cudnnHandle_t handle, const First& first,
                                        const Second& second, const Last& last) const {
    // cuDNN's default allows TF32.
    const cudnnMathType_t for_float32 = tf32_ ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    const cudnnMathType_t allowed = half_ ? CUDNN_TENSOR_OP_MATH : for_float32;
    set_math(allowed);
    std::array<Ranked, 16> ranking{};
    int count = 0;
    const cudnnStatus_t status =
        rank(handle, first, second, convolution_, last, static_cast<int>(ranking.size()), &count, ranking.data());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED ||
        (half_ && CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_BAD_PARAM))
      return std::nullopt;
    check(status, "rank its algorithms");
    for (const Ranked& candidate : std::span(ranking).first(static_cast<size_t>(count))) {
      // Conversion would round to half precision.
      if (candidate.status != CUDNN_STATUS_SUCCESS || candidate.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION)
        continue;
      if (is_inexact(candidate.algo)) continue;
      Algorithm algorithm{candidate.algo, half_ || tf32_ ? candidate.mathType : allowed};
      set_math(algorithm.math);
      const bool usable = size(handle, first, second, convolution_, last, candidate.algo, &algorithm.workspace_bytes) ==
                          CUDNN_STATUS_SUCCESS;
      if (usable && algorithm.workspace_bytes <= kMostWorkspace) return algorithm;
    }
    return std::nullopt;
  }

  Convolution p_;
  bool half_;
  bool tf32_;
  Images x_;
  Images y_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> filter_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> convolution_;
  int algorithm_ = 0;
};

std::optional<Algorithm> algorithm_for(const CudnnConvolution& kernel, const Convolution& p, DType dtype, bool tf32) {
  static auto* const chosen = new std::map<std::string, std::optional<Algorithm>>;  // guarded by the handle
  const PlanningHandle handle;
  const std::string key =
      message("{} {} {} {} {} {} {} {} {}", current_device(), name_of(dtype), static_cast<int>(p.unknown), p.x.shape,
              p.filter.shape, p.window.padding, p.window.stride, p.window.dilation, static_cast<int>(tf32));
  if (const auto found = chosen->find(key); found != chosen->end()) return found->second;
  return chosen->emplace(key, kernel.search(handle)).first->second;
}

}  // namespace

Offer cudnn_convolution(const KernelSpec& spec) {
  const DType dtype = is_half(spec.outputs[0].dtype()) ? spec.outputs[0].dtype() : DType::Float32;
  if (const auto refusal = unsuitable_operands(spec, dtype)) return *refusal;
  if (is_dry_run()) {
    // Only the library knows its workspace. This leaves room for a copy of both inputs.
    const size_t workspace = spec.inputs[0].type.bytes() + spec.inputs[1].type.bytes();
    return named("cuDNN", planned_kernel(std::min(workspace, kMostWorkspace)));
  }
  const Convolution problem(spec);
  auto kernel = std::make_unique<CudnnConvolution>(problem, dtype, spec.tf32);
  const std::optional<Algorithm> algorithm = algorithm_for(*kernel, problem, dtype, spec.tf32);
  if (!algorithm)
    return message("cuDNN has no accurate algorithm for it in {} within 1 GiB of workspace", name_of(dtype));
  kernel->use(*algorithm);
  return named(message("cuDNN (algorithm {})", algorithm->number), std::move(kernel));
}

}  // namespace hetu::cuda
