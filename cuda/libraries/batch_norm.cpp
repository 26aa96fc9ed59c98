// Batch normalisation of images through cuDNN.
#include "backend/traffic.h"
#include "kernels/kernels.h"
#include "kernels/norm_arguments.h"
#include "kernels/platform.h"
#include "libraries/cudnn_support.h"
#include "primitives/primitives.h"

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
    const gpu_kernels::NormArguments<float> a(launch);
    for (float* running : {a.means, a.variances}) {
      gpu_kernels::clear(*launch.stream, running, static_cast<size_t>(channels_) * sizeof(float));
    }
    check(
        cudnnBatchNormalizationForwardTraining(cudnn_for(launch), CUDNN_BATCHNORM_SPATIAL, scalar(true), scalar(false),
                                               images_, a.x, images_, a.y, parameters_, a.scale, a.bias, 1, a.means,
                                               a.variances, eps_, scratch_.in(launch, 0), scratch_.in(launch, 1)),
        "normalise a batch");
    gpu_kernels::scale(*launch.stream, a.variances, channels_, (count_ - 1) / count_);
  }

  void backward(const Launch& launch) const {
    const gpu_kernels::NormGradientArguments<float> a(launch);
    float* inverse = scratch_.in(launch);
    gpu_kernels::inverse_deviations(*launch.stream, inverse, a.variances, channels_, eps_);
    check(cudnnBatchNormalizationBackward(cudnn_for(launch), CUDNN_BATCHNORM_SPATIAL, scalar(true), scalar(false),
                                          scalar(true), scalar(false), images_, a.x, images_, a.dy, images_, a.dx,
                                          parameters_, a.scale, a.dscale, a.dbias, eps_, a.means, inverse),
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

Offer cudnn_batch_norm(const KernelSpec& spec) {
  const Shape& shape = spec.inputs[0].shape();
  if (const auto refusal = unsuitable_operands(spec)) return *refusal;
  if (shape.rank() != 4) return "cuDNN's batch norm is used for images only";
  if (shape[0] > kMostImages) return kTooManyImages;
  // It reads its images once for the sums, and again for the results.
  const size_t again = spec.inputs[0].type.bytes() * (&spec.primitive == &kBatchNorm ? 1 : 2);
  return named("cuDNN", also_moving(again, std::make_unique<BatchNorm>(spec)));
}

}  // namespace hetu::cuda
