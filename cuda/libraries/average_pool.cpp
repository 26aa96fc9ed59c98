#include "libraries/cudnn_support.h"
#include "primitives/window.h"

namespace hetu::cuda {
namespace {

class AveragePool final : public Kernel {
 public:
  explicit AveragePool(const KernelSpec& spec) : x_(spec.inputs[0].shape()), y_(spec.outputs[0].shape()) {
    const Window w(spec.attributes, spec.attributes.list("kernel"));
    check(cudnnCreatePoolingDescriptor(pooling_.out()), "describe a pooling");
    check(cudnnSetPooling2dDescriptor(pooling_, CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING, CUDNN_PROPAGATE_NAN,
                                      narrow(w.kernel[0]), narrow(w.kernel[1]), narrow(w.padding[0]),
                                      narrow(w.padding[1]), narrow(w.stride[0]), narrow(w.stride[1])),
          "describe a pooling");
  }

  void launch(const Launch& launch) const override {
    check(cudnnPoolingForward(cudnn_for(launch), pooling_, scalar(true), x_, launch.arguments[0], scalar(false), y_,
                              launch.arguments[1]),
          "pool");
  }

 private:
  Images x_;
  Images y_;
  Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor> pooling_;
};

}  // namespace

Offer cudnn_average_pool(const KernelSpec& spec) {
  if (const auto refusal = unsuitable_operands(spec)) return *refusal;
  if (std::ranges::max(spec.inputs[0].shape()) > kMostImages) return kTooManyImages;
  return named("cuDNN", std::make_unique<AveragePool>(spec));
}

}  // namespace hetu::cuda
