// A strip of a few rows of `a` stays in the first-level cache while the panels of a block of `b` stream past it from
// the second. An operand that needs packing is packed by the first tile that reads it, behind that tile's arithmetic.
#include "cpu/simd/matmul/gemm_routines.h"

#include "core/team.h"
#include "cpu/simd/register_tile.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kLine = 16;           // floats in a cache line
constexpr int64_t kMaxDepth = 256;      // of a block of `b`
constexpr int64_t kBlockSize = 65536;   // floats in such a block: half of a small second-level cache
constexpr int64_t kVectorBlock = 2048;  // the side of a block of the matrix that multiplies a vector
constexpr int64_t kSmallSize = 4096;
constexpr int64_t kItemSize = 65536;  // the multiplications that another thread may take at a time

// A tile of fewer rows waits for its own sums.
constexpr int kBusyRows = 4;

int64_t parts_of(int64_t count, int64_t size) { return (count + size - 1) / size; }
int64_t rounded_up(int64_t count, int64_t step) { return parts_of(count, step) * step; }

/// The size that cuts `count` into the fewest nearly equal parts of at most `most`, a multiple of `step`.
int64_t even_size(int64_t count, int64_t most, int64_t step) {
  return count <= most ? larger(count, 1) : rounded_up(parts_of(count, parts_of(count, most)), step);
}

const float* at(const Strided& matrix, int64_t row, int64_t column) {
  return matrix.data + row * matrix.row + column * matrix.column;
}

Strided from(const Strided& matrix, int64_t row, int64_t column) {
  return {matrix.data != nullptr ? at(matrix, row, column) : nullptr, matrix.row, matrix.column};
}

Strided transposed(const Strided& matrix) { return {matrix.data, matrix.column, matrix.row}; }

template <class Change>
Epilogue changed(const Epilogue& epilogue, const Change& change) {
  return {{change(epilogue.addends[0]), change(epilogue.addends[1])}, epilogue.relu, change(epilogue.gate)};
}

Epilogue from(const Epilogue& epilogue, int64_t row, int64_t column) {
  return changed(epilogue, [&](const Strided& matrix) { return from(matrix, row, column); });
}

Floats rectified(Floats x) { return x < 0 ? Floats{} : x; }
Floats gated(Floats gate, Floats x) { return gate > 0 ? x : Floats{}; }

int64_t count_of(AllLanes /*lanes*/) { return kWidth; }
int64_t count_of(FirstLanes lanes) { return lanes.count; }

template <class Lanes>
Floats read(const Strided& matrix, int64_t row, int64_t column, Lanes lanes) {
  const float* first = at(matrix, row, column);
  if (matrix.column == 1) return load(first, lanes);
  if (matrix.column == 0) return splat(*first);
  Floats vector{};
  for (int64_t lane = 0; lane < count_of(lanes); ++lane) vector[lane] = first[lane * matrix.column];
  return vector;
}

[[gnu::noinline]] void finish(float* c, int64_t c_row, Strided sums, const Epilogue& given, int64_t rows,
                              int64_t columns) {
  const Epilogue epilogue = given;  // which no store can change
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors<float>(columns, [&](int64_t column, auto lanes) {
      Floats sum = load(sums.data + row * sums.row + column, lanes);
      for (const Strided& addend : epilogue.addends) {
        if (addend.data != nullptr) sum += read(addend, row, column, lanes);
      }
      if (epilogue.relu) sum = rectified(sum);
      if (epilogue.gate.data != nullptr) sum = gated(read(epilogue.gate, row, column, lanes), sum);
      store(c + row * c_row + column, sum, lanes);
    });
  }
}

/// Four steps of the inner dimension for a vector of columns, each of which is contiguous.
[[gnu::always_inline]] inline void transpose_four(float* to, const float* b, int64_t b_column) {
  using Quad [[gnu::vector_size(16)]] = float;
  const auto quad = [&](int64_t column) {
    Quad values;
    __builtin_memcpy(&values, b + column * b_column, sizeof values);
    return values;
  };
  // Each group of four lanes is transposed by itself, which takes only the cheap shuffles.
  Floats in[4];
  for (int i = 0; i < 4; ++i) {
#ifdef __AVX512F__
    in[i] = _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_set_m128(quad(i + 4), quad(i))),
                               _mm256_set_m128(quad(i + 12), quad(i + 8)), 1);
