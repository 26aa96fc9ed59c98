// How the libraries' stand-ins compute: they read each operand into a dense array of doubles, and round as they write.
#pragma once

#include "hetu/core/dtype.h"
#include "memory.h"

namespace emulator {

using hetu::DType;
using Extents = std::vector<int64_t>;
using Values = std::vector<double>;

int64_t count_of(const Extents& extents);
Extents row_major(const Extents& extents);

/// Calls `visit(place, offset)` for each element in row-major order. `offset_of(axis, index)` is an index's share.
template <class Offset, class Visit>
void walk(const Extents& extents, const Offset& offset_of, const Visit& visit) {
  std::vector<Extents> shares(extents.size());
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    for (int64_t i = 0; i < extents[axis]; ++i) shares[axis].push_back(offset_of(axis, i));
  }
  const int64_t count = count_of(extents);
  for (int64_t place = 0; place < count;) {
    int64_t first = 0;
    int64_t outer = place / extents.back();
    for (size_t axis = extents.size() - 1; axis-- > 0; outer /= extents[axis])
      first += shares[axis][outer % extents[axis]];
    for (const int64_t share : shares.back()) visit(static_cast<size_t>(place++), first + share);
  }
}

/// A strided tensor, as a library's descriptor and a pointer give it.
struct Array {
  DType dtype = DType::Float32;
  Extents extents;
  Extents strides;
  const void* data = nullptr;

  size_t bytes() const;
  Array permuted(std::initializer_list<size_t> axes) const;

  Access read(std::string_view name, size_t alignment) const { return operand(name, data, bytes(), alignment); }
  Access written(std::string_view name, size_t alignment) const {
    return operand(name, data, bytes(), alignment, true);
  }

  Values load() const;
  void store(const Values& values) const;

  /// Stores `alpha * values + beta * old`. The old values are not read if `beta` is 0.
  void blend(Values values, double alpha, double beta) const;
};

/// A scaling factor in host memory: a double for float64, and a float otherwise.
double host_scalar(const void* pointer, DType dtype);

void round_to(DType dtype, Values& values);
void round_to_tf32(Values& values);

struct Factor {
  const double* data;
  bool transposed = false;
};

/// Row-major c = a b, summed in float64 if `dtype` is that, and otherwise in float32.
void multiply(DType dtype, int64_t rows, int64_t columns, int64_t inner, Factor a, Factor b, double* c);

}  // namespace emulator
