// The stand-ins for cuDNN's convolution in its three directions, and for the choice of their algorithms.
#include <algorithm>

#include "cudnn_support.h"

using namespace emulator;

namespace {

enum class Direction : uint8_t { Forward, Data, Filter };

/// The algorithms of one direction that take channels-last filters. Winograd's transform loses accuracy.
struct Algorithms {
  int exact;
  int winograd;
  int unsupported;
};

Algorithms algorithms_of(Direction direction) {
  if (direction == Direction::Forward)
    return {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
            CUDNN_CONVOLUTION_FWD_ALGO_DIRECT};
  if (direction == Direction::Data)
    return {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
            CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD};
  return {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
          CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD};
}

/// As (outputs, inputs of a group, height, width).
Array filters(cudnnFilterDescriptor_t description, const void* data) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  std::array<int, 4> e{};
  expect(
      cudnnGetFilter4dDescriptor(description, &type, &format, e.data(), &e[1], &e[2], &e[3]) == CUDNN_STATUS_SUCCESS &&
          format == CUDNN_TENSOR_NHWC,
      "only channels-last filters are emulated");
  const Extents stored{e[0], e[2], e[3], e[1]};
  return Array{dtype_from(type), stored, row_major(stored), data}.permuted({0, 3, 1, 2});
}

class Convolution {
 public:
  Convolution(Direction direction, cudnnConvolutionDescriptor_t description, Array x, Array w, Array y)
      : direction_(direction), x_(std::move(x)), w_(std::move(w)), y_(std::move(y)) {
    int rank = 0;
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t compute{};
    const bool known = cudnnGetConvolutionNdDescriptor(description, 2, &rank, padding_.data(), stride_.data(),
                                                       dilation_.data(), &mode, &compute) == CUDNN_STATUS_SUCCESS &&
                       cudnnGetConvolutionGroupCount(description, &groups_) == CUDNN_STATUS_SUCCESS &&
                       cudnnGetConvolutionMathType(description, &math_) == CUDNN_STATUS_SUCCESS;
    expect(known && rank == 2 && mode == CUDNN_CROSS_CORRELATION, "only cross-correlation over two axes is emulated");
    compute_ = dtype_from(compute);
  }

  cudnnStatus_t validate() const {
    Extents expected{x_.extents[0], w_.extents[0]};
    for (size_t axis = 0; axis < 2; ++axis) {
      const int64_t room =
          x_.extents[2 + axis] + 2 * int64_t{padding_[axis]} - ((w_.extents[2 + axis] - 1) * dilation_[axis] + 1);
      expected.push_back(room < 0 ? 0 : 1 + room / stride_[axis]);
    }
    if (y_.extents != expected || x_.extents[1] != w_.extents[1] * groups_ || w_.extents[0] % groups_ != 0 ||
        x_.dtype != w_.dtype || x_.dtype != y_.dtype)
      return CUDNN_STATUS_BAD_PARAM;
    const bool declines = has_quirk("no-convolution") || (is_half(x_.dtype) && has_quirk("no-half-convolution"));
    const bool channels_last = x_.strides[1] == 1 && y_.strides[1] == 1;
    return compute_ == (is_half(x_.dtype) ? DType::Float32 : x_.dtype) && channels_last && !declines
               ? CUDNN_STATUS_SUCCESS
               : CUDNN_STATUS_NOT_SUPPORTED;
  }

  cudnnStatus_t workspace_for(int algorithm, size_t* bytes) const {
    if (const cudnnStatus_t status = validate()) return status;
    const Algorithms known = algorithms_of(direction_);
    const bool suits_winograd =
        w_.extents[2] == 3 && w_.extents[3] == 3 && stride_ == Pair{1, 1} && dilation_ == Pair{1, 1};
    *bytes = w_.bytes() + static_cast<size_t>(algorithm);
    return algorithm == known.exact || (algorithm == known.winograd && suits_winograd) ? CUDNN_STATUS_SUCCESS
                                                                                       : CUDNN_STATUS_NOT_SUPPORTED;
  }

