#include "array.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/elements.h"
#include "cpu/blas.h"

namespace emulator {
namespace {

template <class T>
void multiply_as(int64_t rows, int64_t columns, int64_t inner, Factor a, Factor b, double* c) {
  const std::vector<T> left(a.data, a.data + rows * inner);
  const std::vector<T> right(b.data, b.data + inner * columns);
  std::vector<T> result(static_cast<size_t>(rows * columns));
  hetu::cpu_kernels::gemm<T>({rows, columns, inner}, {left.data(), {a.transposed, a.transposed ? rows : inner}},
                             {right.data(), {b.transposed, b.transposed ? inner : columns}}, result.data(), columns,
                             false);
  std::ranges::copy(result, c);
}

}  // namespace

int64_t count_of(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

Extents row_major(const Extents& extents) {
  Extents strides(extents.size());
  std::exclusive_scan(extents.rbegin(), extents.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

size_t Array::bytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) last += (extents[axis] - 1) * strides[axis];
  return count_of(extents) == 0 ? 0 : static_cast<size_t>(last + 1) * size_of(dtype);
}

Array Array::permuted(std::initializer_list<size_t> axes) const {
  Array result{.dtype = dtype, .data = data};
  for (const size_t axis : axes) {
    result.extents.push_back(extents[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Values Array::load() const {
  Values values(static_cast<size_t>(count_of(extents)));
  hetu::with_element(dtype, [&]<class T>(T) {
    walk(extents, [&](size_t axis, int64_t i) { return i * strides[axis]; }, [&](size_t place, int64_t offset) {
      values[place] = hetu::convert<double>(static_cast<const T*>(data)[offset]);
    });
  });
  return values;
}

void Array::store(const Values& values) const {
  expect(std::ssize(values) == count_of(extents), "a result does not have the size of its tensor");
  hetu::with_element(dtype, [&]<class T>(T) {
    walk(extents, [&](size_t axis, int64_t i) { return i * strides[axis]; }, [&](size_t place, int64_t offset) {
      static_cast<T*>(const_cast<void*>(data))[offset] = hetu::convert<T>(values[place]);
    });
  });
}

void Array::blend(Values values, double alpha, double beta) const {
  const Values old = beta != 0 ? load() : Values();
  for (size_t i = 0; i < values.size(); ++i) values[i] = alpha * values[i] + (beta != 0 ? beta * old[i] : 0);
  store(values);
}

double host_scalar(const void* pointer, DType dtype) {
  expect(pointer != nullptr && !is_on_device(pointer), "a scalar must be in host memory");
  return dtype == DType::Float64 ? *static_cast<const double*>(pointer) : *static_cast<const float*>(pointer);
}

void round_to(DType dtype, Values& values) {
  hetu::with_element(dtype, [&]<class T>(T) {
    for (double& value : values) value = hetu::convert<double>(hetu::convert<T>(value));
  });
}

void round_to_tf32(Values& values) {
  constexpr uint32_t kDropped = 0x1fff;
  for (double& value : values) {
    if (!std::isfinite(value)) continue;
    value = std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + kDropped / 2) & ~kDropped);
  }
}

void multiply(DType dtype, int64_t rows, int64_t columns, int64_t inner, Factor a, Factor b, double* c) {
  (dtype == DType::Float64 ? multiply_as<double> : multiply_as<float>)(rows, columns, inner, a, b, c);
}

}  // namespace emulator
