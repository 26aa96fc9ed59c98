#include "cpu/kernels/matmul/zero_rows.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>

#include "core/parallel.h"

namespace hetu::cpu_kernels {
namespace {

using simd::FloatFormat;

bool may_leave_out(const simd::Gemm& gemm) {
  constexpr int64_t kLeastSide = 32;
  return !gemm.packed && !gemm.sums_b && std::min({gemm.rows, gemm.columns, gemm.inner}) >= kLeastSide &&
         gemm.rows * gemm.columns * gemm.inner >= int64_t{1} << 21;
}

/// An axis is cut only at multiples of this, which whole tiles fill, and so in few ways.
int64_t cutting_step(int64_t extent) { return ceil_div(extent, int64_t{32} * 48) * 48; }

template <class Pointer>
void move_on(simd::StridedMatrix<Pointer>& matrix, int64_t rows, int64_t matrices = 0) {
  using Byte = std::conditional_t<std::is_same_v<Pointer, void*>, char, const char>;
  const int64_t bytes = (rows * matrix.row + matrices * matrix.next) * (matrix.format == FloatFormat::Float32 ? 4 : 2);
  if (matrix.data != nullptr) matrix.data = static_cast<Byte*>(matrix.data) + bytes;
}

/// Matrix `number` of the batch, from this row of its result on.
simd::Gemm rest_of(simd::Gemm gemm, int64_t number, int64_t row) {
  for (simd::Strided* operand : {&gemm.a, &gemm.epilogue.addends[0], &gemm.epilogue.addends[1], &gemm.epilogue.gate})
    move_on(*operand, row, number);
  move_on(gemm.b, 0, number);
  move_on(gemm.c, row, number);
  gemm.rows -= row;
  gemm.count = 1;
  return gemm;
}

/// Whether no element's bits, without its sign, pass `most`.
template <class Bits>
bool has_at_most(const void* line, int64_t count, Bits most) {
  Bits signs = 0;
#pragma omp simd reduction(| : signs)
  for (int64_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const Bits*>(line) + i, sizeof bits);
    signs |= static_cast<Bits>(most - (bits & std::numeric_limits<Bits>::max()));
  }
  return signs >= 0;
}

/// A factor, as rows of `width`.
struct FactorRows {
  FactorRows transposed(int64_t rows) const {
    return {{matrix.data, matrix.column, matrix.row, matrix.format}, rows, precision};
  }

  bool has_only(Range rows, int32_t most) const {
    simd::Strided lines = matrix;
    move_on(lines, rows.begin);
    int64_t count = rows.size();
    int64_t length = width;
    if (lines.column != 1) {
      std::swap(lines.row, lines.column);
      std::swap(count, length);
    }
    for (; count > 0; --count, move_on(lines, 1)) {
      const bool holds = matrix.format == FloatFormat::Float32
                             ? has_at_most(lines.data, length, most)
                             : has_at_most(lines.data, length, static_cast<int16_t>(most));
      if (!holds) return false;
    }
    return true;
  }

  /// Also once they are rounded.
  bool are_finite(Range rows) const {
    if (matrix.format == FloatFormat::Float32)
      return has_only(rows, precision == FloatFormat::Float16 ? 0x477fe000 : 0x7f7f0000);
    return has_only(rows, matrix.format == FloatFormat::Float16 ? 0x7bff : 0x7f7f);
  }

  /// Of `count` rows, where to cut so that only zeros follow.
  int64_t filled(int64_t count) const {
    const int64_t step = cutting_step(count);
    int64_t end = count;
    while (matrix.column == 1 && end > 0 && has_only({end - 1, end}, 0)) --end;
    const int64_t cut = ceil_div(end, step) * step;
    return count - cut >= step / 2 ? cut : count;
  }

  simd::Strided matrix;
  int64_t width;
  FloatFormat precision;
};

/// What is left of one product.
struct FilledPart {
  int64_t rows;
  int64_t inner;
};

std::optional<FilledPart> filled_part(const simd::Gemm& gemm) {
  const FactorRows a{gemm.a, gemm.inner, gemm.precision};
  const FactorRows b{gemm.b, gemm.columns, gemm.precision};
  if (const int64_t rows = a.filled(gemm.rows); rows < gemm.rows && b.are_finite({0, gemm.inner}))
    return FilledPart{rows, gemm.inner};
  const FactorRows a_columns = a.transposed(gemm.rows);
  for (const auto& [cut, other] : {std::pair(b, a_columns), std::pair(a_columns, b)}) {
    if (const int64_t inner = cut.filled(gemm.inner); inner < gemm.inner && other.are_finite({inner, gemm.inner}))
      return FilledPart{gemm.rows, inner};
  }
  return std::nullopt;
}

simd::Gemm resized(simd::Gemm gemm, int64_t rows, int64_t inner, int64_t count = 1) {
  gemm.rows = rows;
  gemm.inner = inner;
  gemm.count = count;
  return gemm;
}

}  // namespace

void multiply_filled_rows(const simd::GemmRoutines& routines, const simd::Gemm& gemm, float* scratch) {
  int64_t done = 0;
  const auto multiply_whole = [&](int64_t end) {
    if (end > done) routines.multiply(resized(rest_of(gemm, done, 0), gemm.rows, gemm.inner, end - done), scratch);
  };
  for (int64_t number = 0; number < gemm.count && may_leave_out(gemm); ++number) {
    const simd::Gemm one = rest_of(gemm, number, 0);
    const std::optional<FilledPart> part = filled_part(one);
    if (!part) continue;
    multiply_whole(number);
    routines.multiply(resized(one, part->rows, part->inner), scratch);
    // The other rows still take their addends and activation.
    if (part->rows < gemm.rows)
      routines.multiply(resized(rest_of(one, 0, part->rows), gemm.rows - part->rows, 0), scratch);
    done = number + 1;
  }
  multiply_whole(gemm.count);
}

int64_t scratch_for_filled_rows(const simd::GemmRoutines& routines, const simd::Gemm& gemm) {
  int64_t most = routines.scratch_size(gemm);
  if (!may_leave_out(gemm)) return most;
  const auto allow = [&](int64_t rows, int64_t inner) {
    most = std::max(most, routines.scratch_size(resized(gemm, rows, inner)));
  };
  for (int64_t rows = 0; rows < gemm.rows; rows += cutting_step(gemm.rows)) {
    allow(rows, gemm.inner);
    allow(gemm.rows - rows, 0);
  }
  for (int64_t inner = 0; inner < gemm.inner; inner += cutting_step(gemm.inner)) allow(gemm.rows, inner);
  return most;
}

}  // namespace hetu::cpu_kernels