#elif defined(__AVX2__)
    in[i] = _mm256_set_m128(quad(i + 4), quad(i));
#else
    in[i] = quad(i);
#endif
  }
  const auto mix = [](Floats x, Floats y, int half) {
    Floats mixed;
#pragma GCC unroll 16
    for (int lane = 0; lane < kWidth; ++lane)
      mixed[lane] = (lane % 2 == 0 ? x : y)[lane / 4 * 4 + half * 2 + lane % 4 / 2];
    return mixed;
  };
#pragma GCC unroll 4
  for (int k = 0; k < 4; ++k) {
    store(to + k * kTileColumns, mix(mix(in[0], in[2], k / 2), mix(in[1], in[3], k / 2), k % 2));
  }
}

void pack(float* to, Strided b, int64_t inner, int64_t columns) {
  for (int64_t column = 0; column < rounded_up(columns, kTileColumns); column += kWidth) {
    float* out = to + column / kTileColumns * kTileColumns * inner + column % kTileColumns;
    const int64_t count = columns - column;
    int64_t k = 0;
    if (count >= kWidth && b.column != 1) {
      for (; k + 4 <= inner; k += 4) {
        // A quarter of the next panel's lines at a time.
        const float* ahead = at(b, k, column + kTileColumns + k / 4 % 4 * (kWidth / 4));
        for (int64_t i = 0; i < kWidth / 4; ++i) __builtin_prefetch(ahead + i * b.column);
        transpose_four(out + k * kTileColumns, at(b, k, column), b.column);
      }
    }
    for (; k < inner; ++k) {
      if (count >= kWidth) store(out + k * kTileColumns, read(b, k, column, AllLanes{}));
      else store(out + k * kTileColumns, count > 0 ? read(b, k, column, FirstLanes{count}) : Floats{});
    }
  }
}

void add_panel_sums(double* sums, const float* panel, int64_t depth, int64_t columns) {
  constexpr int kChains = 8 / kTileVectors;
  RegisterTile<kChains> tile;
  int64_t k = 0;
  for (; k + kChains <= depth; k += kChains) {
    tile.for_each([&](int64_t row, int64_t i, Floats& sum) { sum += load(panel + (k + row) * kTileColumns + i); });
  }
  float totals[kTileColumns]{};
  tile.for_each([&](int64_t row, int64_t i, Floats& sum) {
    if (k + row < depth) sum += load(panel + (k + row) * kTileColumns + i);
    store(totals + i, load(totals + i) + sum);
  });
  for (int64_t i = 0; i < columns; ++i) sums[i] += totals[i];
}

/// Some rows of the result, for one block of `b`.
struct Strip {
  int64_t columns;
  int64_t depth;
  Strided a;
  float* packed_a;  ///< Where the first tile copies a transposed `a` for the others.
  Strided b;        ///< Column j, a multiple of the tile's, starts at j * b.column.
  Strided source;   ///< If set, `b` is `packed_b`, and has yet to be packed from this.
  float* packed_b;
  double* b_sums;
  float* c;
  int64_t c_row;
  Epilogue epilogue;
  bool contiguous;  ///< Whether the epilogue's rows are.
};

/// In pieces of a power of two: AVX2's masked store is slow on AMD, and so is one lane at a time.
[[gnu::always_inline]] inline void store_first(float* to, Floats vector, int64_t count) {
  const auto* from = reinterpret_cast<const float*>(&vector);
#pragma GCC unroll 5
  for (int64_t piece = kWidth; piece > 0; piece /= 2) {
    const int64_t done = count & -(2 * piece);
    if ((count & piece) != 0) __builtin_memcpy(to + done, from + done, static_cast<uint64_t>(piece) * sizeof(float));
  }
}