  /// The fastest come first, as from the real heuristic, and those are the ones that lose accuracy.
  template <class Ranked>
  cudnnStatus_t rank(int requested, int* returned, Ranked* ranking) const {
    if (const cudnnStatus_t status = validate()) return status;
    const Algorithms known = algorithms_of(direction_);
    const std::array<std::pair<int, cudnnMathType_t>, 4> order{{{known.exact, CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION},
                                                                {known.winograd, CUDNN_DEFAULT_MATH},
                                                                {known.exact, CUDNN_TENSOR_OP_MATH},
                                                                {known.unsupported, CUDNN_DEFAULT_MATH}}};
    *returned = std::min(requested, static_cast<int>(order.size()));
    for (size_t i = 0; i < static_cast<size_t>(*returned); ++i) {
      ranking[i] = {.algo = static_cast<decltype(Ranked::algo)>(order[i].first), .mathType = order[i].second};
      ranking[i].status = workspace_for(order[i].first, &ranking[i].memory);
    }
    return CUDNN_STATUS_SUCCESS;
  }

  cudnnStatus_t launch(cudnnHandle_t handle, int algorithm, void* workspace, size_t bytes, const void* alpha,
                       const void* beta) const {
    size_t needed = 0;
    if (const cudnnStatus_t status = workspace_for(algorithm, &needed)) return status;
    if (bytes < needed) return CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT;
    const Access scratch = operand("the workspace", workspace, bytes, kCudnnAlignment, true);
    const auto access = [](const char* name, const Array& array, bool writes) {
      return writes ? array.written(name, kCudnnAlignment) : array.read(name, kCudnnAlignment);
    };
    const std::vector accesses{access("x", x_, direction_ == Direction::Data),
                               access("w", w_, direction_ == Direction::Filter),
                               access("y", y_, direction_ == Direction::Forward), scratch};
    return enqueue(
        handle, accesses,
        [*this, scratch, algorithm, alpha = host_scalar(alpha, compute_), beta = host_scalar(beta, compute_)] {
      scribble(scratch);
      run(algorithm, alpha, beta);
    });
  }

 private:
  using Pair = std::array<int, 2>;

  /// Channels last, with the groups outermost.
  Array by_group(const Array& array) const {
    const auto& [dtype, e, s, data] = array;
    return {dtype, {groups_, e[0], e[2], e[3], e[1] / groups_}, {s[1] * e[1] / groups_, s[0], s[2], s[3], s[1]}, data};
  }

  /// For each output pixel and each tap of the filter, the pixel of x that it meets, or -1.
  Extents taps() const {
    Extents pixels;
    const auto source = [&](size_t axis, int64_t output, int64_t tap) {
      const int64_t place = output * stride_[axis] + tap * dilation_[axis] - padding_[axis];
      return place < x_.extents[2 + axis] ? place : -1;
    };
    for (int64_t output = 0; output < y_.extents[2] * y_.extents[3]; ++output) {
      for (int64_t tap = 0; tap < w_.extents[2] * w_.extents[3]; ++tap) {
        const int64_t row = source(0, output / y_.extents[3], tap / w_.extents[3]);
        const int64_t column = source(1, output % y_.extents[3], tap % w_.extents[3]);
        pixels.push_back(row < 0 || column < 0 ? -1 : row * x_.extents[3] + column);
      }
    }
    return pixels;
  }

