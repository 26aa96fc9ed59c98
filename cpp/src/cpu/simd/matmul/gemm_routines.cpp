// A block of `b` stays in the second-level cache while slabs of rows of `a` pass it. The first slab packs the block a
// span of columns at a time. Whatever is read next is fetched behind the arithmetic.
#include "core/team.h"
#include "cpu/simd/matmul/gemm_parts.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace matmul {
namespace {

// Processors with AVX-512 have a second-level cache of 1 MiB, and others may have half of that.
constexpr int64_t kMostSteps = kVectorBytes == 64 ? 512 : 256;  // of a block
constexpr int64_t kBlockWords = kMostSteps * 256;
constexpr int64_t kMostColumns = 1024;  // of a block
constexpr int64_t kSpanWords = 16384;
constexpr int64_t kSlabRows = int64_t{8} * kTileRows;
constexpr int64_t kSlabPadding = 32;  // words for each row of a packed slab
constexpr int64_t kSlabWords = kSlabRows * (kMostSteps + kSlabPadding);
constexpr int64_t kMostSums = 262144;  // that are kept apart from the result
constexpr int64_t kSmallSize = 4096;   // stays in the first-level cache however it lies
constexpr int64_t kItemSize = 262144;  // the multiplications that another thread may take at a time
constexpr int64_t kStreams = 32;       // of memory, which the processor can follow

/// The size that cuts `count` into the fewest nearly equal parts of at most `most`, a multiple of `step`.
int64_t even_size(int64_t count, int64_t most, int64_t step) {
  return count <= most ? larger(count, 1) : rounded_up(parts_of(count, parts_of(count, most)), step);
}

/// How a product is cut into blocks, and which operands are copied on the way.
struct Blocking {
  explicit Blocking(const Gemm& gemm)
      : pairs(is_bf16(gemm.a, gemm) && is_bf16(gemm.b, gemm) && has_pairs()),
        packs_a(!reads_a_in_place(gemm)),
        packs_b(!reads_b_in_place(gemm)) {
    // Wide rows that few strips read come from memory, and best in few streams.
    const bool streams = gemm.rows <= int64_t{2} * kTileRows && !gemm.packed && gemm.b.column == 1 &&
                         gemm.columns > 256 && gemm.inner * gemm.b.row > kSmallSize;
    depth = even_size(gemm.inner, (streams ? kStreams : kMostSteps) * (pairs ? 2 : 1), 32);
    const int64_t widest = smaller(kBlockWords / rounded_up(steps_of(depth), 64) / 64 * 64, kMostColumns);
    width = even_size(gemm.columns, gemm.rows <= kSlabRows ? kMostSums / kSlabRows / 64 * 64 : widest, kTileColumns);
    span = smaller(larger(kSpanWords / steps_of(depth) / 64, 1) * 64, rounded_up(width, kTileColumns));
    keeps_sums = depth < gemm.inner && (gemm.c.format != FloatFormat::Float32 || gemm.c.column != 1);
    height = keeps_sums ? even_size(gemm.rows, kMostSums / width / kSlabRows * kSlabRows, kSlabRows) : gemm.rows;
    const int64_t padded = steps_of(depth) + kSlabPadding;
    const int64_t rows = smaller(kItemSize / (rounded_up(width, kWidth) * padded), kSlabWords / padded);
    slab_rows = even_size(height, larger(rows / kSlabRows, 1) * kSlabRows, kTileRows);
    if (height > 4 * slab_rows) slab_rows = rounded_up(slab_rows, kSlabRows);
  }

  int64_t steps_of(int64_t terms) const { return pairs ? parts_of(terms, 2) : terms; }

  /// A single slab needs one span at a time.
  int64_t panel_words() const {
    return packs_b ? steps_of(depth) * (height <= slab_rows ? span : rounded_up(width, kTileColumns)) : 0;
  }

  int64_t sums_row() const { return rounded_up(width, kWidth); }
  int64_t scratch_size() const { return panel_words() + (keeps_sums ? height * sums_row() : 0); }

  bool pairs;
  bool packs_a;
  bool packs_b;
  bool keeps_sums;  ///< Whether the result cannot hold the sums from one block to the next.
  int64_t depth;
  int64_t width;
  int64_t span;  ///< The columns that the first slab takes at a time.
  int64_t height;
  int64_t slab_rows;

