// The direct method.
#include "cpu/simd/convolution/convolution_routines.h"

#include "cpu/simd/convolution/filter_lanes.h"
#include "cpu/simd/convolution/point_products.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

// All of these write whole vectors, so a row is filled from left to right.
template <class Element>
[[gnu::always_inline]] inline void copy_run(float* to, const Element* from, int64_t count) {
  for_vectors<float>(count, [&](int64_t i, auto lanes) { store(to + i, load_floats(from + i, lanes)); });
}

[[gnu::always_inline, maybe_unused]] inline void copy_run(BFloat16* to, const BFloat16* from, int64_t count) {
  int64_t i = 0;
  for (; i + 2 * kWidth <= count; i += 2 * kWidth) __builtin_memcpy(to + i, from + i, kVectorBytes);
  for_vectors<float>(count - i,
                     [&](int64_t j, auto lanes) { store_halves(to + i + j, load_halves(from + i + j, lanes)); });
}

template <class Element>
[[gnu::always_inline]] inline void clear_run(Element* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kWidth) __builtin_memset(static_cast<void*>(to + i), 0, kWidth * sizeof(Element));
}

/// Whether the taps of a row of a window follow each other in memory.
bool has_runs(const Tiling& t) { return t.x.tap_distance == 1 && t.channels == t.pixel; }

/// The taps of one window that lie on a line of the image, of which some may be in the padding.
template <class To, class From>
[[gnu::always_inline]] inline void gather_run(To* to, const From* line, int64_t left, const Tiling& t) {
  for (int64_t j = 0; j < t.x.taps; ++j, to += t.channels, left += t.x.tap_distance) {
    if (is_input(t.x, left)) copy_run(to, line + left * t.pixel, t.channels);
    else clear_run(to, t.channels);
  }
}

template <class To, class From>
void gather_rows(To* to, int64_t to_row, const From* input, const Tiling& tiling, Span tiles) {
  const Tiling t = tiling;
  const int64_t run = t.x.taps * t.channels;
  // The windows that are one run of a line. A first layer's runs are so short that their loop must check nothing.
  const int64_t last_left = t.x.input_extent - t.x.taps - t.x.input.first;
  const Span inner{(larger(-t.x.input.first, 0) + t.x.input.step - 1) / t.x.input.step,
                   has_runs(t) && last_left >= 0 ? last_left / t.x.input.step + 1 : 0};
  for_rows_of_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, Span xs) {
    for (int64_t i = 0; i < t.y.taps; ++i) {
      const int64_t row = at(t.y.input, y) + i * t.y.tap_distance;
      To* out = to + tile * to_row + i * run;
      int64_t x = xs.begin;
      const auto until = [&](int64_t end, const auto& gather) __attribute__((always_inline)) {
        for (end = smaller(end, xs.end); x < end; ++x, out += to_row) gather(at(t.x.input, x));
      };
      if (!is_input(t.y, row)) {
        until(xs.end, [&](int64_t) { clear_run(out, run); });
        continue;
      }
      const From* line = input + input_place(t, image, row, 0);
      const auto at_edge = [&](int64_t left) { gather_run(out, line, left, t); };
      until(inner.begin, at_edge);
      until(inner.end, [&](int64_t left) { copy_run(out, line + left * t.pixel, run); });
      until(xs.end, at_edge);
    }
  });
}

void gather_windows(Matrices to, StoredFloats input, const float* /*zeros*/, const Tiling& t, Span tiles) {
  with_elements(input, [&](const auto* elements) { gather_rows(to.data, to.row, elements, t, tiles); });
}

