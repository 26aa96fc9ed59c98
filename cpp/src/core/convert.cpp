#include "core/convert.h"

#include <cstring>

#include "core/elements.h"

namespace hetu {
namespace {

template <class To, class From>
void convert_run(void* to, int64_t to_stride, const void* from, int64_t from_stride, int64_t count) {
  auto* out = static_cast<To*>(to);
  const auto* in = static_cast<const From*>(from);
  if (std::is_same_v<To, From> && to_stride == 1 && from_stride == 1) {
    if (count > 0) std::memmove(to, from, static_cast<size_t>(count) * sizeof(To));
  } else if (to_stride == 1 && from_stride == 0 && count > 0) {
    const To value = convert<To>(*in);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = value;
  } else {
    for (int64_t i = 0; i < count; ++i) out[i * to_stride] = convert<To>(in[i * from_stride]);
  }
}

}  // namespace

Converter converter(DType to, DType from) {
  return with_element(to, [from]<class To>(To) {
    return with_element(from, []<class From>(From) -> Converter { return convert_run<To, From>; });
  });
}

double rounded_to(DType dtype, double value) {
  alignas(8) char element[8];
  converter(dtype, DType::Float64)(element, 1, &value, 1, 1);
  converter(DType::Float64, dtype)(&value, 1, element, 1, 1);
  return value;
}

}  // namespace hetu
