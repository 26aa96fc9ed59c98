#include "cpu/simd/reduction_routines.h"

#include "cpu/simd/reducing.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

using namespace reducing;

template <class T>
void squares_of_rows(double* totals, const T* x, int64_t row_stride, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row) totals[row] += squares_of_run(x + row * row_stride, rows.width);
}

template <class T>
void squares_of_columns(double* __restrict totals, const T* x, int64_t row_stride, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const T* from = x + row * row_stride;
    for (int64_t i = 0; i < rows.width; ++i) totals[i] += static_cast<double>(from[i]) * from[i];
  }
}

template <class T>
constexpr ReductionRoutines<T> kRoutines{.sum = {of_rows<Sum, T>, of_columns<Sum, T>},
                                         .maximum = {of_rows<Maximum, T>, of_columns<Maximum, T>},
                                         .squares = {squares_of_rows<T>, squares_of_columns<T>}};

}  // namespace

const ReductionRoutines<float>& float_reduction_routines() { return kRoutines<float>; }
const ReductionRoutines<double>& double_reduction_routines() { return kRoutines<double>; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
