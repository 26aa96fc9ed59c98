// Each lane of a vector is one column of the result, so the weights are read in order, the inputs are broadcast, and no
// sum crosses lanes. A `Terms` class says how one group of the inputs is stored and multiplied.
#include "cpu/simd/matmul/packed_routines.h"

#include "cpu/simd/half_vector.h"
#include "cpu/simd/transposition.h"
#include "primitives/inference/packed_layout.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace packed {
namespace {

using Inputs = PackedProduct::Inputs;

constexpr int64_t kWide = kLanes<float>;
constexpr int kGroupVectors = kGroupColumns / kWide;
constexpr int64_t kLine = 64;

int64_t groups_of(const PackedProduct& p) { return (p.inner + kGroupColumns - 1) / kGroupColumns; }

Words load_words(const uint32_t* from) {
  Words words;
  __builtin_memcpy(&words, from, sizeof words);
  return words;
}

Words repeat_word(const void* from) {
  uint32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return Words{} + word;
}

/// One group of a vector's columns.
struct Weights {
  Words word(int64_t number) const { return load_words(words + number * kTileRows); }
  Floats scale() const { return floats_of(from_float16(load_halves(scales))); }

  const uint32_t* words;
  const uint16_t* scales;
};

Weights weights_at(const PackedProduct& p, int64_t column, int64_t group) {
  const int64_t block = column / kTileRows * groups_of(p) + group;
  const int64_t lane = column % kTileRows;
  return {p.weights + block * p.bits * kTileRows + lane, p.bits <= 8 ? p.scales + block * kTileRows + lane : nullptr};
}

/// The element that lies `shift` bits up in each word.
template <int Bits>
[[gnu::always_inline]] inline Floats element(Words words, int shift, Floats scale) {
  if constexpr (Bits == 32) {
    return floats_of(words);
  } else if constexpr (Bits == 16) {
    return floats_of(shift == 0 ? words << 16 : words & 0xffff0000U);
  } else {
    const Words with_signs = words ^ (Bits == 8 ? 0x80808080U : 0x88888888U);
    const Ints whole = __builtin_bit_cast(Ints, with_signs << (32 - Bits - shift)) >> (32 - Bits);
    return __builtin_convertvector(whole, Floats) * scale;
  }
}

/// Makes whole numbers of a group, and returns their scale.
float round_to_bytes(Floats (&x)[kGroupVectors]) {
  // As integers, so that a NaN is the largest.
  Ints sizes = __builtin_bit_cast(Ints, splat(kLeastMagnitude));
  for (const Floats& part : x) {
    const Ints own = __builtin_bit_cast(Ints, part) & 0x7fffffff;
    sizes = own > sizes ? own : sizes;
  }
  const auto range = fold_lanes<float>(__builtin_bit_cast(Floats, sizes), [](Floats a, Floats b) {
    return __builtin_bit_cast(Ints, a) > __builtin_bit_cast(Ints, b) ? a : b;
  });
  constexpr float kRounder = 0x1.8p23F;
  for (Floats& part : x) {
    Floats scaled = part * (kLargestInput / range);
    asm("" : "+m"(scaled));  // A fused multiply-add would round otherwise than the other back ends.
    part = scaled + kRounder - kRounder;
  }
  return range / kLargestInput;
}

template <int Bits>
struct FloatTerms {
  static constexpr int kBits = Bits;
  static constexpr int kVectors = kVectorBytes == 64 ? 3 : 2;
  using Sum = Floats;

  struct Group {
    float values[kGroupColumns];
  };

  static void lay_out(Floats (&x)[kGroupVectors], bool rounds, Group& to) {
    const float scale = rounds && Bits <= 8 ? round_to_bytes(x) : 1;
    for (int i = 0; i < kGroupVectors; ++i)
      store(to.values + i * kWide, rounds && Bits == 16 ? rounded_to<BFloat16>(x[i]) : x[i] * scale);
  }

