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
  } else if (to_stride == 1 && from_stride == 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = convert<To>(in[i]);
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

void store_scalar(void* element, DType dtype, const Scalar& value) {
  if (value.integer) converter(dtype, DType::Int64)(element, 1, &*value.integer, 1, 1);
  else converter(dtype, DType::Float64)(element, 1, &value.number, 1, 1);
}

Scalar rounded_to(DType dtype, const Scalar& value) {
  return with_element(dtype, [&, floating = is_floating(dtype)]<class T>(T element) {
    element = value.integer ? convert<T>(*value.integer) : convert<T>(value.number);
    return floating ? Scalar(convert<double>(element)) : Scalar(convert<int64_t>(element));
  });
}

}  // namespace hetu