/// Of a `Partial` tile, the last vectors may reach past the strip's columns.
template <bool Partial, int Rows, int Vectors>
[[gnu::always_inline]] inline void store_tile(RegisterTile<Rows, Vectors>& tile, const Strip& strip, int64_t first) {
  const Epilogue& epilogue = strip.epilogue;
  const int64_t columns = smaller(strip.columns - first, kTileColumns);
  const auto is_whole = [](int64_t i) { return !Partial || i < Vectors / 2 * kWidth; };
  const auto lanes = [columns](int64_t i) { return FirstLanes{larger(smaller(columns - i, kWidth), 0)}; };
  const auto with = [&](const Strided& matrix, const auto& combine) __attribute__((always_inline)) {
    if (matrix.data == nullptr) return;
    tile.for_each([&](int64_t row, int64_t i, Floats& sum) __attribute__((always_inline)) {
      const float* vector = matrix.data + first + row * matrix.row + i;
      sum = combine(is_whole(i) ? load(vector) : load(vector, lanes(i)), sum);
    });
  };
  const auto add = [](Floats x, Floats y) { return x + y; };
  with(epilogue.addends[0], add);
  with(epilogue.addends[1], add);
  if (epilogue.relu) tile.for_each([](int64_t, int64_t, Floats& sum) { sum = rectified(sum); });
  with(epilogue.gate, [](Floats gate, Floats x) { return gated(gate, x); });
  tile.for_each([&, c = strip.c + first, c_row = strip.c_row](int64_t row, int64_t i, Floats& sum)
                    __attribute__((always_inline)) {
    is_whole(i) ? store(c + row * c_row + i, sum) : store_first(c + row * c_row + i, sum, lanes(i).count);
  });
}

template <int Rows>
[[gnu::always_inline]] inline void prefetch_tile(const float* data, int64_t row_stride, int64_t first) {
  if (data == nullptr || row_stride == 0) return;
  for (int row = 0; row < Rows; ++row) {
    for (int64_t i = 0; i < kTileColumns; i += kLine)
      __builtin_prefetch(data + row * row_stride + first + i + kLine - 1);
  }
}

enum class Packing : uint8_t { None, A, B };

/// The tiles of a strip that start in the columns from `begin` to `end`.
template <int Rows, int Vectors = kTileVectors, Packing Packs = Packing::None>
[[gnu::noinline]] void multiply_tiles(const Strip& strip, const Strided& a, int64_t begin, int64_t end) {
  for (int64_t first = begin; first < end; first += kTileColumns) {
    prefetch_tile<Rows>(strip.c, strip.c_row, first);
    prefetch_tile<Rows>(strip.epilogue.addends[1].data, strip.epilogue.addends[1].row, first);
    prefetch_tile<Rows>(strip.epilogue.gate.data, strip.epilogue.gate.row, first);
    // Each tile fetches its share of the next strip.
    for (int64_t k = first; strip.a.column == 1 && k < strip.depth; k += rounded_up(strip.columns, kTileColumns)) {
      prefetch_tile<Rows>(at(strip.a, Rows, 0), strip.a.row, k);
    }
    RegisterTile<Rows, Vectors> tile;
    const auto [left, a_row, a_step] = a;
    if constexpr (Packs == Packing::None) {
      tile.accumulate(left, a_row, a_step, at(strip.b, 0, first), strip.b.row, strip.depth);
    } else if constexpr (Packs == Packing::A) {
      float* to = strip.packed_a;
      const float* b = at(strip.b, 0, first);
      for (int64_t k = 0, depth = strip.depth, b_step = strip.b.row; k < depth; ++k) {
        __builtin_prefetch(left + k * a_step + int64_t{2} * Rows + kLine, 0, 2);
        tile.accumulate(left + k * a_step, 1, 0, b + k * b_step, 0, 1);
        __builtin_memcpy(to + k * Rows, left + k * a_step, Rows * sizeof(float));
      }
    } else {
      float* to = strip.packed_b + first * strip.depth;
      const float* b = strip.source.data + first;
      for (int64_t k = 0, depth = strip.depth, b_step = strip.source.row; k < depth; ++k, b += b_step) {
        prefetch_tile<1>(b, 1, kTileColumns);
        tile.accumulate(left + k * a_step, a_row, 0, b, 0, 1);
        for (int64_t i = 0; i < kTileColumns; i += kWidth) store(to + k * kTileColumns + i, load(b + i));
      }
    }
    if (!strip.contiguous) {
      alignas(kVectorBytes) float sums[Rows * kTileColumns];
      tile.for_each([&](int64_t row, int64_t i, Floats& sum) { store(sums + row * kTileColumns + i, sum); });
      finish(strip.c + first, strip.c_row, {sums, kTileColumns, 1}, from(strip.epilogue, 0, first), Rows,
             smaller(strip.columns - first, kTileColumns));
    } else if (Packs == Packing::None && first + Vectors * kWidth > strip.columns) {
      store_tile<true>(tile, strip, first);
    } else {
      store_tile<false>(tile, strip, first);
    }
  }
}