 private:
  static bool is_bf16(const Strided& factor, const Gemm& gemm) {
    return (factor.format == FloatFormat::Float32 ? gemm.precision : factor.format) == FloatFormat::BFloat16;
  }

  bool reads_a_in_place(const Gemm& gemm) const {
    const Strided& a = gemm.a;
    if (pairs) return a.format == FloatFormat::BFloat16 && a.column == 1 && a.row % 2 == 0 && gemm.inner % 2 == 0;
    return is_exact(a, gemm) && (a.column <= kGroupRows || gemm.inner * a.column <= kSmallSize || gemm.inner <= 8);
  }

  /// If it is packed, is no wider than a panel, fits the first-level cache as it is, or one strip reads it once.
  bool reads_b_in_place(const Gemm& gemm) const {
    const Strided& b = gemm.b;
    if (pairs) return gemm.packed && b.format == FloatFormat::BFloat16 && gemm.precision == FloatFormat::BFloat16;
    if (gemm.packed || !is_exact(b, gemm)) return is_exact(b, gemm);
    const bool read_seldom = gemm.rows <= (b.row <= kTileColumns ? kSlabRows : kTileRows);
    return b.column == 1 && gemm.columns % kWidth == 0 && (read_seldom || gemm.inner * b.row <= kSmallSize / 4);
  }
};

/// A copy, in `words`, if the tiles cannot read these rows where they lie.
Slab slab_of(const Gemm& block, const Blocking& blocking, Span span, float* words) {
  const Strided a = from(block.a, span.begin, 0);
  const int64_t rows = span.end - span.begin;
  const int64_t steps = blocking.steps_of(block.inner);
  if (!blocking.packs_a) return {a.data, blocking.pairs ? a.row / 2 : a.row, a.column, 0};
  if (a.column != 1) {
    const int64_t group = kGroupRows * steps + kWidth;
    pack_steps(words, group, transposed(a), block.inner, rows, block.precision, blocking.pairs);
    return {words, 1, kGroupRows, group};
  }
  const int64_t stride = rounded_up(steps, kWidth) + kWidth;
  if (blocking.pairs) {
    for (int64_t row = 0; row < rows && steps > 0; ++row) words[row * stride + steps - 1] = 0;
    finish({words, 2 * stride, 1, FloatFormat::BFloat16}, a, {}, rows, block.inner);
  } else {
    finish({words, stride, 1}, a,
           {.precision = a.format == FloatFormat::Float32 ? block.precision : FloatFormat::Float32}, rows, block.inner);
  }
  return {words, stride, 1, 0};
}

void fetch_result(Prefetcher& prefetcher, const Gemm& block, int64_t top, int64_t left, int64_t rows, int64_t columns) {
  prefetcher.add(from(block.c, top, left), rows, columns);
  all_operands(block.epilogue, [&](const Strided& operand) {
    if (operand.data != block.c.data) prefetcher.add(from(operand, top, left), rows, columns);
    return true;
  });
}

/// A block, which is a product of its own, and the one after it if there is any.
struct Work {
  const Blocking& blocking;
  const Gemm& block;
  const Gemm* next;
  float* panels;
};

/// What the first slab of a block reads for the span at `left`.
void fetch_span(Prefetcher& prefetcher, const Gemm& block, const Blocking& blocking, int64_t left) {
  const int64_t columns = smaller(block.columns - left, blocking.span);
  const Strided b = from(block.b, 0, left);
  if (!block.packed) {
    prefetcher.add(b, block.inner, columns);
  } else if (block.rows > kTileRows || blocking.packs_b) {
    // A single strip waits for memory anyway, and the processor fetches one long stream faster by itself.
    prefetcher.add(Strided{b.data, b.column * kTileColumns, 1, b.format}, parts_of(columns, kTileColumns),
                   block.inner * kTileColumns);
  }
  fetch_result(prefetcher, block, 0, left, smaller(block.rows, blocking.slab_rows), columns);
}

/// What follows the slab that ends at row `top`.
void fetch_slab(Prefetcher& prefetcher, const Work& work, int64_t top) {
  if (top < work.block.rows) {
    const int64_t rows = smaller(work.block.rows - top, work.blocking.slab_rows);
    prefetcher.add(from(work.block.a, top, 0), rows, work.block.inner);
    fetch_result(prefetcher, work.block, top, 0, rows, work.block.columns);
  } else if (work.next != nullptr) {
    prefetcher.add(work.next->a, smaller(work.next->rows, work.blocking.slab_rows), work.next->inner);
    fetch_span(prefetcher, *work.next, work.blocking, 0);
  }
}

float* packed_at(const Work& work, int64_t left) {
  return work.panels +
         (work.block.rows > work.blocking.slab_rows ? left * work.blocking.steps_of(work.block.inner) : 0);
}

/// From column `left` on, once they are packed.
Panels panels_of(const Work& work, int64_t left) {
  const Strided& b = work.block.b;
  if (work.blocking.packs_b)
    return {packed_at(work, left), kTileColumns, work.blocking.steps_of(work.block.inner), nullptr};
  return {at(b, 0, left), b.row, work.blocking.pairs ? b.column / 2 : b.column, nullptr};
}

/// Packs a span now, or returns what lets its first strip do so.
Panels prepare_span(const Work& work, int64_t rows, int64_t left, int64_t columns) {
  const Gemm& block = work.block;
  const Panels panels = panels_of(work, left);
  if (!work.blocking.packs_b) return panels;
  float* to = packed_at(work, left);
  if (is_exact(block.b, block) && block.b.column == 1 && can_copy(rows, columns))
    return {at(block.b, 0, left), block.b.row, 1, to};
  for (int64_t i = 0; i < columns; i += kTileColumns) {
    Strided source = from(block.b, 0, left + i);
    if (block.packed) source.column = 1;
    pack_steps(to + i * panels.column, 0, source, block.inner, smaller(columns - i, kTileColumns), block.precision,
               work.blocking.pairs);
  }
  return panels;
}

[[gnu::noinline]] void multiply_first_slab(const Work& work) {
  const Blocking& blocking = work.blocking;
  const Gemm& block = work.block;
  const int64_t rows = smaller(block.rows, blocking.slab_rows);
  alignas(kVectorBytes) float words[kSlabWords];
  const Slab a = slab_of(block, blocking, {0, rows}, words);
  for (int64_t left = 0; left < block.columns; left += blocking.span) {
    const int64_t end = smaller(left + blocking.span, block.columns);
    Prefetcher prefetcher;
    end < block.columns ? fetch_span(prefetcher, block, blocking, end) : fetch_slab(prefetcher, work, rows);
    multiply_tiles(block, blocking.pairs, a, prepare_span(work, rows, left, end - left), {0, rows}, {left, end},
                   prefetcher);
    for (int64_t i = left; block.sums_b && i < end; i += kTileColumns) {
      const Panels b = panels_of(work, left);
      add_panel_sums(block.b_sums + i, static_cast<const float*>(b.data) + (i - left) * b.column, b.step,
                     blocking.steps_of(block.inner), smaller(end - i, kTileColumns), blocking.pairs);
    }
  }
}

[[gnu::noinline]] void multiply_slab(const Work& work, int64_t top) {
  const Span rows{top, smaller(top + work.blocking.slab_rows, work.block.rows)};
  alignas(kVectorBytes) float words[kSlabWords];
  Prefetcher prefetcher;
  fetch_slab(prefetcher, work, rows.end);
  const Gemm& block = work.block;
  // Each strip meets all its panels at once here, so it can be packed behind the arithmetic of the first.
  const bool copies = work.blocking.packs_a && is_exact(block.a, block) && block.columns > kTileColumns;
  const Slab a =
      copies ? Slab{at(block.a, top, 0), 1, block.a.column, 0, words} : slab_of(block, work.blocking, rows, words);
  multiply_tiles(block, work.blocking.pairs, a, panels_of(work, 0), rows, {0, block.columns}, prefetcher);
}

/// Where a block starts.
struct Place {
  int64_t number;
  int64_t top;
  int64_t left;
  int64_t k;

