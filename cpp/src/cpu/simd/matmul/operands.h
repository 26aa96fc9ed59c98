// Finding and reading the elements of a product's operands, whatever their formats.
#pragma once

#include "cpu/simd/matmul/gemm_routines.h"
#include "cpu/simd/register_tile.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {

inline constexpr int64_t kWidth = kLanes<float>;

inline int64_t parts_of(int64_t count, int64_t size) { return (count + size - 1) / size; }
inline int64_t rounded_up(int64_t count, int64_t unit) { return parts_of(count, unit) * unit; }

inline int64_t bytes_of(FloatFormat format) { return format == FloatFormat::Float32 ? 4 : 2; }

inline const void* moved(const void* data, int64_t bytes) { return static_cast<const char*>(data) + bytes; }
inline void* moved(void* data, int64_t bytes) { return static_cast<char*>(data) + bytes; }

/// An element of matrix `number` of the batch.
template <class Pointer>
Pointer at(const StridedMatrix<Pointer>& matrix, int64_t row, int64_t column, int64_t number = 0) {
  return moved(matrix.data,
               (row * matrix.row + column * matrix.column + number * matrix.next) * bytes_of(matrix.format));
}

template <class Pointer>
StridedMatrix<Pointer> from(StridedMatrix<Pointer> matrix, int64_t row, int64_t column, int64_t number = 0) {
  if (matrix.data != nullptr) matrix.data = at(matrix, row, column, number);
  return matrix;
}

inline Epilogue from(const Epilogue& epilogue, int64_t row, int64_t column, int64_t number = 0) {
  return {{from(epilogue.addends[0], row, column, number), from(epilogue.addends[1], row, column, number)},
          epilogue.relu,
          from(epilogue.gate, row, column, number),
          epilogue.precision};
}

template <class Pointer>
StridedMatrix<Pointer> transposed(const StridedMatrix<Pointer>& matrix) {
  return {matrix.data, matrix.column, matrix.row, matrix.format, matrix.next};
}

/// Whether `holds` for each operand that the epilogue has.
template <class Holds>
bool all_operands(const Epilogue& epilogue, const Holds& holds) {
  const auto fits = [&](const Strided& matrix) { return matrix.data == nullptr || holds(matrix); };
  return fits(epilogue.addends[0]) && fits(epilogue.addends[1]) && fits(epilogue.gate);
}

inline Floats rectified(Floats x) { return x < 0 ? Floats{} : x; }
inline Floats gated(Floats x, Floats gate) { return gate > 0 ? x : Floats{}; }

/// Whether a factor is float32, and is multiplied as it is.
inline bool is_exact(const Strided& factor, const Gemm& gemm) {
  return factor.format == FloatFormat::Float32 && gemm.precision == FloatFormat::Float32;
}

/// Whether this level multiplies pairs of bf16 on this processor.
inline bool has_pairs() {
  static const bool kHas = kVectorBytes == 64 && has_bf16_arithmetic();
  return kHas;
}

/// Loads elements that lie in memory as `Stored`, and rounds them to `Precision`.
template <class Stored, class Precision = float>
struct Reader {
  using Element = Stored;

  template <class Lanes = AllLanes>
  [[gnu::always_inline]] static Floats load(const Element* from, Lanes lanes = {}) {
    return rounded_to<Precision>(load_floats(from, lanes));
  }
};

/// Calls `body` with the `Reader` of a factor.
template <class Body>
void with_reader(FloatFormat format, FloatFormat precision, const Body& body) {
  if (format == FloatFormat::BFloat16) body(Reader<BFloat16>{});
  else if (format == FloatFormat::Float16) body(Reader<Float16>{});
  else if (precision == FloatFormat::BFloat16) body(Reader<float, BFloat16>{});
  else if (precision == FloatFormat::Float16) body(Reader<float, Float16>{});
  else body(Reader<float>{});
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