template <int Rows, int Vectors = kTileVectors>
void multiply_last_tile(const Strip& strip, const Strided& a, int64_t first) {
  if constexpr (Vectors > 1) {
    if (strip.columns - first <= Vectors / 2 * kWidth) return multiply_last_tile<Rows, Vectors / 2>(strip, a, first);
  }
  multiply_tiles<Rows, Vectors>(strip, a, first, first + 1);
}

/// The first strip of a block, which packs it.
template <int Rows>
void multiply_and_pack(const Strip& strip) {
  Strided a = strip.a;
  if (a.column != 1 && strip.columns > kTileColumns) {
    for (int64_t k = 0; k < strip.depth; ++k)
      __builtin_memcpy(strip.packed_a + k * Rows, at(a, 0, k), Rows * sizeof(float));
    a = {strip.packed_a, 1, Rows};
  }
  for (int64_t first = 0; first < strip.columns; first += kTileColumns) {
    float* panel = strip.packed_b + first * strip.depth;
    const int64_t columns = smaller(strip.columns - first, kTileColumns);
    if (Rows >= kBusyRows && columns == kTileColumns && strip.source.column == 1) {
      multiply_tiles<Rows, kTileVectors, Rows >= kBusyRows ? Packing::B : Packing::None>(strip, a, first, first + 1);
    } else {
      pack(panel, from(strip.source, 0, first), strip.depth, columns);
      multiply_last_tile<Rows>(strip, a, first);
    }
    if (strip.b_sums != nullptr) add_panel_sums(strip.b_sums + first, panel, strip.depth, columns);
  }
}

template <int Rows = kTileRows>
void multiply_strip(const Strip& strip, int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_strip<Rows - 1>(strip, rows);
  }
  if (strip.source.data != nullptr) return multiply_and_pack<Rows>(strip);
  const int64_t whole = strip.columns / kTileColumns * kTileColumns;
  Strided a = strip.a;
  int64_t first = 0;
  if constexpr (Rows >= kBusyRows) {
    if (a.column != 1 && whole > kTileColumns) {
      multiply_tiles<Rows, kTileVectors, Packing::A>(strip, a, 0, 1);
      a = {strip.packed_a, 1, Rows};
      first = kTileColumns;
    }
  }
  if (first < whole) multiply_tiles<Rows>(strip, a, first, whole);
  if (whole < strip.columns) multiply_last_tile<Rows>(strip, a, whole);
}

/// The last two strips share what is left, if that keeps both busy.
int64_t strip_rows(int64_t left) {
  if (left <= kTileRows) return left;
  return left < kTileRows + kBusyRows ? (left + 1) / 2 : kTileRows;
}

