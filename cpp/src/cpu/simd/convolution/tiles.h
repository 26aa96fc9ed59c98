// What the methods of convolution share: walks over tiles, and the places of their pixels.
#pragma once

#include "cpu/simd/convolution/convolution_routines.h"
#include "cpu/simd/stored_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

inline constexpr int64_t kWidth = kLanes<float>;

/// Where a column starts in the first row of the first point.
[[gnu::always_inline]] inline float* column_of(Panels panels, int64_t column) {
  const auto number = static_cast<uint64_t>(column);
  return panels.data + static_cast<int64_t>(number / kPanelColumns) * panels.panel + number % kPanelColumns;
}

[[gnu::always_inline]] inline int64_t at(Progression places, int64_t i) { return places.first + i * places.step; }

/// The first pixel of a tile, among the inputs or the outputs of `sweep`.
[[gnu::always_inline]] inline int64_t origin(const Sweep& sweep, Progression places, int64_t tile) {
  return sweep.interleaved == 1 ? at(places, tile) : at(places, tile / sweep.interleaved) + tile % sweep.interleaved;
}

[[gnu::always_inline]] inline bool is_input(const Sweep& sweep, int64_t pixel) {
  return static_cast<uint64_t>(pixel) < static_cast<uint64_t>(sweep.input_extent);
}

[[gnu::always_inline]] inline int64_t input_place(const Tiling& t, int64_t image, int64_t row, int64_t column) {
  return ((image * t.y.input_extent + row) * t.x.input_extent + column) * t.pixel;
}

[[gnu::always_inline]] inline int64_t output_place(const Tiling& t, int64_t image, int64_t row, int64_t column) {
  return ((image * t.y.output_extent + row) * t.x.output_extent + column) * t.outputs;
}

[[gnu::always_inline]] inline int64_t tap_of(const Tiling& t, int64_t i, int64_t j) {
  return at(t.y.filter, i) + at(t.x.filter, j);
}

/// Calls `visit(number among tiles, image, row, columns)` for each run of tiles within one row.
template <class Visit>
[[gnu::always_inline]] inline void for_rows_of_tiles(const Tiling& t, Span tiles, const Visit& visit) {
  int64_t x = tiles.begin % t.x.tiles;
  int64_t y = tiles.begin / t.x.tiles % t.y.tiles;
  int64_t image = tiles.begin / t.x.tiles / t.y.tiles;
  for (int64_t tile = tiles.begin; tile < tiles.end; tile += t.x.tiles - x, x = 0) {
    visit(tile - tiles.begin, image, y, Span{x, smaller(t.x.tiles, x + tiles.end - tile)});
    if (++y < t.y.tiles) continue;
    y = 0;
    ++image;
  }
}

/// Calls `visit(number among tiles, image, row, column)`.
template <class Visit>
[[gnu::always_inline]] inline void for_tiles(const Tiling& t, Span tiles, const Visit& visit) {
  for_rows_of_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, Span xs) {
    for (int64_t x = xs.begin; x < xs.end; ++x, ++tile) visit(tile, image, y, x);
  });
}

/// Stores results after their epilogue. `for_each(visit)` calls `visit(vector, place in the output)` for each, and its
/// lanes start at `channel`.
template <class Lanes, class ForEach>
[[gnu::always_inline]] inline void finish_outputs(StoredFloats output, const TileEpilogue& e, int64_t channel,
                                                  Lanes lanes, const ForEach& for_each) {
  const auto with = [&](StoredFloats operand, const auto& visit) __attribute__((always_inline)) {
    if (operand.data == nullptr) return;
    with_elements(operand, [&](auto* elements) __attribute__((always_inline)) {
      for_each([&](Floats& v, int64_t place) __attribute__((always_inline)) { visit(v, elements, place); });
    });
  };
  with(e.bias, [&](Floats& v, const auto* bias, int64_t) { v += load_floats(bias + channel, lanes); });
  with(e.addend, [&](Floats& v, const auto* addend, int64_t place) { v += load_floats(addend + place, lanes); });
  if (e.relu) for_each([](Floats& v, int64_t) { v = v < 0 ? Floats{} : v; });
  with(e.gate,
       [&](Floats& v, const auto* gate, int64_t place) { v = load_floats(gate + place, lanes) > 0 ? v : Floats{}; });
  with(output, [&](Floats& v, auto* to, int64_t place) { store_floats(to + place, v, lanes); });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