  template <int R, int C>
  [[gnu::always_inline]] static void add(Floats (&sums)[R][C], const Group* x, const Weights (&w)[C]) {
    constexpr int kInWord = 32 / Bits;
    Floats scales[C]{};
    if constexpr (Bits <= 8) {
      for (int c = 0; c < C; ++c) scales[c] = w[c].scale();
    }
    for (int word = 0; word < Bits; ++word) {
#pragma GCC unroll 8
      for (int k = 0; k < kInWord; ++k) {
        Floats weights[C];
#pragma GCC unroll 4
        for (int c = 0; c < C; ++c) weights[c] = element<Bits>(w[c].word(word), PackedPlace(Bits, k).shift, scales[c]);
#pragma GCC unroll 8
        for (int r = 0; r < R; ++r) {
#pragma GCC unroll 4
          for (int c = 0; c < C; ++c) sums[r][c] += weights[c] * x[r].values[word * kInWord + k];
        }
      }
    }
  }
};

#ifdef __AVX512F__
struct Bf16Terms {
  static constexpr int kBits = 16;
  static constexpr int kVectors = 3;
  using Sum = Floats;

  struct Group {
    uint32_t pairs[kGroupColumns / 2];
  };

  static void lay_out(Floats (&x)[kGroupVectors], bool /*rounds*/, Group& to) {
    const Words run = to_bf16_run(x[0], x[1]);
    __builtin_memcpy(to.pairs, &run, sizeof run);
  }

  template <int R, int C>
  [[gnu::always_inline]] static void add(Floats (&sums)[R][C], const Group* x, const Weights (&w)[C]) {
#pragma GCC unroll 4
    for (int word = 0; word < kBits; ++word) {
      Words weights[C];
#pragma GCC unroll 4
      for (int c = 0; c < C; ++c) weights[c] = w[c].word(word);
#pragma GCC unroll 8
      for (int r = 0; r < R; ++r) {
        const Words inputs = repeat_word(x[r].pairs + word);
#pragma GCC unroll 4
        for (int c = 0; c < C; ++c) add_bf16_pairs(sums[r][c], weights[c], inputs);
      }
    }
  }
};
#endif

using Shorts [[gnu::vector_size(kVectorBytes)]] = int16_t;
using Bytes [[gnu::vector_size(kVectorBytes / 4)]] = int8_t;

[[gnu::always_inline]] inline Words halves_of_bytes(Words words, int half) {
  return (half == 0 ? words : words >> 4) & 0x0f0f0f0fU;
}

/// Calls `add(r, c, weights, inputs)` for each four columns, with `part` of the weights.
template <int Bits, int R, int C, class Group, class Part, class Add>
[[gnu::always_inline]] inline void for_quads(const Group* x, const Weights (&w)[C], const Part& part, const Add& add) {
#pragma GCC unroll 8
  for (int quad = 0; quad < kGroupColumns / 4; ++quad) {
    Words weights[C];
#pragma GCC unroll 4
    for (int c = 0; c < C; ++c)
      weights[c] = part(Bits == 8 ? w[c].word(quad) : halves_of_bytes(w[c].word(quad / 2), quad % 2));
#pragma GCC unroll 8
    for (int r = 0; r < R; ++r) {
      const Words inputs = repeat_word(x[r].values + 4 * quad);
#pragma GCC unroll 4
      for (int c = 0; c < C; ++c) add(r, c, weights[c], inputs);
    }
  }
}

/// Adds the products of a group of signed bytes with the weights, which stay unsigned.
template <int Bits, bool Vnni, int R, int C, class Group>
[[gnu::always_inline]] inline void add_dots(Ints (&dots)[R][C], const Group* x, const Weights (&w)[C]) {
  if constexpr (Vnni) {
    // It is assembly so that the level needs no such processor.
    for_quads<Bits, R>(x, w, [](Words all) { return all; }, [&](int r, int c, Words weights, Words inputs) {
      asm("vpdpbusd %2, %1, %0" : "+v"(dots[r][c]) : "v"(weights), "v"(inputs));
    });
    return;
  }
#ifdef __AVX2__
  // The products of half a byte cannot overflow 16 bits within a group.
#pragma GCC unroll 2
  for (int half = 0; half < Bits / 4; ++half) {
    Shorts pairs[R][C]{};
    const auto part = [half](Words all) { return Bits == 8 ? halves_of_bytes(all, half) : all; };
    for_quads<Bits, R>(x, w, part, [&](int r, int c, Words weights, Words inputs) {
      Shorts products;
      asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(pairs[r][c]), "=&v"(products) : "v"(weights), "v"(inputs));
    });
#pragma GCC unroll 32
    for (int i = 0; i < R * C; ++i) {
      Ints quads;
      asm("vpmaddwd %2, %1, %0" : "=v"(quads) : "v"(pairs[i / C][i % C]), "v"(Shorts{} + 1));
      dots[i / C][i % C] += quads << (4 * half);
    }
  }
#else
  for_quads<Bits, R>(x, w, [](Words all) { return all; }, [&](int r, int c, Words weights, Words inputs) {
    for (int shift = 0; shift < 32; shift += 8) {
      const Ints input = __builtin_bit_cast(Ints, inputs << (24 - shift)) >> 24;
      dots[r][c] += __builtin_bit_cast(Ints, weights >> shift & 0xffU) * input;
    }
  });
#endif
}

