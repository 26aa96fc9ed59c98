// Products that have too few rows, or too little work, for packed blocks to pay.
#include "cpu/simd/matmul/gemm_parts.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {
namespace {

constexpr int64_t kMostThinRows = kVectorBytes == 64 ? 4 : 2;
constexpr int64_t kThinColumns = 2048;  // whose sums are kept at a time
constexpr int64_t kThinFactors = 4096;  // of `a`, which are kept in float32 at a time
constexpr int64_t kFewestDotTerms = 64;
constexpr int kDots = 4;
constexpr int64_t kBytesAhead = 1024;
constexpr int64_t kCachedSize = 262144;  // up to which a matrix may well be in the cache

constexpr int64_t kTinyWork = 8192;
constexpr int64_t kTinyDepth = 16;
constexpr int64_t kTinyFactors = 2048;
constexpr int kTinyRows = 4;

/// Adds `Count` contiguous rows of `b`, each times its factor, to `sums`, which has room for whole vectors.
template <class Source, int Count>
void add_rows(float* sums, const float* factors, const Strided& b, int64_t columns) {
  const auto* rows = static_cast<const Source::Element*>(b.data);
  const int64_t stride = b.row;
  Floats x[Count];
  for (int k = 0; k < Count; ++k) x[k] = splat(factors[k]);
  for_vectors<float>(columns, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
    Floats sum = x[0] * Source::load(rows + i, lanes);
    for (int k = 1; k < Count; ++k) sum += x[k] * Source::load(rows + k * stride + i, lanes);
    store(sums + i, load(sums + i) + sum);
  });
}

/// Adds the sum of the lanes of each vector to its float.
[[gnu::always_inline]] inline void add_lanes(float* sums, const Floats (&vectors)[kDots]) {
  using Quad [[gnu::vector_size(16)]] = float;
  const auto halved = [](Floats x, Floats y) {
    constexpr std::make_integer_sequence<int, kWidth> kAll;
    return zipped<float, 0>(x, y, kAll) + zipped<float, 1>(x, y, kAll);
  };
  const Floats quads = halved(halved(vectors[0], vectors[2]), halved(vectors[1], vectors[3]));
  Quad total;
  __builtin_memcpy(&total, sums, sizeof total);
  for (int i = 0; i < kWidth; i += kDots) total += Quad{quads[i], quads[i + 1], quads[i + 2], quads[i + 3]};
  __builtin_memcpy(sums, &total, sizeof total);
}

/// Adds the products of the rows of `x` with the contiguous columns of `b`. The rows of both `sums` and `x` have room
/// for whole vectors.
template <class Source, int Rows = kMostThinRows>
void add_dots(float* sums, const float* x, const Strided& b, int64_t rows, int64_t depth, int64_t columns) {
  using Element = Source::Element;
  if constexpr (Rows > 1) {
    if (rows < Rows) return add_dots<Source, Rows - 1>(sums, x, b, rows, depth, columns);
  }
  const int64_t x_row = rounded_up(depth, kWidth);
  const int64_t ahead = kDots * b.column * larger(kBytesAhead / (depth * bytes_of(b.format)), 1);
  const bool fetches = depth * columns > kCachedSize;
  for (int64_t first = 0; first < columns; first += kDots) {
    const Element* sources[kDots];
    for (int i = 0; i < kDots; ++i)
      sources[i] = static_cast<const Element*>(b.data) + smaller(first + i, columns - 1) * b.column;
    Floats partial[Rows][kDots]{};
    for_vectors<float>(depth, [&](int64_t k, auto lanes) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int i = 0; i < kDots; ++i) {
        if (fetches) __builtin_prefetch(sources[i] + k + ahead, 0, 2);
        const Floats column = Source::load(sources[i] + k, lanes);
        for (int row = 0; row < Rows; ++row) partial[row][i] += load(x + row * x_row + k, lanes) * column;
      }
    });
    for (int row = 0; row < Rows; ++row) add_lanes(sums + row * rounded_up(columns, kWidth) + first, partial[row]);
  }
}

bool has_contiguous_columns(const Gemm& gemm) { return gemm.b.row == 1 && (gemm.b.column != 1 || gemm.columns == 1); }

int64_t thin_depth(const Gemm& gemm) { return smaller(gemm.inner, kThinFactors / gemm.rows / kWidth * kWidth); }
int64_t thin_sums(const Gemm& gemm) { return gemm.rows * rounded_up(smaller(gemm.columns, kThinColumns), kWidth); }

template <class Source>
void add_thin_block(float* sums, const float* x, const Strided& b, const Gemm& gemm, int64_t depth, int64_t columns) {
  if (has_contiguous_columns(gemm)) return add_dots<Source>(sums, x, b, gemm.rows, depth, columns);
  int64_t k = 0;
  for (; k + 8 <= depth; k += 8) add_rows<Source, 8>(sums, x + k, from(b, k, 0), columns);
  for (; k < depth; ++k) add_rows<Source, 1>(sums, x + k, from(b, k, 0), columns);
}

