// The stand-in for cuDNN's average pooling.
#include <algorithm>

#include "cudnn_support.h"

using namespace emulator;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling, const void* alpha_pointer,
                                  cudnnTensorDescriptor_t x_layout, const void* x_data, const void* beta_pointer,
                                  cudnnTensorDescriptor_t y_layout, void* y_data) {
  const Call call;
  cudnnPoolingMode_t mode{};
  cudnnNanPropagation_t nans{};
  int rank = 0;
  std::array<int, 2> window{};
  std::array<int, 2> padding{};
  std::array<int, 2> stride{};
  const cudnnStatus_t status =
      cudnnGetPoolingNdDescriptor(pooling, 2, &mode, &nans, &rank, window.data(), padding.data(), stride.data());
  expect(status == CUDNN_STATUS_SUCCESS && rank == 2 && mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
         "only averages over two axes that count the padding are emulated");
  const Array x = images(x_layout, x_data);
  const Array y = images(y_layout, y_data);
  if (x.dtype != y.dtype || x.extents[0] != y.extents[0] || x.extents[1] != y.extents[1]) return CUDNN_STATUS_BAD_PARAM;
  const double alpha = host_scalar(alpha_pointer, x.dtype);
  const double beta = host_scalar(beta_pointer, x.dtype);
  return enqueue(handle, {x.read("x", kCudnnAlignment), y.written("y", kCudnnAlignment)}, [=] {
    const auto covered = [&](size_t axis, int64_t output) {
      const int64_t first = output * stride[axis] - padding[axis];
      return std::pair(std::max<int64_t>(first, 0), std::min(first + window[axis], x.extents[2 + axis]));
    };
    const Values pixels = x.load();
    Values sums(static_cast<size_t>(count_of(y.extents)));
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t plane = i / y.extents[3] / y.extents[2];
      const auto [top, bottom] = covered(0, i / y.extents[3] % y.extents[2]);
      const auto [left, right] = covered(1, i % y.extents[3]);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column)
          sums[i] += pixels[(plane * x.extents[2] + row) * x.extents[3] + column];
      }
    }
    y.blend(sums, alpha / window[0] / window[1], beta);
  });
}