  /// Returns whether there is another.
  bool advance(const Gemm& gemm, const Blocking& blocking) {
    const auto moves = [](int64_t& place, int64_t step, int64_t end) {
      place = place + step < end ? place + step : 0;
      return place > 0;
    };
    return moves(k, blocking.depth, gemm.inner) || moves(left, blocking.width, gemm.columns) ||
           moves(top, blocking.height, gemm.rows) || moves(number, 1, gemm.count);
  }
};

/// The first terms take the addends, and later ones the sum so far.
Gemm block_at(const Gemm& gemm, const Blocking& blocking, const Place& place, float* scratch) {
  const auto [number, top, left, k] = place;
  Gemm block{.rows = smaller(blocking.height, gemm.rows - top),
             .columns = smaller(blocking.width, gemm.columns - left),
             .inner = smaller(blocking.depth, gemm.inner - k),
             .a = from(gemm.a, top, k, number),
             .b = from(gemm.b, k, left, number),
             .packed = gemm.packed,
             .c = from(gemm.c, top, left, number),
             .epilogue = from(gemm.epilogue, top, left, number),
             .sums_b = gemm.sums_b && top == 0,
             .b_sums = gemm.sums_b ? gemm.b_sums + left : nullptr,
             .precision = gemm.precision};
  const StridedResult sums =
      blocking.keeps_sums ? StridedResult{scratch + blocking.panel_words(), blocking.sums_row(), 1} : block.c;
  if (k > 0) {
    block.epilogue.addends[0] = {sums.data, sums.row, 1};
    block.epilogue.addends[1] = {};
  }
  if (k + block.inner < gemm.inner) {
    block.c = sums;
    block.epilogue = {{block.epilogue.addends[0], block.epilogue.addends[1]}};
  }
  return block;
}

void multiply_blocks(const Gemm& gemm, float* scratch) {
  const Blocking blocking(gemm);
  Place place{};
  for (Gemm block = block_at(gemm, blocking, place, scratch);;) {
    const bool goes_on = place.advance(gemm, blocking);
    const Gemm next = goes_on ? block_at(gemm, blocking, place, scratch) : block;
    const Work work{blocking, block, goes_on ? &next : nullptr, scratch};
    multiply_first_slab(work);
    if (block.rows > blocking.slab_rows) {
      offer_items(parts_of(block.rows, blocking.slab_rows) - 1,
                  [&](int64_t item, int /*part*/) { multiply_slab(work, (item + 1) * blocking.slab_rows); });
    }
    if (!goes_on) return;
    block = next;
  }
}

Gemm transpose_of(const Gemm& gemm) {
  const Epilogue& epilogue = gemm.epilogue;
  Gemm result = gemm;
  result.rows = gemm.columns;
  result.columns = gemm.rows;
  result.a = transposed(gemm.b);
  result.b = transposed(gemm.a);
  result.c = transposed(gemm.c);
  result.epilogue.addends[0] = transposed(epilogue.addends[0]);
  result.epilogue.addends[1] = transposed(epilogue.addends[1]);
  result.epilogue.gate = transposed(epilogue.gate);
  return result;
}

/// Calls `body` with the product, or with its transpose if that fills the vectors that its few columns would not.
template <class Body>
auto with_best_side(const Gemm& gemm, const Body& body) {
  if (gemm.columns > kWidth / 2 || gemm.rows <= gemm.columns || gemm.packed || gemm.sums_b) return body(gemm);
  const Gemm other = transpose_of(gemm);
  const bool is_long = other.b.column == 1 && other.columns >= 2 * kWidth && other.inner >= 64;
  return body(is_thin(other) || is_long ? other : gemm);
}

void multiply(const Gemm& given, float* scratch) {
  if (given.rows == 0 || given.columns == 0 || given.count == 0) return;
  if (is_tiny(given)) return multiply_tiny(given);
  with_best_side(
      given, [&](const Gemm& gemm) { is_thin(gemm) ? multiply_thin(gemm, scratch) : multiply_blocks(gemm, scratch); });
}

int64_t scratch_size(const Gemm& given) {
  if (given.rows == 0 || given.columns == 0) return 0;
  return with_best_side(
      given, [](const Gemm& gemm) { return is_thin(gemm) ? thin_scratch_size(gemm) : Blocking(gemm).scratch_size(); });
}

}  // namespace
}  // namespace matmul

const GemmRoutines& gemm_routines() {
  static constexpr GemmRoutines kRoutines{kTileRows,        kTileColumns, matmul::scratch_size,
                                          matmul::multiply, matmul::pack, matmul::finish};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