/// For the terms from `k` on, `depth` of them. The first terms take the addends, and later ones the sum so far.
Epilogue epilogue_of_block(const Gemm& gemm, int64_t k, int64_t depth) {
  Epilogue epilogue = k + depth >= gemm.inner ? gemm.epilogue : Epilogue{};
  epilogue.addends[0] = k == 0 ? gemm.epilogue.addends[0] : Strided{gemm.c, gemm.c_row, 1};
  epilogue.addends[1] = k == 0 ? gemm.epilogue.addends[1] : Strided{};
  return epilogue;
}

bool is_contiguous(const Epilogue& epilogue) {
  const auto is = [](const Strided& matrix) { return matrix.data == nullptr || matrix.column == 1; };
  return is(epilogue.addends[0]) && is(epilogue.addends[1]) && is(epilogue.gate);
}

/// Whether `b` is read where it lies: it fits the first-level cache as it is, or one strip reads it once.
bool reads_in_place(const Gemm& gemm) {
  if (gemm.packed) return true;
  const bool is_small = gemm.inner * gemm.b.row <= kSmallSize;
  return (is_small || gemm.rows <= kTileRows) && gemm.b.column == 1 && gemm.columns % kTileColumns == 0 &&
         gemm.b_sums == nullptr;
}

/// Moves `block`, which starts at the first row, over the rows from `top` to `bottom`.
void multiply_rows(const Strip& block, int64_t top, int64_t bottom) {
  alignas(kVectorBytes) float packed_a[kMaxDepth * kTileRows];
  Strip strip = block;
  strip.packed_a = packed_a;
  for (int64_t rows = 0; top < bottom; top += rows) {
    rows = strip_rows(bottom - top);
    strip.a = from(block.a, top, 0);
    strip.c = block.c + top * block.c_row;
    strip.epilogue = from(block.epilogue, top, 0);
    multiply_strip(strip, rows);
  }
}

void multiply_matrices(const Gemm& gemm, float* scratch) {
  const bool in_place = reads_in_place(gemm);
  // Wide rows that are read once come in few streams at a time, which the processor can follow.
  const bool streams =
      in_place && !gemm.packed && gemm.inner * gemm.b.row > kSmallSize && gemm.columns > 4 * kTileColumns;
  const int64_t depth = even_size(gemm.inner, streams ? 32 : kMaxDepth, 4);
  const int64_t width = even_size(gemm.columns, kBlockSize / rounded_up(depth, 64) / 64 * 64, kTileColumns);
  for (int64_t left = 0; left < gemm.columns; left += width) {
    for (int64_t k = 0; k == 0 || k < gemm.inner; k += depth) {
      const Epilogue epilogue = from(epilogue_of_block(gemm, k, depth), 0, left);
      Strip block{.columns = smaller(width, gemm.columns - left),
                  .depth = smaller(depth, gemm.inner - k),
                  .a = from(gemm.a, 0, k),
                  .b = from(gemm.b, k, left),
                  .packed_b = scratch,
                  .b_sums = gemm.b_sums != nullptr ? gemm.b_sums + left : nullptr,
                  .c = gemm.c + left,
                  .c_row = gemm.c_row,
                  .epilogue = epilogue,
                  .contiguous = is_contiguous(epilogue)};
      const int64_t top = in_place ? 0 : strip_rows(gemm.rows);
      if (!in_place) {
        block.source = block.b;
        block.b = {scratch, kTileColumns, block.depth};
        multiply_rows(block, 0, top);
        block.source = {};
      }
      if (top == gemm.rows) continue;
      const int64_t height =
          kTileRows * parts_of(kItemSize, kTileRows * rounded_up(block.columns, kTileColumns) * (block.depth + 8));
      const int64_t items = larger(parts_of(gemm.rows - top - (kBusyRows - 1), height), 1);
      offer_items(items, [&](int64_t item, int /*part*/) {
        multiply_rows(block, top + item * height, item + 1 == items ? gemm.rows : top + (item + 1) * height);
      });
    }
  }
}

