#include "tables/int8_rows.h"

#include <algorithm>
#include <cmath>

#include "hetu/core/error.h"

namespace hetu {

Tensor to_int8_rows(const Tensor& matrix) {
  const Tensor wide = matrix.to(cpu()).to(DType::Float32);
  const auto width = static_cast<size_t>(wide.shape()[1]);
  const Tensor narrow = Tensor::empty(int8_rows_of(wide.type()).shape, DType::Int8);
  auto* out = static_cast<int8_t*>(narrow.data());
  for (int64_t number = 0; number < wide.shape()[0]; ++number) {
    const auto row = wide.values<float>().subspan(static_cast<size_t>(number) * width, width);
    float largest = 0;
    for (const float value : row) largest = std::isnan(value) ? INFINITY : std::max(largest, std::fabs(value));
    const double exponent = std::max<double>(std::ceil(std::log(largest / INT8_MAX) / kLogOfScaleStep), INT8_MIN);
    require(exponent <= INT8_MAX, ErrorKind::Value, "a row has a value that is not finite, or too large for int8");
    const auto inverse = static_cast<float>(std::exp(-exponent * kLogOfScaleStep));
    for (const float value : row) *out++ = static_cast<int8_t>(std::lrint(value * inverse));
    *out++ = static_cast<int8_t>(exponent);
  }
  return narrow;
}

}  // namespace hetu
