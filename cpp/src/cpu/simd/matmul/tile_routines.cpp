// The tiles of a block, a strip of a few rows at a time.
#include "cpu/simd/matmul/gemm_parts.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {
namespace {

// The steps between two turns of the prefetcher.
constexpr int64_t kTurnSteps = kVectorBytes == 64 ? 16 : 32;

// A tile of fewer rows waits for its own sums.
constexpr int kBusyRows = 4;

struct Strip {
  const Gemm& block;
  Prefetcher& prefetcher;
  int64_t steps;
  bool plain;  ///< Whether the result and the epilogue's operands are float32 rows, which a tile finishes itself.
  int64_t top;
  Slab a;
  Panels b;
  Span columns;
};

/// In pieces of a power of two: AVX2's masked store is slow on AMD, and so is one lane at a time.
[[gnu::always_inline]] inline void store_first(float* to, Floats vector, FirstLanes lanes) {
  if constexpr (kVectorBytes == 64) return store(to, vector, lanes);
  const auto* from = reinterpret_cast<const float*>(&vector);
#pragma GCC unroll 5
  for (int64_t piece = kWidth; piece > 0; piece /= 2) {
    const int64_t done = lanes.count & -(2 * piece);
    if ((lanes.count & piece) != 0)
      __builtin_memcpy(to + done, from + done, static_cast<uint64_t>(piece) * sizeof(float));
  }
}

/// Of a `Partial` tile, the last vector reaches past the strip's columns.
template <bool Partial, int Rows, int Vectors>
[[gnu::always_inline]] inline void store_tile(RegisterTile<Rows, Vectors>& tile, const Strip& strip, int64_t first) {
  constexpr int64_t kLast = (Vectors - 1) * kWidth;
  const Epilogue& epilogue = strip.block.epilogue;
  const FirstLanes lanes{strip.columns.end - first - kLast};
  const auto with = [&](const Strided& matrix, const auto& combine) __attribute__((always_inline)) {
    if (matrix.data == nullptr) return;
    const float* corner = static_cast<const float*>(matrix.data) + strip.top * matrix.row + first;
    tile.for_each([&](int64_t row, int64_t i, Floats& sum) __attribute__((always_inline)) {
      const float* vector = corner + row * matrix.row + i;
      sum = combine(sum, Partial && i == kLast ? load(vector, lanes) : load(vector));
    });
  };
  const auto add = [](Floats x, Floats y) { return x + y; };
  with(epilogue.addends[0], add);
  with(epilogue.addends[1], add);
  if (epilogue.relu) tile.for_each([](int64_t, int64_t, Floats& sum) { sum = rectified(sum); });
  with(epilogue.gate, gated);
  const int64_t c_row = strip.block.c.row;
  float* c = static_cast<float*>(strip.block.c.data) + strip.top * c_row + first;
  tile.for_each([&](int64_t row, int64_t i, Floats& sum) __attribute__((always_inline)) {
    Partial&& i == kLast ? store_first(c + row * c_row + i, sum, lanes) : store(c + row * c_row + i, sum);
  });
}

/// The tiles of a strip that start in the columns from `begin` to `end`.
template <class Word, int Rows, int Vectors, bool Copies = false>
[[gnu::noinline]] void multiply_strip(const Strip& strip, int64_t begin, int64_t end) {
  const int64_t a_row = strip.a.row;
  const int64_t a_step = strip.a.step;
  const int64_t b_step = strip.b.step;
  for (int64_t first = begin; first < end; first += kTileColumns) {
    RegisterTile<Rows, Vectors> tile;
    const Word* a = static_cast<const Word*>(strip.a.data);
    const Word* b = static_cast<const Word*>(strip.b.data) + (first - strip.columns.begin) * strip.b.column;
    [[maybe_unused]] float* copy = strip.b.copy;
    for (int64_t left = strip.steps; left > 0; left -= kTurnSteps) {
      strip.prefetcher.advance();
      if (!Copies && left >= kTurnSteps) {
        tile.accumulate(a, a_row, a_step, b, b_step, kTurnSteps);
        a += kTurnSteps * a_step;
        b += kTurnSteps * b_step;
        continue;
      }
#pragma GCC unroll 1
      for (int64_t k = smaller(left, kTurnSteps); k > 0; --k, a += a_step, b += b_step) {
        tile.accumulate(a, a_row, 0, b, 0, 1);
        if constexpr (Copies) {
          for (int64_t i = 0; i < kTileColumns; i += kWidth) store(copy + i, load(b + i));
          copy += kTileColumns;
        }
      }
    }
    if (!__is_same(Word, float) || !strip.plain) {
      alignas(kVectorBytes) float sums[Rows * kTileColumns];
      tile.for_each([&](int64_t row, int64_t i, Floats& sum) { store(sums + row * kTileColumns + i, sum); });
      finish_tile(strip.block, sums, strip.top, first, Rows, smaller(strip.columns.end - first, kTileColumns));
    } else if (!Copies && first + Vectors * kWidth > strip.columns.end) {
      store_tile<true>(tile, strip, first);
    } else {
      store_tile<false>(tile, strip, first);
    }
  }
}

using MultiplyStrip = void (*)(const Strip& strip, int64_t begin, int64_t end);

template <class Word, int Rows = kTileRows, int Vectors = kTileVectors>
[[gnu::always_inline]] inline MultiplyStrip routine_for(int64_t rows, int64_t columns) {
  if constexpr (Rows > 1 && Vectors == kTileVectors) {
    if (rows < Rows) return routine_for<Word, Rows - 1>(rows, columns);
  }
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kWidth) return routine_for<Word, Rows, Vectors - 1>(rows, columns);
  }
  return multiply_strip<Word, Rows, Vectors>;
}

