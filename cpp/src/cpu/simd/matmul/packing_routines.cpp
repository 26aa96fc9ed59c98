// Copying a factor into the order and the format that tiles read.
#include "cpu/simd/matmul/gemm_parts.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {
namespace {

/// Reads words that are floats.
template <class Source>
struct FloatWords {
  using Element = Source::Element;
  static constexpr int64_t kTerms = 1;

  /// One step of neighbouring columns. Its terms are `stride` apart, and `terms` are left.
  template <class Lanes>
  static Floats across(const Element* from, int64_t /*stride*/, int64_t /*terms*/, Lanes lanes) {
    return Source::load(from, lanes);
  }

  /// Neighbouring steps of one column, of which the second form has only so many terms.
  static Floats along(const Element* from, AllLanes /*terms*/) { return Source::load(from); }
  static Floats along(const Element* from, FirstLanes terms) { return Source::load(from, terms); }
};

#ifdef __AVX512F__
/// The same for pairs of bf16.
template <class Stored>
struct PairWords {
  using Element = Stored;
  static constexpr int64_t kTerms = 2;

  template <class Lanes>
  static Floats across(const Element* from, int64_t stride, int64_t terms, Lanes lanes) {
    const Floats early = load_floats(from, lanes);
    const Floats late = terms > 1 ? load_floats(from + stride, lanes) : Floats{};
    if constexpr (__is_same(Element, float)) return floats_of(to_bf16_pairs(early, late));
    else return floats_of(words_of(early) >> 16 | words_of(late));
  }

  static Floats along(const float* from, AllLanes /*terms*/) {
    return floats_of(to_bf16_run(load(from), load(from + kWidth)));
  }

  static Floats along(const float* from, FirstLanes terms) {
    return floats_of(to_bf16_run(load(from, FirstLanes{smaller(terms.count, kWidth)}),
                                 load(from + kWidth, FirstLanes{larger(terms.count - kWidth, 0)})));
  }

  static Floats along(const BFloat16* from, AllLanes /*terms*/) { return _mm512_loadu_ps(from); }

  static Floats along(const BFloat16* from, FirstLanes terms) {
    return _mm512_castsi512_ps(_mm512_maskz_loadu_epi16((1U << terms.count) - 1, from));
  }
};
#endif

template <class Source>
void pack_rows(float* to, int64_t group, const Strided& b, int64_t inner, int64_t columns) {
  constexpr int64_t kGroupLanes = (kGroupRows + kWidth - 1) / kWidth * kWidth;
  const auto* from = static_cast<const Source::Element*>(b.data);
  const int64_t stride = b.row;
  for (int64_t k = 0; k < inner; k += Source::kTerms, from += Source::kTerms * stride) {
    const auto pack = [&](float* words, int64_t first, int64_t count) __attribute__((always_inline)) {
      for_vectors<float>(count, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
        store(words + i, Source::across(from + first + i, stride, inner - k, lanes));
      });
    };
    // The usual counts are unrolled.
    if (group == 0) {
      columns == kTileColumns ? pack(to, 0, kTileColumns) : pack(to, 0, columns);
      to += kTileColumns;
      continue;
    }
    // Whole vectors are quicker to read, and the next step overwrites what is too much.
    float* words = to;
    int64_t first = 0;
    for (; first + kGroupLanes <= columns; first += kGroupRows, words += group) pack(words, first, kGroupLanes);
    for (; first < columns; first += kGroupRows, words += group)
      pack(words, first, smaller(columns - first, kGroupRows));
    to += kGroupRows;
  }
}

/// Up to a vector's count of contiguous columns.
template <class Source>
void pack_columns(float* to, const Strided& b, int64_t inner, int64_t columns) {
  constexpr int64_t kRun = kWidth * Source::kTerms;
  const int64_t stride = b.column;
  const auto pack_square = [&](int64_t k, auto terms, int64_t count, int64_t steps) __attribute__((always_inline)) {
    const auto* from = static_cast<const Source::Element*>(b.data) + k;
    Floats square[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = i < count ? Source::along(from + i * stride, terms) : Floats{};
    transpose_square<float>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i < steps) store(to + (k / Source::kTerms + i) * kTileColumns, square[i]);
    }
  };
  int64_t k = 0;
  for (; k + kRun <= inner; k += kRun) pack_square(k, AllLanes{}, columns, kWidth);
  if (k < inner) pack_square(k, FirstLanes{inner - k}, columns, parts_of(inner - k, Source::kTerms));
}

template <class Source>
[[gnu::noinline]] void pack_words(float* to, int64_t group, const Strided& b, int64_t inner, int64_t columns) {
  if (b.column == 1) return pack_rows<Source>(to, group, b, inner, columns);
  for (int64_t i = 0; i < columns; i += kWidth) {
    pack_columns<Source>(to + i, from(b, 0, i), inner, smaller(columns - i, kWidth));
  }
}

}  // namespace

void pack_steps(float* to, int64_t group, const Strided& b, int64_t inner, int64_t columns, FloatFormat precision,
                [[maybe_unused]] bool pairs) {
#ifdef __AVX512F__
  if (pairs && b.format == FloatFormat::Float32) return pack_words<PairWords<float>>(to, group, b, inner, columns);
  if (pairs) return pack_words<PairWords<BFloat16>>(to, group, b, inner, columns);
#endif
  with_reader(b.format, precision,
              [&](auto reader) { pack_words<FloatWords<decltype(reader)>>(to, group, b, inner, columns); });
}

void pack(const StridedResult& to, const Strided& b, int64_t inner, int64_t columns, FloatFormat precision) {
  constexpr int64_t kRun = 128;
  const bool pairs = precision == FloatFormat::BFloat16 && has_pairs();
  for (int64_t left = 0; left < columns; left += kTileColumns) {
    const int64_t count = smaller(columns - left, kTileColumns);
    if (count < kTileColumns) {
      __builtin_memset(at(to, 0, left), 0, static_cast<uint64_t>(to.column * kTileColumns * bytes_of(to.format)));
    }
    for (int64_t k = 0; k < inner; k += kRun) {
      const int64_t depth = smaller(inner - k, kRun);
      void* panel = at(to, k, left);
      if (pairs || to.format == FloatFormat::Float32) {
        pack_steps(static_cast<float*>(panel), 0, from(b, k, left), depth, count, precision, pairs);
        continue;
      }
      alignas(kVectorBytes) float wide[kRun * kTileColumns];
      pack_steps(wide, 0, from(b, k, left), depth, count, FloatFormat::Float32, false);
      finish({panel, kTileColumns, 1, to.format}, {wide, kTileColumns, 1}, {}, depth, count);
    }
  }
}

void add_panel_sums(double* sums, const float* panel, int64_t step, int64_t steps, int64_t columns, bool pairs) {
  constexpr int kChains = 4;
  const auto terms = [&](int64_t k, int64_t i) {
    const Floats words = load(panel + k * step + i);
    return pairs ? floats_of(words_of(words) << 16) + floats_of(words_of(words) & 0xffff0000U) : words;
  };
  for (int64_t i = 0; i < columns; i += kWidth) {
    Floats chains[kChains]{};
    int64_t k = 0;
    for (; k + kChains <= steps; k += kChains) {
      for (int chain = 0; chain < kChains; ++chain) chains[chain] += terms(k + chain, i);
    }
    for (; k < steps; ++k) chains[0] += terms(k, i);
    const Floats total = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    for (int64_t lane = 0; lane < smaller(columns - i, kWidth); ++lane) sums[i + lane] += total[lane];
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