/// Adds `Count` contiguous rows of `b`, each times its factor, to `sums`, which has room for whole vectors.
template <int Count>
void add_rows(float* sums, const float* factors, const float* b, int64_t b_row, int64_t columns) {
  Floats x[Count];
  for (int k = 0; k < Count; ++k) x[k] = splat(factors[k]);
  for_vectors<float>(columns, [&](int64_t i, auto lanes) {
    Floats sum = x[0] * load(b + i, lanes);
    for (int k = 1; k < Count; ++k) sum += x[k] * load(b + k * b_row + i, lanes);
    store(sums + i, load(sums + i) + sum);
  });
}

/// The products of `x` with `Count` contiguous columns of `b`.
template <int Count>
void dot_columns(float* sums, const float* x, const float* b, int64_t b_column, int64_t depth) {
  Floats partial[Count]{};
  for_vectors<float>(depth, [&](int64_t k, auto lanes) {
    for (int i = 0; i < Count; ++i) partial[i] += load(x + k, lanes) * load(b + i * b_column + k, lanes);
  });
  for (int i = 0; i < Count; ++i) sums[i] = fold_lanes<float>(partial[i], [](Floats p, Floats q) { return p + q; });
}

/// A product with one row, which reads `b` once and in the order of its memory.
void multiply_row(const Gemm& gemm, float* scratch) {
  float* sums = scratch;
  float* x = scratch + rounded_up(smaller(gemm.columns, kVectorBlock), kLine);
  for (int64_t first = 0; first == 0 || first < gemm.inner; first += kVectorBlock) {
    const int64_t depth = smaller(kVectorBlock, gemm.inner - first);
    for (int64_t k = 0; k < depth; ++k) x[k] = *at(gemm.a, 0, first + k);
    for (int64_t left = 0; left < gemm.columns; left += kVectorBlock) {
      const int64_t columns = smaller(kVectorBlock, gemm.columns - left);
      const Strided b = from(gemm.b, first, left);
      int64_t i = 0;
      if (b.row == 1 && (b.column != 1 || columns == 1)) {
        for (; i + 4 <= columns; i += 4) dot_columns<4>(sums + i, x, at(b, 0, i), b.column, depth);
        for (; i < columns; ++i) dot_columns<1>(sums + i, x, at(b, 0, i), b.column, depth);
      } else {
        for (int64_t column = 0; column < columns; column += kWidth) store(sums + column, Floats{});
        for (; i + 8 <= depth; i += 8) add_rows<8>(sums, x + i, at(b, i, 0), b.row, columns);
        for (; i < depth; ++i) add_rows<1>(sums, x + i, at(b, i, 0), b.row, columns);
      }
      finish(gemm.c + left, 0, {sums, 0, 1}, from(epilogue_of_block(gemm, first, kVectorBlock), 0, left), 1, columns);
    }
  }
}

void multiply(const Gemm& gemm, float* scratch) {
  const bool plain = !gemm.packed && gemm.b_sums == nullptr;
  if (plain && gemm.rows == 1) {
    multiply_row(gemm, scratch);
  } else if (plain && gemm.columns == 1 && gemm.c_row == 1) {
    multiply_row({.rows = 1,
                  .columns = gemm.rows,
                  .inner = gemm.inner,
                  .a = transposed(gemm.b),
                  .b = transposed(gemm.a),
                  .c = gemm.c,
                  .epilogue = changed(gemm.epilogue, transposed)},
                 scratch);
  } else {
    multiply_matrices(gemm, scratch);
  }
}

int64_t scratch_size(const Gemm& gemm) {
  const int64_t block = smaller(smaller(gemm.inner, kMaxDepth) * rounded_up(gemm.columns, kTileColumns), kBlockSize);
  const int64_t vectors =
      smaller(larger(gemm.rows, gemm.columns), kVectorBlock) + kLine + smaller(gemm.inner, kVectorBlock);
  return larger(vectors, reads_in_place(gemm) ? 0 : block);
}

}  // namespace

const GemmRoutines& gemm_routines() {
  static constexpr GemmRoutines kRoutines{kTileRows, kTileColumns, scratch_size, multiply, pack, finish};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
