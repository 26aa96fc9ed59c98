// Batch normalisation of images through cuDNN.
#include "kernels/kernels.h"
#include "kernels/platform.h"
#include "libraries/cudnn_support.h"
#include "ops/primitives.h"

namespace hetu::cuda {
namespace {

class BatchNorm final : public Kernel {
 public:
  explicit BatchNorm(const KernelSpec& spec)
      : forward_(&spec.primitive == &kBatchNorm),
        channels_(spec.inputs[0].shape()[1]),
        count_(static_cast<double>(spec.inputs[0].elements()) / static_cast<double>(channels_)),
        eps_(spec.attributes.number("eps")),
        images_(spec.inputs[0].shape()) {
    check(cudnnCreateTensorDescriptor(parameters_.out()), "describe a tensor");
    check(cudnnDeriveBNTensorDescriptor(parameters_, images_, CUDNN_BATCHNORM_SPATIAL), "describe a tensor");
    WorkspaceLayout layout;
    scratch_ = layout.add<float>(channels_, 2);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override { forward_ ? forward(launch) : backward(launch); }

 private:
  // cuDNN tells the variance only by moving a running one: all the way, from zero, and to the unbiased value.
  void forward(const Launch& launch) const {
    auto* mean = launch.get<float>(4);
    auto* variance = launch.get<float>(5);
    for (float* running : {mean, variance}) {
      gpu_kernels::clear(*launch.stream, running, static_cast<size_t>(channels_) * sizeof(float));
    }
    check(cudnnBatchNormalizationForwardTraining(
              cudnn_for(launch), CUDNN_BATCHNORM_SPATIAL, scalar(true), scalar(false), images_, launch.arguments[0],
              images_, launch.arguments[3], parameters_, launch.arguments[1], launch.arguments[2], 1, mean, variance,
              eps_, scratch_.in(launch, 0), scratch_.in(launch, 1)),
          "normalise a batch");
    gpu_kernels::scale(*launch.stream, variance, channels_, (count_ - 1) / count_);
  }

  void backward(const Launch& launch) const {
    float* inverse = scratch_.in(launch);
    gpu_kernels::inverse_deviations(*launch.stream, inverse, launch.get<float>(4), channels_, eps_);
    check(cudnnBatchNormalizationBackward(
              cudnn_for(launch), CUDNN_BATCHNORM_SPATIAL, scalar(true), scalar(false), scalar(true), scalar(false),
              images_, launch.arguments[1], images_, launch.arguments[0], images_, launch.arguments[5], parameters_,
              launch.arguments[2], launch.arguments[6], launch.arguments[7], eps_, launch.arguments[3], inverse),
          "find a batch norm's gradients");
  }

  bool forward_;
  int64_t channels_;
  double count_;  // of each channel's values
  double eps_;
  Images images_;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> parameters_;
  WorkspaceLayout::Array<float> scratch_;
};

}  // namespace

Prepared prepare_batch_norm(const KernelSpec& spec) {
  const Shape& shape = spec.inputs[0].shape();
  return suits_cudnn(spec) && shape.rank() == 4 && shape[0] <= kMostImages ? std::make_unique<BatchNorm>(spec)
                                                                           : nullptr;
}

}  // namespace hetu::cuda
