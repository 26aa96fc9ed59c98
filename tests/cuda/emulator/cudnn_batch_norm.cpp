// The stand-ins for cuDNN's spatial batch normalisation in training, forward and backward.
#include <cmath>
#include <numeric>

#include "cudnn_support.h"

using namespace emulator;

namespace {

using Images = cudnnTensorDescriptor_t;

Array by_channel(Images layout, const void* data) { return images(layout, data).permuted({1, 0, 2, 3}); }

bool is_valid(cudnnBatchNormMode_t mode, const Array& x, std::initializer_list<Array> alike, const Array& scale,
              double eps) {
  expect(mode == CUDNN_BATCHNORM_SPATIAL, "only the spatial mode is emulated");
  for (const Array& other : alike) {
    if (other.dtype != x.dtype || other.extents != x.extents || other.strides != x.strides) return false;
  }
  return scale.extents == Extents{1, x.extents[0], 1, 1} &&
         scale.dtype == (is_half(x.dtype) ? DType::Float32 : x.dtype) && eps >= CUDNN_BN_MIN_EPSILON;
}

Array at(Array array, const void* data) {
  expect(data != nullptr, "calls that leave statistics out are not emulated");
  array.data = data;
  return array;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnBatchNormalizationForwardTraining(cudnnHandle_t handle, cudnnBatchNormMode_t mode,
                                                     const void* alpha_pointer, const void* beta_pointer,
                                                     Images x_layout, const void* x_data, Images y_layout, void* y_data,
                                                     Images parameters, const void* scale_data, const void* bias_data,
                                                     double factor, void* running_mean_data,
                                                     void* running_variance_data, double eps, void* mean_data,
                                                     void* inverse_data) {
  const Call call;
  const Array x = by_channel(x_layout, x_data);
  const Array y = by_channel(y_layout, y_data);
  const Array scale = images(parameters, scale_data);
  if (!is_valid(mode, x, {y}, scale, eps)) return CUDNN_STATUS_BAD_PARAM;
  const Array bias = at(scale, bias_data);
  const std::array results{at(scale, running_mean_data), at(scale, running_variance_data), at(scale, mean_data),
                           at(scale, inverse_data)};
  std::vector accesses{x.read("x", kCudnnAlignment), y.written("y", kCudnnAlignment),
                       scale.read("the scale", kCudnnAlignment), bias.read("the bias", kCudnnAlignment)};
  for (const Array& result : results) accesses.push_back(result.written("a statistic", kCudnnAlignment));
  const double alpha = host_scalar(alpha_pointer, x.dtype);
  const double beta = host_scalar(beta_pointer, x.dtype);
  return enqueue(handle, accesses, [=] {
    Values values = x.load();
    const Values scales = scale.load();
    const Values biases = bias.load();
    // The running averages are read even if the factor is 1, so a NaN there survives.
    std::array statistics{results[0].load(), results[1].load(), scales, scales};
    const size_t length = values.size() / scales.size();
    const auto count = static_cast<double>(length);
    for (size_t c = 0; c < scales.size(); ++c) {
      const std::span channel = std::span(values).subspan(c * length, length);
      const double mean = std::reduce(channel.begin(), channel.end()) / count;
      double squares = 0;
      for (const double value : channel) squares += (value - mean) * (value - mean);
      const double inverse = 1 / std::sqrt(squares / count + eps);
      for (double& value : channel) value = biases[c] + scales[c] * (value - mean) * inverse;
      statistics[0][c] = statistics[0][c] * (1 - factor) + mean * factor;
      statistics[1][c] = statistics[1][c] * (1 - factor) + squares / (count - 1) * factor;
      statistics[2][c] = mean;
      statistics[3][c] = inverse;
    }
    y.blend(values, alpha, beta);
    for (size_t i = 0; i < results.size(); ++i) results[i].store(statistics[i]);
  });
}

cudnnStatus_t cudnnBatchNormalizationBackward(cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* data_alpha,
                                              const void* data_beta, const void* parameter_alpha,
                                              const void* parameter_beta, Images x_layout, const void* x_data,
                                              Images dy_layout, const void* dy_data, Images dx_layout, void* dx_data,
                                              Images parameters, const void* scale_data, void* dscale_data,
                                              void* dbias_data, double eps, const void* mean_data,
                                              const void* inverse_data) {
  const Call call;
  const Array x = by_channel(x_layout, x_data);
  const Array dy = by_channel(dy_layout, dy_data);
  const Array dx = by_channel(dx_layout, dx_data);
  const Array scale = images(parameters, scale_data);
  if (!is_valid(mode, x, {dy, dx}, scale, eps)) return CUDNN_STATUS_BAD_PARAM;
  const Array mean = at(scale, mean_data);
  const Array inverse = at(scale, inverse_data);
  const Array dscale = at(scale, dscale_data);
  const Array dbias = at(scale, dbias_data);
  std::vector<Access> accesses;
  for (const Array& input : {x, dy, scale, mean, inverse}) accesses.push_back(input.read("an input", kCudnnAlignment));
  for (const Array& output : {dx, dscale, dbias}) accesses.push_back(output.written("a gradient", kCudnnAlignment));
  const std::array factors{host_scalar(data_alpha, x.dtype), host_scalar(data_beta, x.dtype),
                           host_scalar(parameter_alpha, x.dtype), host_scalar(parameter_beta, x.dtype)};
  return enqueue(handle, accesses, [=] {
    Values normalised = x.load();
    Values gradient = dy.load();
    const Values scales = scale.load();
    const Values means = mean.load();
    const Values inverses = inverse.load();
    Values scale_sums(scales.size());
    Values bias_sums(scales.size());
    const size_t length = gradient.size() / scales.size();
    for (size_t i = 0; i < gradient.size(); ++i) {
      const size_t c = i / length;
      normalised[i] = (normalised[i] - means[c]) * inverses[c];
      scale_sums[c] += gradient[i] * normalised[i];
      bias_sums[c] += gradient[i];
    }
    for (size_t i = 0; i < gradient.size(); ++i) {
      const size_t c = i / length;
      gradient[i] = scales[c] * inverses[c] *
                    (gradient[i] - (bias_sums[c] + normalised[i] * scale_sums[c]) / static_cast<double>(length));
    }
    dx.blend(gradient, factors[0], factors[1]);
    dscale.blend(scale_sums, factors[2], factors[3]);
    dbias.blend(bias_sums, factors[2], factors[3]);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