void scatter_pixels(const Factors& factors, Panels from, const TileEpilogue& epilogue, const Tiling& tiling,
                    TileBlock block) {
  // The epilogue's choices are made once for several pixels.
  constexpr int kPixels = 8;
  const Tiling t = tiling;
  const TileEpilogue e = epilogue;
  const StoredFloats output = factors.output;
  const int64_t step = t.x.output.step * t.outputs;
  for_rows_of_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, Span xs) {
    for (int64_t x = xs.begin; x < xs.end; x += kPixels, tile += kPixels) {
      const int64_t first = output_place(t, image, at(t.y.output, y), at(t.x.output, x)) + block.outputs.begin;
      for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
        Floats sums[kPixels];
        const auto for_pixels = [&](const auto& visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
          for (int j = 0; j < kPixels; ++j) {
            if (j < xs.end - x) visit(sums[j], first + j * step + column);
          }
        };
#pragma GCC unroll 8
        for (int j = 0; j < kPixels; ++j)
          sums[j] = load(column_of(from, column) + (tile + smaller(j, xs.end - x - 1)) * kPanelColumns);
        finish_outputs(output, e, block.outputs.begin + column, lanes, for_pixels);
      });
    }
  });
}

/// Calls `visit(term, vector)` for each tap of `channels` in `scratch`. Terms count from the phase's first row.
template <class Visit>
[[gnu::always_inline]] inline void for_terms(const Tiling& t, const float* scratch, int64_t taps, Span channels,
                                             const Visit& visit) {
  for (int64_t i = 0; i < t.y.taps; ++i) {
    for (int64_t j = 0; j < t.x.taps; ++j) {
      const float* tap = scratch + tap_of(t, i, j) * kWidth;
      const int64_t first = (i * t.x.taps + j) * t.channels;
      for (int64_t term = first + channels.begin; term < first + channels.end; ++term, tap += taps * kWidth)
        visit(term, load(tap));
    }
  }
}

void pack_windows(Panels to, const Filter& filter, const Tiling* phases, int64_t count, Span outputs, float* scratch) {
  read_filter(filter, phases->channels, outputs, scratch, [&](int64_t column, Span channels) {
    for (const Tiling* t = phases; t < phases + count; ++t) {
      float* rows = column_of(to, column) + t->first_row * kPanelColumns;
      for_terms(*t, scratch, filter.taps, channels,
                [&](int64_t term, Floats weights) { store(rows + term * kPanelColumns, weights); });
    }
  });
}

void gather_pixels(Panels to, StoredFloats gradient, const Tiling& t, TileBlock block) {
  with_elements(advanced(gradient, block.outputs.begin), [&, outputs = t.outputs](const auto* elements) {
    for (int64_t tile = block.tiles.begin; tile < block.tiles.end; ++tile, to.data += kPanelColumns) {
      for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
        store(column_of(to, column), load_floats(elements + tile * outputs + column, lanes));
      });
    }
  });
}

void unpack_windows(const Factors& factors, const PackedSums& sums, const Tiling& t, Span channels, Span outputs,
                    float* scratch) {
  write_filter(factors.filter, channels, outputs, scratch,
               [sums, count = factors.filter.taps, step = t.channels](int64_t column, int64_t channel, float* taps) {
    const float* row = column_of(sums.first, column) + channel * kPanelColumns;
    for (int64_t tap = 0; tap < count; ++tap)
      store(taps + tap * kWidth, sum_of_copies(row + tap * step * kPanelColumns, sums));
  });
}

#ifdef __AVX512F__
void gather_window_pairs(Matrices to, StoredFloats input, const float* /*zeros*/, const Tiling& t, Span tiles) {
  auto* rows = reinterpret_cast<BFloat16*>(to.data);
  gather_rows(rows, 2 * to.row, static_cast<const BFloat16*>(input.data), t, tiles);
  const int64_t terms = t.y.taps * t.x.taps * t.channels;
  for (int64_t row = 0; terms % 2 != 0 && row < tiles.end - tiles.begin; ++row)
    clear_run(rows + 2 * row * to.row + terms, 1);
}

