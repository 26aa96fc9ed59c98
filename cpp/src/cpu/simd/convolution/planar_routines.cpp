#include "cpu/simd/convolution/planar_routines.h"

#include "cpu/simd/convolution/filter_lanes.h"
#include "cpu/simd/register_tile.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

static_assert(kMostPlanarOutputs <= kWidth && kTileColumns <= kPlaneSlack);

/// One channel of the `kWidth` pixels in `v`.
template <int Channels, int Channel, int... Lane>
[[gnu::always_inline]] inline Floats channel_of(const Floats (&v)[4], std::integer_sequence<int, Lane...> /*all*/) {
  const Floats early = __builtin_shufflevector(v[0], v[1], ((Lane * Channels + Channel) % (2 * kWidth))...);
  const Floats late = __builtin_shufflevector(v[2], v[3], ((Lane * Channels + Channel) % (2 * kWidth))...);
  return __builtin_shufflevector(early, late, (Lane + (Lane * Channels + Channel) / (2 * kWidth) * kWidth)...);
}

/// Turns whole vectors of pixels that have up to four channels, with far fewer shuffles than a square takes.
template <int... Channel>
void deal_pixels(float* to, int64_t plane, StoredFloats from, int64_t pixels) {
  constexpr int kChannels = sizeof...(Channel);
  with_elements(from, [&](const auto* elements) {
    for (int64_t x = 0; x < pixels; x += kWidth) {
      Floats v[4]{};
      ((v[Channel] = load_floats(elements + x * kChannels + Channel * kWidth)), ...);
      (store(to + Channel * plane + x, channel_of<kChannels, Channel>(v, std::make_integer_sequence<int, kWidth>{})),
       ...);
    }
  });
}

void turn_pixels(float* to, int64_t plane, StoredFloats from, int64_t channels, int64_t pixels) {
  constexpr void (*kDeal[])(float*, int64_t, StoredFloats, int64_t) = {deal_pixels<0>, deal_pixels<0, 1>,
                                                                       deal_pixels<0, 1, 2>, deal_pixels<0, 1, 2, 3>};
  constexpr int64_t kLineBytes = 64;
  int64_t x = 0;
  if (channels <= 4) {
    x = pixels / kWidth * kWidth;
    kDeal[channels - 1](to, plane, from, x);
  }
  for (; x < pixels; x += kWidth) {
    // The pixels are read across, in which the processor sees no stream.
    const auto* next = static_cast<const char*>(advanced(from, (x + kWidth) * channels).data);
    for (int64_t i = 0; i < kWidth * channels * element_bytes(from); i += kLineBytes) __builtin_prefetch(next + i);
    rows_to_lanes(to + x, plane, advanced(from, x * channels), channels, smaller(pixels - x, kWidth), channels);
  }
}

// Whole vectors are written, so a plane is filled in order.
void to_planes(Planes to, const ImageWindow& w) {
  for (int64_t y = w.rows.begin; y < w.rows.end; ++y) {
    float* line = to.data + (y - w.rows.begin) * to.row;
    const auto clear = [&](int64_t begin, int64_t end) {
      for (int64_t x = begin; x < end; x += kWidth) {
        for (int64_t c = 0; c < w.channels; ++c) store(line + c * to.plane + x - w.columns.begin, Floats{});
      }
    };
    const int64_t begin = smaller(larger(w.columns.begin, 0), w.columns.end);
    const int64_t end = y >= 0 && y < w.height ? larger(smaller(w.columns.end, w.width), begin) : begin;
    clear(w.columns.begin, begin);
    if (begin < end) {
      turn_pixels(line + begin - w.columns.begin, to.plane, advanced(w.image, (y * w.width + begin) * w.channels),
                  w.channels, end - begin);
    }
    clear(end, w.columns.end);
  }
}

void read_weights(float* to, const Filter& filter, int64_t channels, int64_t outputs) {
  read_taps(to, filter, {0, channels}, {0, outputs});
  for (int64_t i = 1; i < channels * filter.taps; ++i)
    __builtin_memmove(to + i * kMostPlanarOutputs, to + i * kWidth, kMostPlanarOutputs * sizeof(float));
}