/// Each group's sum starts from what the weights' zero adds to it.
template <int Bits, bool Vnni>
struct ByteTerms {
  static constexpr int kBits = Bits;
  static constexpr int kVectors = 2;
  using Sum = Floats;

  struct Group {
    int8_t values[kGroupColumns];
    float scale;
    int32_t start;
  };

  static void lay_out(Floats (&x)[kGroupVectors], bool /*rounds*/, Group& to) {
    to.scale = round_to_bytes(x);
    Floats total{};
    for (int i = 0; i < kGroupVectors; ++i) {
      const Floats whole = x[i] == x[i] ? x[i] : Floats{};  // NOLINT(misc-redundant-expression): the scale is NaN then
      const Bytes bytes = __builtin_convertvector(__builtin_convertvector(whole, Ints), Bytes);
      __builtin_memcpy(to.values + i * kWide, &bytes, sizeof bytes);
      total += whole;
    }
    to.start =
        -packed_zero(Bits) * static_cast<int32_t>(fold_lanes<float>(total, [](auto a, auto b) { return a + b; }));
  }

  template <int R, int C>
  [[gnu::always_inline]] static void add(Floats (&sums)[R][C], const Group* x, const Weights (&w)[C]) {
    Ints dots[R][C];
#pragma GCC unroll 32
    for (int i = 0; i < R * C; ++i) dots[i / C][i % C] = Ints{} + x[i / C].start;
    add_dots<Bits, Vnni>(dots, x, w);
#pragma GCC unroll 4
    for (int c = 0; c < C; ++c) {
      const Floats scale = w[c].scale();
#pragma GCC unroll 8
      for (int r = 0; r < R; ++r) sums[r][c] += __builtin_convertvector(dots[r][c], Floats) * (scale * x[r].scale);
    }
  }
};

/// The inputs come as bytes and the weights have no scales, so the sums stay integers to the end.
template <bool Vnni>
struct WholeTerms {
  static constexpr int kBits = 8;
  static constexpr int kVectors = Vnni ? 3 : 2;
  using Sum = Ints;

  struct Group {
    int8_t values[kGroupColumns];
    int32_t total;  ///< Of the whole row.
  };