/// Some rows, from `top` on, of each of the batch's products. `b` has contiguous rows.
template <int Rows = kTinyRows>
void multiply_tiny_rows(const Gemm& gemm, int64_t top) {
  if constexpr (Rows > 1) {
    if (gemm.rows - top < Rows) return multiply_tiny_rows<Rows - 1>(gemm, top);
  }
  const Gemm own = gemm;  // which no store can change
  const auto* a = static_cast<const float*>(at(own.a, top, 0));
  const auto* b = static_cast<const float*>(own.b.data);
  auto* c = static_cast<float*>(at(own.c, top, 0));
  for (int64_t number = 0; number < own.count; ++number, a += own.a.next, b += own.b.next, c += own.c.next) {
    for_vectors<float>(own.columns, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
      Floats sums[Rows]{};
      for (int64_t k = 0; k < own.inner; ++k) {
        const Floats factor = load(b + k * own.b.row + i, lanes);
        for (int row = 0; row < Rows; ++row) sums[row] += a[row * own.a.row + k * own.a.column] * factor;
      }
      for (int row = 0; row < Rows; ++row) store(c + row * own.c.row + i, sums[row], lanes);
    });
  }
}

}  // namespace

bool is_thin(const Gemm& gemm) {
  if (gemm.packed || gemm.sums_b) return false;
  return gemm.rows == 1 ||
         (gemm.rows <= kMostThinRows && has_contiguous_columns(gemm) && gemm.inner >= kFewestDotTerms);
}

int64_t thin_scratch_size(const Gemm& gemm) {
  return 2 * thin_sums(gemm) + gemm.rows * rounded_up(thin_depth(gemm), kWidth);
}

void multiply_thin(const Gemm& gemm, float* scratch) {
  float* sums = scratch;
  float* later = sums + thin_sums(gemm);
  float* x = later + thin_sums(gemm);
  const int64_t most = thin_depth(gemm);
  const Epilogue rounding{.precision = gemm.precision};
  for (int64_t number = 0; number < gemm.count; ++number) {
    for (int64_t left = 0; left < gemm.columns; left += kThinColumns) {
      const int64_t columns = smaller(kThinColumns, gemm.columns - left);
      const int64_t sums_row = rounded_up(columns, kWidth);
      const int64_t count = gemm.rows * sums_row;
      __builtin_memset(sums, 0, static_cast<uint64_t>(count) * sizeof(float));
      for (int64_t k = 0; k < gemm.inner; k += most) {
        const int64_t depth = smaller(most, gemm.inner - k);
        finish({x, rounded_up(depth, kWidth), 1}, from(gemm.a, 0, k, number), rounding, gemm.rows, depth);
        // Each block is summed by itself: one running sum of a million like terms would be 0.2% off.
        if (k > 0) __builtin_memset(later, 0, static_cast<uint64_t>(count) * sizeof(float));
        with_reader(gemm.b.format, gemm.precision, [&](auto reader) {
          add_thin_block<decltype(reader)>(k > 0 ? later : sums, x, from(gemm.b, k, left, number), gemm, depth,
                                           columns);
        });
        for (int64_t i = 0; k > 0 && i < count; i += kWidth) store(sums + i, load(sums + i) + load(later + i));
      }
      finish(from(gemm.c, 0, left, number), {sums, sums_row, 1}, from(gemm.epilogue, 0, left, number), gemm.rows,
             columns);
    }
  }
}

bool is_tiny(const Gemm& gemm) {
  const auto is_float = [](FloatFormat format) { return format == FloatFormat::Float32; };
  const Epilogue& epilogue = gemm.epilogue;
  const int64_t factors = larger(gemm.inner, 1) * gemm.columns;
  return gemm.count > 1 && gemm.inner <= kTinyDepth && factors <= kTinyFactors && gemm.rows * factors <= kTinyWork &&
         is_float(gemm.a.format) && is_float(gemm.b.format) && is_float(gemm.c.format) && is_float(gemm.precision) &&
         is_float(epilogue.precision) && !epilogue.relu &&
         all_operands(epilogue, [](const Strided&) { return false; }) && gemm.c.column == 1 && !gemm.packed &&
         !gemm.sums_b;
}

void multiply_tiny(const Gemm& gemm) {
  const int64_t factors = gemm.inner * gemm.columns;
  // As many as stay in the first-level cache from their first rows to their last.
  const int64_t most = larger(kTinyFactors / (factors + gemm.rows * (gemm.inner + gemm.columns)), 1);
  float rows_of_b[kTinyFactors];
  Gemm some = gemm;
  for (int64_t first = 0; first < gemm.count; first += most) {
    some.count = smaller(most, gemm.count - first);
    some.a = from(gemm.a, 0, 0, first);
    some.b = from(gemm.b, 0, 0, first);
    some.c = from(gemm.c, 0, 0, first);
    if (gemm.b.column != 1) {
      const auto* b = static_cast<const float*>(some.b.data);
      for (int64_t i = 0; i < gemm.columns; ++i) {
        for (int64_t k = 0; k < gemm.inner; ++k) {
          for (int64_t number = 0; number < some.count; ++number)
            rows_of_b[number * factors + k * gemm.columns + i] = b[number * gemm.b.next + i * gemm.b.column + k];
        }
      }
      some.b = {.data = rows_of_b, .row = gemm.columns, .column = 1, .next = factors};
    }
    for (int64_t top = 0; top < gemm.rows; top += kTinyRows) multiply_tiny_rows(some, top);
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