template <int Outputs = kMostPlanarOutputs>
void convolve(Planes to, const float* planes, const float* weights, PlanarTerms terms, int64_t pixels) {
  if constexpr (Outputs > 1) {
    if (terms.outputs < Outputs) return convolve<Outputs - 1>(to, planes, weights, terms, pixels);
  }
  constexpr int64_t kMostTerms = 256;  // since short sums round less
  for (int64_t pixel = 0; pixel < pixels; pixel += kTileColumns) {
    for (int64_t first = 0; first == 0 || first < terms.count; first += kMostTerms) {
      RegisterTile<Outputs> tile;
      for (int64_t k = first, end = smaller(first + kMostTerms, terms.count); k < end; ++k) {
        const PlanarTerm term = terms.first[k];
        tile.accumulate(weights + term.weight * kMostPlanarOutputs, 1, 0, planes + term.shift + pixel, 0, 1);
      }
      tile.for_each([&](int64_t output, int64_t i, Floats& sum) {
        float* place = to.data + output * to.plane + pixel + i;
        store(place, first == 0 ? sum : sum + load(place));
      });
    }
  }
}

template <int Outputs = kMostPlanarOutputs>
void interleave(float* __restrict to, const PlanarLine& line, Floats bias) {
  if constexpr (Outputs > 1) {
    if (line.outputs < Outputs) return interleave<Outputs - 1>(to, line, bias);
  }
  const auto copy = [&, plane = line.plane](int64_t phases) __attribute__((always_inline)) {
    for (int64_t phase = 0; phase < phases; ++phase) {
      const float* sums = line.sums + phase * Outputs * plane;
      for (int64_t x = 0, count = (line.pixels + phases - 1) / phases; x < count; ++x) {
        for (int o = 0; o < Outputs; ++o) to[(x * phases + phase) * Outputs + o] = sums[o * plane + x] + bias[o];
      }
    }
  };
  // The compiler has vectors for this only if it knows the step.
  if (line.phases == 1) copy(1);
  else copy(line.phases);
}

void store_line(StoredFloats output, const TileEpilogue& epilogue, int64_t place, const PlanarLine& line,
                float* scratch) {
  Floats bias{};
  if (epilogue.bias.data != nullptr)
    with_elements(epilogue.bias, [&](const auto* elements) { bias = load_floats(elements, FirstLanes{line.outputs}); });
  interleave(scratch, line, bias);
  const TileEpilogue rest{{}, epilogue.addend, epilogue.relu, epilogue.gate};
  for_vectors<float>(line.pixels * line.outputs, [&](int64_t i, auto lanes) {
    Floats sum = load(scratch + i, lanes);
    finish_outputs(output, rest, 0, lanes, [&](const auto& visit) { visit(sum, place + i); });
  });
}

template <int Outputs = kMostPlanarOutputs>
void correlate(double* sums, const float* planes, Planes gradient, PlanarTerms terms, int64_t rows, int64_t columns) {
  if constexpr (Outputs > 1) {
    if (terms.outputs < Outputs) return correlate<Outputs - 1>(sums, planes, gradient, terms, rows, columns);
  }
  constexpr int kTerms = 3;
  for (int64_t first = 0; first < terms.count; first += kTerms) {
    const float* shifted[kTerms];
    for (int k = 0; k < kTerms; ++k) shifted[k] = planes + terms.first[smaller(first + k, terms.count - 1)].shift;
    RegisterTile<Outputs, kTerms> tile;
    for (int64_t row = 0; row < rows * gradient.row; row += gradient.row) {
      for_vectors<float>(columns, [&](int64_t x, auto lanes) __attribute__((always_inline)) {
        tile.for_each([&](int64_t output, int64_t i, Floats& sum) __attribute__((always_inline)) {
          sum += load(gradient.data + output * gradient.plane + row + x, lanes) *
                 load(shifted[i / kWidth] + row + x, lanes);
        });
      });
    }
    tile.for_each([&](int64_t output, int64_t i, Floats& sum) {
      const int64_t k = first + i / kWidth;
      if (k >= terms.count) return;
      sums[output * terms.count + terms.first[k].weight] +=
          fold_lanes<float>(sum, [](Floats a, Floats b) { return a + b; });
    });
  }
}

void store_sums(StoredFloats to, const double* sums, int64_t count) {
  for (int64_t first = 0; first < count; first += kWidth) {
    const FirstLanes lanes{smaller(count - first, kWidth)};
    Floats vector{};
    for (int64_t i = 0; i < lanes.count; ++i) vector[i] = static_cast<float>(sums[first + i]);
    with_elements(to, [&](auto* elements) { store_floats(elements + first, vector, lanes); });
  }
}

}  // namespace

const PlanarRoutines& planar_routines() {
  static constexpr PlanarRoutines kRoutines{to_planes, read_weights, convolve, store_line, correlate, store_sums};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