  /// A row's groups lie `stride` apart. One past the inputs repeats the last.
  static void lay_out_row(const PackedProduct& p, int64_t row, Group* to, int64_t stride) {
    using Run [[gnu::vector_size(kGroupColumns)]] = uint8_t;
    const uint8_t* const from = p.whole.x + smaller(row, p.rows - 1) * p.inner;
    const uint8_t flip = p.whole.flip;
    const int64_t inner = p.inner;
    int32_t total = 0;
    for (int64_t i = 0; i < inner; ++i) total += static_cast<int8_t>(from[i] ^ flip);
    for (int64_t column = 0; column < inner; column += kGroupColumns, to += stride) {
      Run run = Run{} + flip;
      if (column + kGroupColumns <= inner) __builtin_memcpy(&run, from + column, sizeof run);
      else __builtin_memcpy(&run, from + column, static_cast<uint64_t>(inner - column));
      run ^= flip;
      __builtin_memcpy(to->values, &run, sizeof run);
      to->total = total;
    }
  }

  template <int R, int C>
  [[gnu::always_inline]] static void add(Ints (&sums)[R][C], const Group* x, const Weights (&w)[C]) {
    add_dots<kBits, Vnni>(sums, x, w);
  }

  /// Takes off what the zeros of both factors have added.
  template <class... Lanes>
  [[gnu::always_inline]] static Floats finish(const PackedProduct& p, Ints sum, const Group& any, int64_t row,
                                              int64_t column, Lanes... lanes) {
    const Floats zeros = load(p.whole.weight_zeros + column, lanes...);
    const Floats weight_sums = load(p.whole.weight_sums + column, lanes...) - zeros * static_cast<float>(p.inner);
    return __builtin_convertvector(sum - packed_zero(kBits) * any.total, Floats) -
           zeros * static_cast<float>(any.total) - weight_sums * p.whole.x_zeros[row];
  }
};

template <class Terms>
constexpr bool kIsWhole = __is_same(typename Terms::Sum, Ints);

template <int Bits, class Body>
auto with_byte_terms([[maybe_unused]] const PackedProduct& p, const Body& body) {
#ifdef __AVX512F__
  if (p.inputs != Inputs::Exact && p.has_vnni) return body(ByteTerms<Bits, true>{});
#endif
#ifdef __AVX2__
  if (p.inputs != Inputs::Exact) return body(ByteTerms<Bits, false>{});
#endif
  return body(FloatTerms<Bits>{});
}

template <class Body>
auto with_terms(const PackedProduct& p, const Body& body) {
#ifdef __AVX512F__
  if (p.inputs == Inputs::Whole && p.has_vnni) return body(WholeTerms<true>{});
#endif
  if (p.inputs == Inputs::Whole) return body(WholeTerms<false>{});
  if (p.bits == 4) return with_byte_terms<4>(p, body);
  if (p.bits == 8) return with_byte_terms<8>(p, body);
#ifdef __AVX512F__
  if (p.bits == 16 && p.inputs != Inputs::Exact && p.has_bf16) return body(Bf16Terms{});
#endif
  return p.bits == 16 ? body(FloatTerms<16>{}) : body(FloatTerms<32>{});
}

/// The rows that are computed for a panel that has `rows`.
int64_t padded_rows(int64_t rows) {
  if (rows == 1) return 1;
  return rows <= 3 ? 3 : kPanelRows;
}

int64_t panel_bytes(const PackedProduct& p) {
  const auto group = with_terms(p, []<class Terms>(Terms) { return int64_t{sizeof(typename Terms::Group)}; });
  return groups_of(p) * kPanelRows * group;
}

/// A row's groups lie `stride` apart. One past the inputs is zeros.
template <class Terms>
void lay_out_row(const PackedProduct& p, int64_t row, typename Terms::Group* to, int64_t stride) {
  for (int64_t first = 0; first < p.inner; first += kGroupColumns, to += stride) {
    Floats x[kGroupVectors]{};
    for (int part = 0; part < kGroupVectors && row < p.rows; ++part) {
      const int64_t column = first + part * kWide;
      if (column + kWide <= p.inner) x[part] = load(p.x + row * p.inner + column);
      else if (column < p.inner) x[part] = load(p.x + row * p.inner + column, FirstLanes{p.inner - column});
    }
    Terms::lay_out(x, p.inputs == Inputs::Rounded, *to);
  }
}

