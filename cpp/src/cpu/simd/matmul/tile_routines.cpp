// The tiles of a block, a strip of a few rows at a time.
#include "cpu/simd/matmul/gemm_parts.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {
namespace {

// The prefetcher takes turns with the arithmetic. It fetches about so many lines in each, after at least so many steps.
constexpr int64_t kTurnLines = kVectorBytes == 64 ? 4 : 8;
constexpr int64_t kTurnSteps = kVectorBytes == 64 ? 8 : 16;

// A tile of fewer rows waits for its own sums.
constexpr int kBusyRows = 4;

struct Strip {
  const Gemm& block;
  Prefetcher& prefetcher;
  int64_t steps;
  int64_t turn;  ///< The steps between two turns of the prefetcher.
  bool plain;    ///< Whether the result and the epilogue's operands are rows that a tile can finish itself.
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

/// Of a `Partial` tile, the last vector reaches past the strip's columns. A `Narrow` one may have operands in bf16.
template <bool Partial, bool Narrow, int Rows, int Vectors>
[[gnu::always_inline]] inline void store_tile(RegisterTile<Rows, Vectors>& tile, const Strip& strip, int64_t first) {
  constexpr int64_t kLast = (Vectors - 1) * kWidth;
  const Epilogue& epilogue = strip.block.epilogue;
  const FirstLanes lanes{strip.columns.end - first - kLast};
  const auto with = [&](const Strided& matrix, const auto& combine) __attribute__((always_inline)) {
    const auto take = [&](const auto* data) __attribute__((always_inline)) {
      tile.for_each([&, corner = data + strip.top * matrix.row + first](int64_t row, int64_t i, Floats& sum)
                        __attribute__((always_inline)) {
        const auto* vector = corner + row * matrix.row + i;
        sum = combine(sum, Partial && i == kLast ? load_floats(vector, lanes) : load_floats(vector));
      });
    };
    if (matrix.data == nullptr) return;
    if (Narrow && matrix.format == FloatFormat::BFloat16) take(static_cast<const BFloat16*>(matrix.data));
    else take(static_cast<const float*>(matrix.data));
  };
  const auto add = [](Floats x, Floats y) { return x + y; };
  with(epilogue.addends[0], add);
  with(epilogue.addends[1], add);
  if (epilogue.relu) tile.for_each([](int64_t, int64_t, Floats& sum) { sum = rectified(sum); });
  with(epilogue.gate, gated);
  const int64_t c_row = strip.block.c.row;
  if constexpr (Narrow) {
    if (strip.block.c.format == FloatFormat::BFloat16) {
      BFloat16* c = static_cast<BFloat16*>(strip.block.c.data) + strip.top * c_row + first;
      return tile.for_each([&](int64_t row, int64_t i, Floats& sum) __attribute__((always_inline)) {
        if (i / kWidth % 2 == 0) return;
        const Words run = to_bf16_run(tile.sums[row][i / kWidth - 1], sum);
        __builtin_memcpy(c + row * c_row + i - kWidth, &run, sizeof run);
      });
    }
    if (epilogue.precision == FloatFormat::BFloat16)
      tile.for_each([](int64_t, int64_t, Floats& sum) { sum = rounded_to<BFloat16>(sum); });
  }
  float* c = static_cast<float*>(strip.block.c.data) + strip.top * c_row + first;
  tile.for_each([&](int64_t row, int64_t i, Floats& sum) __attribute__((always_inline)) {
    if (Partial && i == kLast) store_first(c + row * c_row + i, sum, lanes);
    else store(c + row * c_row + i, sum);
  });
}

/// The factor that a tile packs behind its arithmetic.
enum class Copied : uint8_t { None, A, B };

/// The tiles of a strip that start in the columns from `begin` to `end`.
template <class Word, int Rows, int Vectors, Copied Copies = Copied::None>
[[gnu::noinline]] void multiply_strip(const Strip& strip, int64_t begin, int64_t end) {
  const int64_t a_row = strip.a.row;
  const int64_t a_step = strip.a.step;
  const int64_t b_step = strip.b.step;
  for (int64_t first = begin; first < end; first += kTileColumns) {
    RegisterTile<Rows, Vectors> tile;
    const Word* a = static_cast<const Word*>(strip.a.data);
    const Word* b = static_cast<const Word*>(strip.b.data) + (first - strip.columns.begin) * strip.b.column;
    [[maybe_unused]] float* copy = Copies == Copied::B ? strip.b.copy + (first - begin) * strip.steps : strip.a.copy;
    for (int64_t left = strip.steps, turn = strip.turn; left > 0; left -= turn) {
      strip.prefetcher.advance();
      const int64_t steps = smaller(left, turn);
      if constexpr (Copies == Copied::A) {
        for (int64_t k = 0; k < steps; ++k, copy += Rows) {
          tile.accumulate(a + k * a_step, 1, 0, b + k * b_step, 0, 1);
          __builtin_memcpy(copy, a + k * a_step, Rows * sizeof(float));
        }
      } else if constexpr (Copies == Copied::B) {
        for (int64_t k = 0; k < steps; ++k, copy += kTileColumns) {
          tile.accumulate(a + k * a_step, a_row, 0, b + k * b_step, 0, 1);
          for (int64_t i = 0; i < kTileColumns; i += kWidth) store(copy + i, load(b + k * b_step + i));
        }
      } else {
        tile.accumulate(a, a_row, a_step, b, b_step, steps);
      }
      a += steps * a_step;
      b += steps * b_step;
    }
    const bool whole = Copies != Copied::None || first + Vectors * kWidth <= strip.columns.end;
    if constexpr (__is_same(Word, float)) {
      if (strip.plain) {
        whole ? store_tile<false, false>(tile, strip, first) : store_tile<true, false>(tile, strip, first);
        continue;
      }
    } else if constexpr (Rows >= kBusyRows && Vectors % 2 == 0) {
      if (strip.plain && whole) {
        store_tile<false, true>(tile, strip, first);
        continue;
      }
    }
    alignas(kVectorBytes) float sums[Rows * kTileColumns];
    tile.for_each([&](int64_t row, int64_t i, Floats& sum) { store(sums + row * kTileColumns + i, sum); });
    finish_tile(strip.block, sums, strip.top, first, Rows, smaller(strip.columns.end - first, kTileColumns));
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
    strip.a = a;
    strip.a.data =
        static_cast<const Word*>(a.data) + (a.group == 0 ? row * a.row : row / kGroupRows * a.group + row % kGroupRows);
    if (strip.b.copy != nullptr) {
      multiply_strip<float, kTileRows, kTileVectors, Copied::B>(strip, begin, end);
      strip.b = {strip.b.copy, kTileColumns, strip.steps, nullptr};
      continue;
    }
    int64_t first = begin;
    if (a.copy != nullptr && count == kTileRows && begin < whole) {
      multiply_strip<float, kTileRows, kTileVectors, Copied::A>(strip, first, first + kTileColumns);
      strip.a = {a.copy, 1, kTileRows, 0};
      first += kTileColumns;
    }
    if (first < whole) routine_for<Word>(count, kTileColumns)(strip, first, whole);
    if (whole < end) routine_for<Word>(count, end - whole)(strip, whole, end);
  }
}

}  // namespace

void multiply_tiles(const Gemm& block, bool pairs, const Slab& a, Panels b, Span rows, Span columns,
                    Prefetcher& prefetcher) {
  const auto is_own = [&](FloatFormat format) {
    return format == FloatFormat::Float32 || (pairs && format == FloatFormat::BFloat16);
  };
  const auto is_plain = [&](const auto& matrix) { return matrix.column == 1 && is_own(matrix.format); };
  const bool plain = is_plain(block.c) && is_own(block.epilogue.precision) && all_operands(block.epilogue, is_plain);
  const int64_t steps = pairs ? parts_of(block.inner, 2) : block.inner;
  const int64_t tiles =
      parts_of(rows.end - rows.begin, kTileRows) * parts_of(columns.end - columns.begin, kTileColumns);
  const int64_t turns = prefetcher.lines() / (tiles * kTurnLines) + 1;
  const int64_t turn = larger(rounded_up(parts_of(steps, turns), 4), kTurnSteps);
  prefetcher.spread_over(tiles * parts_of(steps, turn));
  Strip strip{block, prefetcher, steps, turn, plain, rows.begin, a, b, columns};
  if constexpr (kVectorBytes == 64) {
    if (pairs) return multiply_strips<Bf16Pair>(strip, rows.end - rows.begin);
  }
  multiply_strips<float>(strip, rows.end - rows.begin);
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
