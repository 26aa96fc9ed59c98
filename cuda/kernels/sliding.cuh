// The geometry of a window that slides over channels-last images.
#pragma once

#include "kernels/launch.cuh"
#include "primitives/window.h"

namespace hetu::gpu_kernels {

class Sliding {
 public:
  Sliding(const Window& window, const Shape& input, const Shape& output)
      : y_{input[2], output[2], window.kernel[0], window.stride[0], window.padding[0], window.dilation[0]},
        x_{input[3], output[3], window.kernel[1], window.stride[1], window.padding[1], window.dilation[1]} {}

  __device__ int64_t taps() const { return y_.kernel * x_.kernel; }

  // Pixels are counted through the batch, and taps through the window, both row by row.

  /// The input pixel under `tap` of the window at `pixel`; negative in the padding.
  __device__ int64_t input_at(int64_t pixel, int64_t tap) const {
    const int64_t y = y_.input_at(pixel / x_.output % y_.output, tap / x_.kernel);
    const int64_t x = x_.input_at(pixel % x_.output, tap % x_.kernel);
    return y < 0 || x < 0 ? -1 : (pixel / x_.output / y_.output * y_.input + y) * x_.input + x;
  }

  /// Calls `visit(input pixel, tap)` for what the window at `pixel` covers.
  template <class Visit>
  __device__ void for_inputs(int64_t pixel, Visit visit) const {
    const int64_t line = pixel / x_.output;
    for (int64_t i = 0; i < y_.kernel; ++i) {
      const int64_t y = y_.input_at(line % y_.output, i);
      for (int64_t j = 0; y >= 0 && j < x_.kernel; ++j) {
        const int64_t x = x_.input_at(pixel % x_.output, j);
        if (x >= 0) visit((line / y_.output * y_.input + y) * x_.input + x, i * x_.kernel + j);
      }
    }
  }

  /// Calls `visit(output pixel, tap)` for the windows that cover the input `pixel`.
  template <class Visit>
  __device__ void for_outputs(int64_t pixel, Visit visit) const {
    const int64_t line = pixel / x_.input;
    for (int64_t i = 0; i < y_.kernel; ++i) {
      const int64_t y = y_.output_at(line % y_.input, i);
      for (int64_t j = 0; y >= 0 && j < x_.kernel; ++j) {
        const int64_t x = x_.output_at(pixel % x_.input, j);
        if (x >= 0) visit((line / y_.input * y_.output + y) * x_.output + x, i * x_.kernel + j);
      }
    }
  }

 private:
  /// Its functions return a negative number for "none".
  struct Direction {
    __device__ int64_t input_at(int64_t position, int64_t tap) const {
      const int64_t place = position * stride - padding + tap * dilation;
      return place < input ? place : -1;
    }

    __device__ int64_t output_at(int64_t position, int64_t tap) const {
      const int64_t distance = position + padding - tap * dilation;
      return distance >= 0 && distance % stride == 0 && distance / stride < output ? distance / stride : -1;
    }

    int64_t input, output, kernel, stride, padding, dilation;
  };

  Direction y_;
  Direction x_;
};

}  // namespace hetu::gpu_kernels