void pack_pairs(Panels to, const Filter& filter, const Tiling* phases, int64_t count, Span outputs, float* scratch) {
  read_filter(filter, phases->channels, outputs, scratch, [&](int64_t column, Span channels) {
    for (const Tiling* t = phases; t < phases + count; ++t) {
      float* rows = column_of(to, column) + t->first_row * kPanelColumns;
      // An odd count of terms leaves half of the last pair.
      if (channels.begin == 0 && t->depth > 0) store(rows + (t->depth - 1) * kPanelColumns, Floats{});
      for_terms(*t, scratch, filter.taps, channels, [&](int64_t term, Floats weights) {
        const bool late = (term & 1) != 0;
        _mm512_mask_storeu_epi16(rows + (term >> 1) * kPanelColumns, late ? 0xaaaaaaaaU : 0x55555555U,
                                 __builtin_bit_cast(__m512i, late ? words_of(weights) : words_of(weights) >> 16));
      });
    }
  });
}

template <class Lanes>
[[gnu::always_inline]] inline Floats paired(const BFloat16* early, const BFloat16* late, Lanes lanes) {
  return floats_of(words_of(load_floats(early, lanes)) >> 16 | words_of(load_floats(late, lanes)));
}

/// Each row holds the windows of two tiles, element by element.
void gather_pairs_of_windows(Matrices to, StoredFloats input, const float* zeros, const Tiling& tiling, Span tiles) {
  struct Corner {
    int64_t image, top, left;
  };
  const Tiling t = tiling;
  const auto pixel = [&](const Corner& corner, int64_t i, int64_t j) {
    const int64_t row = corner.top + i * t.y.tap_distance;
    const int64_t column = corner.left + j * t.x.tap_distance;
    if (corner.image < 0 || !is_input(t.y, row) || !is_input(t.x, column))
      return reinterpret_cast<const BFloat16*>(zeros);
    return static_cast<const BFloat16*>(input.data) + input_place(t, corner.image, row, column);
  };
  const auto is_inner = [&](const Corner& corner) {
    return corner.left >= 0 && corner.left + t.x.taps <= t.x.input_extent;
  };
  Corner corners[2];
  for_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    corners[tile % 2] = {image, at(t.y.input, y), at(t.x.input, x)};
    if (tile % 2 == 0) {
      if (tiles.begin + tile + 1 < tiles.end) return;
      corners[1] = {-1, 0, 0};
    }
    const int64_t together = has_runs(t) && is_inner(corners[0]) && is_inner(corners[1]) ? t.x.taps : 1;
    float* out = to.data + tile / 2 * to.row;
    for (int64_t i = 0; i < t.y.taps; ++i) {
      for (int64_t j = 0; j < t.x.taps; j += together, out += together * t.channels) {
        const BFloat16* early = pixel(corners[0], i, j);
        const BFloat16* late = pixel(corners[1], i, j);
        for_vectors<float>(together * t.channels,
                           [&](int64_t c, auto lanes) { store(out + c, paired(early + c, late + c, lanes)); });
      }
    }
  });
}

void gather_pairs_of_pixels(Panels to, StoredFloats gradient, const Tiling& t, TileBlock block) {
  const int64_t outputs = t.outputs;
  for (int64_t tile = block.tiles.begin; tile < block.tiles.end; tile += 2, to.data += kPanelColumns) {
    const BFloat16* early = static_cast<const BFloat16*>(gradient.data) + tile * outputs + block.outputs.begin;
    for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
      store(column_of(to, column), tile + 1 < block.tiles.end
                                       ? paired(early + column, early + outputs + column, lanes)
                                       : floats_of(words_of(load_floats(early + column, lanes)) >> 16));
    });
  }
}
#endif

constexpr uint8_t kOneMatrix[] = {0};

constexpr ConvolutionRoutines kRoutines{
    .multiply = multiply_points<false>,
    .direct = {kOneMatrix, gather_windows, scatter_pixels, pack_windows, gather_windows, gather_pixels, unpack_windows},
#ifdef __AVX512F__
    .multiply_pairs = multiply_points<true>,
    .direct_pairs = {kOneMatrix, gather_window_pairs, scatter_pixels, pack_pairs, gather_pairs_of_windows,
                     gather_pairs_of_pixels, unpack_windows},
#endif
};

}  // namespace

const ConvolutionRoutines& convolution_routines() { return kRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