void lay_out(const PackedProduct& p, Span numbers, char* panels) {
  with_terms(p, [&]<class Terms>(Terms) {
    for (int64_t panel = numbers.begin; panel < numbers.end; ++panel) {
      const int64_t first = panel * kPanelRows;
      const int64_t rows = padded_rows(smaller(kPanelRows, p.rows - first));
      auto* to = reinterpret_cast<Terms::Group*>(panels) + first * groups_of(p);
      for (int64_t row = 0; row < rows; ++row) {
        if constexpr (kIsWhole<Terms>) Terms::lay_out_row(p, first + row, to + row, rows);
        else lay_out_row<Terms>(p, first + row, to + row, rows);
      }
    }
  });
}

/// Memory that later columns need, and how much of it each group is to ask for.
struct Ahead {
  [[gnu::always_inline]] void fetch() {
    for (int64_t line = 0; line < lines && next < end; ++line, next += kLine) __builtin_prefetch(next, 0, 2);
  }

  const char* next;
  const char* end;
  int64_t lines;
};

struct Lookaheads {
  Ahead words;
  Ahead scales;
};

/// From number I on. With a loop, which is unrolled too late, the sums would not stay in registers.
template <class Terms, int I = 0, int R, int C>
[[gnu::always_inline]] inline void write_sums(const PackedProduct& p, const typename Terms::Sum (&sums)[R][C],
                                              const typename Terms::Group* x, int64_t row, int64_t column) {
  const int64_t own = column + I % C * kWide;
  const auto write = [&, sum = sums[I / C][I % C]](auto... lanes) __attribute__((always_inline)) {
    float* to = p.y + (row + I / C) * p.columns + own;
    if constexpr (kIsWhole<Terms>) store(to, Terms::finish(p, sum, x[I / C], row + I / C, own, lanes...), lanes...);
    else store(to, sum, lanes...);
  };
  if (row + I / C >= p.rows) return;
  if (own + kWide <= p.columns) write();
  else if (own < p.columns) write(FirstLanes{p.columns - own});
  if constexpr (I + 1 < R * C) write_sums<Terms, I + 1>(p, sums, x, row, column);
}

/// R rows by C vectors of the result.
template <class Terms, int R, int C>
[[gnu::noinline]] void multiply_panel(const PackedProduct& p, const typename Terms::Group* x, int64_t row,
                                      int64_t column, Lookaheads& shared) {
  typename Terms::Sum sums[R][C]{};
  Weights w[C];
  for (int c = 0; c < C; ++c) w[c] = weights_at(p, column + c * kWide, 0);
  Lookaheads ahead = shared;
  for (const auto* end = x + groups_of(p) * R; x < end; x += R) {
    ahead.words.fetch();
    if constexpr (Terms::kBits <= 8 && !kIsWhole<Terms>) ahead.scales.fetch();
    Terms::add(sums, x, w);
#pragma GCC unroll 4
    for (int c = 0; c < C; ++c) {
      w[c].words += Terms::kBits * kTileRows;
      if constexpr (Terms::kBits <= 8) w[c].scales += kTileRows;
    }
  }
  shared = ahead;
  write_sums<Terms>(p, sums, x - R, row, column);
}