/// The last two strips share what is left, if that keeps both busy.
int64_t strip_rows(int64_t left, const Slab& a) {
  if (left <= kTileRows) return left;
  return left < kTileRows + kBusyRows && a.group == 0 ? (left + 1) / 2 : kTileRows;
}

template <class Word>
void multiply_strips(Strip& strip, int64_t rows) {
  const Slab a = strip.a;
  const auto [begin, end] = strip.columns;
  const int64_t whole = begin + (end - begin) / kTileColumns * kTileColumns;
  for (int64_t row = 0, count = 0; row < rows; row += count, strip.top += count) {
    count = strip_rows(rows - row, a);
    strip.a.data =
        static_cast<const Word*>(a.data) + (a.group == 0 ? row * a.row : row / kGroupRows * a.group + row % kGroupRows);
    if (strip.b.copy != nullptr) {
      multiply_strip<float, kTileRows, kTileVectors, true>(strip, begin, end);
      strip.b = {strip.b.copy, kTileColumns, 0, nullptr};
      continue;
    }
    if (begin < whole) routine_for<Word>(count, kTileColumns)(strip, begin, whole);
    if (whole < end) routine_for<Word>(count, end - whole)(strip, whole, end);
  }
}

}  // namespace

void multiply_tiles(const Gemm& block, bool pairs, const Slab& a, Panels b, Span rows, Span columns,
                    Prefetcher& prefetcher) {
  const auto is_plain = [](const auto& matrix) { return matrix.column == 1 && matrix.format == FloatFormat::Float32; };
  const bool plain =
      is_plain(block.c) && block.epilogue.precision == FloatFormat::Float32 && all_operands(block.epilogue, is_plain);
  Strip strip{block, prefetcher, pairs ? parts_of(block.inner, 2) : block.inner, plain, rows.begin, a, b, columns};
  prefetcher.spread_over(parts_of(rows.end - rows.begin, kTileRows) *
                         parts_of(columns.end - columns.begin, kTileColumns) * parts_of(strip.steps, kTurnSteps));
  if constexpr (kVectorBytes == 64) {
    if (pairs) return multiply_strips<Bf16Pair>(strip, rows.end - rows.begin);
  }
  multiply_strips<float>(strip, rows.end - rows.begin);
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