  void run(int algorithm, double alpha, double beta) const {
    const std::array arrays{by_group(y_), by_group(x_), w_.permuted({0, 2, 3, 1})};
    const auto unknown = static_cast<size_t>(direction_);
    std::array<Values, 3> values;
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = i == unknown ? Values(static_cast<size_t>(count_of(arrays[i].extents))) : arrays[i].load();
      if (x_.dtype != DType::Float32) continue;
      if (math_ == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) round_to(DType::Float16, values[i]);
      if (math_ != CUDNN_FMA_MATH || algorithm == algorithms_of(direction_).winograd) round_to_tf32(values[i]);
    }
    const Extents pixels = taps();
    for (int64_t image = 0; image < groups_ * x_.extents[0]; ++image) {
      const auto part = [&](size_t i, int64_t number, int64_t parts) {
        return values[i].data() + std::ssize(values[i]) / parts * number;
      };
      run_image(pixels, part(0, image, groups_ * x_.extents[0]), part(1, image, groups_ * x_.extents[0]),
                part(2, image / x_.extents[0], groups_));
    }
    arrays[unknown].blend(std::move(values[unknown]), alpha, beta);
  }

  /// One group of one image, as a matmul over its patches.
  void run_image(const Extents& pixels, double* y, double* x, double* w) const {
    const int64_t channels = w_.extents[1];
    const int64_t outputs = w_.extents[0] / groups_;
    const int64_t positions = y_.extents[2] * y_.extents[3];
    const int64_t patch = channels * w_.extents[2] * w_.extents[3];
    Values patches(static_cast<size_t>(positions * patch));
    if (direction_ == Direction::Data) multiply(compute_, positions, patch, outputs, {y}, {w}, patches.data());
    for (int64_t i = 0; i < std::ssize(pixels); ++i) {
      if (pixels[i] < 0) continue;
      double* pixel = x + pixels[i] * channels;
      double* copy = patches.data() + i * channels;
      if (direction_ == Direction::Data) std::transform(pixel, pixel + channels, copy, pixel, std::plus());
      else std::copy_n(pixel, channels, copy);
    }
    if (direction_ == Direction::Forward) multiply(compute_, positions, outputs, patch, {patches.data()}, {w, true}, y);
    if (direction_ != Direction::Filter) return;
    Values term(static_cast<size_t>(outputs * patch));
    multiply(compute_, outputs, patch, positions, {y, true}, {patches.data()}, term.data());
    std::transform(term.begin(), term.end(), w, w, std::plus());
  }

  Direction direction_;
  Array x_;
  Array w_;
  Array y_;
  Pair padding_{};
  Pair stride_{};
  Pair dilation_{};
  int groups_ = 1;
  cudnnMathType_t math_{};
  DType compute_{};
};

using Images = cudnnTensorDescriptor_t;
using Filters = cudnnFilterDescriptor_t;
using Description = cudnnConvolutionDescriptor_t;

Convolution described(cudnnHandle_t handle, Direction direction, Description convolution, Images x, Filters w,
                      Images y) {
  context_of(handle);
  return {direction, convolution, images(x, nullptr), filters(w, nullptr), images(y, nullptr)};
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, Images x, Filters w, Description convolution,
                                                     Images y, int requested, int* returned,
                                                     cudnnConvolutionFwdAlgoPerf_t* ranking) {
  const Call call;
  return described(handle, Direction::Forward, convolution, x, w, y).rank(requested, returned, ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t handle, Filters w, Images dy,
                                                          Description convolution, Images dx, int requested,
                                                          int* returned, cudnnConvolutionBwdDataAlgoPerf_t* ranking) {
  const Call call;
  return described(handle, Direction::Data, convolution, dx, w, dy).rank(requested, returned, ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t handle, Images x, Images dy,
                                                            Description convolution, Filters dw, int requested,
                                                            int* returned,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* ranking) {
  const Call call;
  return described(handle, Direction::Filter, convolution, x, dw, dy).rank(requested, returned, ranking);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, Images x, Filters w,
                                                      Description convolution, Images y,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  const Call call;
  return described(handle, Direction::Forward, convolution, x, w, y).workspace_for(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t handle, Filters w, Images dy,
                                                           Description convolution, Images dx,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  const Call call;
  return described(handle, Direction::Data, convolution, dx, w, dy).workspace_for(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t handle, Images x, Images dy,
                                                             Description convolution, Filters dw,
                                                             cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  const Call call;
  return described(handle, Direction::Filter, convolution, x, dw, dy).workspace_for(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Images x_layout, const void* x,
                                      Filters w_layout, const void* w, Description convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t bytes,
                                      const void* beta, Images y_layout, void* y) {
  const Call call;
  return Convolution(Direction::Forward, convolution, images(x_layout, x), filters(w_layout, w), images(y_layout, y))
      .launch(handle, algorithm, workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filters w_layout, const void* w,
                                           Images dy_layout, const void* dy, Description convolution,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, size_t bytes,
                                           const void* beta, Images dx_layout, void* dx) {
  const Call call;
  return Convolution(Direction::Data, convolution, images(dx_layout, dx), filters(w_layout, w), images(dy_layout, dy))
      .launch(handle, algorithm, workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Images x_layout, const void* x,
                                             Images dy_layout, const void* dy, Description convolution,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t bytes,
                                             const void* beta, Filters dw_layout, void* dw) {
  const Call call;
  return Convolution(Direction::Filter, convolution, images(x_layout, x), filters(dw_layout, dw), images(dy_layout, dy))
      .launch(handle, algorithm, workspace, bytes, alpha, beta);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