/// While all panels pass these columns, the weights of as many later ones come in from memory.
template <class Terms, int C>
void multiply_columns(const PackedProduct& p, const char* panels, int64_t column) {
  const int64_t groups = groups_of(p);
  const int64_t turns = (p.rows + kPanelRows - 1) / kPanelRows * groups;
  const int64_t all_columns = (p.columns + kTileRows - 1) / kTileRows * kTileRows;
  const auto ahead_in = [&](const void* data, int64_t bytes_of_column) {
    const int64_t first = column + larger(C * kWide, kTileRows);
    const auto at = [&](int64_t own) {
      return static_cast<const char*>(data) + smaller(own, all_columns) * bytes_of_column;
    };
    return Ahead{at(first), at(first + C * kWide), (C * kWide * bytes_of_column / kLine + turns - 1) / turns};
  };
  Lookaheads ahead{ahead_in(p.weights, groups * Terms::kBits * 4),
                   ahead_in(p.scales, Terms::kBits <= 8 ? groups * 2 : 0)};
  for (int64_t row = 0; row < p.rows; row += kPanelRows) {
    const auto* x = reinterpret_cast<const Terms::Group*>(panels) + row * groups;
    const int64_t rows = padded_rows(smaller(kPanelRows, p.rows - row));
    if (rows == 1) multiply_panel<Terms, 1, C>(p, x, row, column, ahead);
    else if (rows == 3) multiply_panel<Terms, 3, C>(p, x, row, column, ahead);
    else multiply_panel<Terms, kPanelRows, C>(p, x, row, column, ahead);
  }
}

void multiply(const PackedProduct& p, const char* panels, Span tiles) {
  with_terms(p, [&]<class Terms>(Terms) {
    const int64_t end = tiles.end * kTileRows;
    int64_t column = tiles.begin * kTileRows;
    for (; column + Terms::kVectors * kWide <= end; column += Terms::kVectors * kWide)
      multiply_columns<Terms, Terms::kVectors>(p, panels, column);
    for (; column < end; column += kWide) multiply_columns<Terms, 1>(p, panels, column);
  });
}

/// Widens a vector of rows, and writes those whose place is not null.
template <int Bits>
void widen_rows(const PackedProduct& p, int64_t first, float* const (&places)[kWide]) {
  for (int64_t group = 0; group < groups_of(p); ++group) {
    const Weights w = weights_at(p, first, group);
    const Floats scale = Bits <= 8 ? w.scale() : Floats{};
#pragma GCC unroll 8
    for (int part = 0; part < kGroupVectors; ++part) {
      const int64_t column = group * kGroupColumns + part * kWide;
      if (column >= p.inner) return;
      Floats block[kWide];
#pragma GCC unroll 16
      for (int k = 0; k < kWide; ++k) {
        const PackedPlace place(Bits, part * static_cast<int>(kWide) + k);
        block[k] = element<Bits>(w.word(place.word), place.shift, scale);
      }
      transpose_square<float>(block);
      for (int lane = 0; lane < kWide; ++lane) {
        if (places[lane] == nullptr) continue;
        if (column + kWide <= p.inner) store(places[lane] + column, block[lane]);
        else store(places[lane] + column, block[lane], FirstLanes{p.inner - column});
      }
    }
  }
}

void dequantize(const PackedProduct& p, const int64_t* ids, Span positions) {
  constexpr decltype(&widen_rows<4>) kByBits[]{widen_rows<4>, widen_rows<8>, widen_rows<16>, widen_rows<32>};
  const auto widen = kByBits[__builtin_ctz(static_cast<unsigned>(p.bits)) - 2];
  const auto id_at = [&](int64_t position) { return ids != nullptr ? ids[position] : position; };
  for (int64_t position = positions.begin; position < positions.end;) {
    if (id_at(position) < 0) {
      __builtin_memset(p.y + position++ * p.inner, 0, static_cast<uint64_t>(p.inner) * sizeof(float));
      continue;
    }
    const int64_t first = id_at(position) / kWide * kWide;
    float* places[kWide]{};
    for (; position < positions.end; ++position) {
      const int64_t lane = id_at(position) - first;
      if (lane < 0 || lane >= kWide || places[lane] != nullptr) break;
      places[lane] = p.y + position * p.inner;
    }
    widen(p, first, places);
  }
}

constexpr PackedRoutines kRoutines{panel_bytes, lay_out, multiply, dequantize};

}  // namespace
}  // namespace packed

const PackedRoutines& packed_routines() { return packed::kRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
