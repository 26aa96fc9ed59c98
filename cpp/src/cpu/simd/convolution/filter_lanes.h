// A filter's outputs lie far apart, and the products want a lane for each. So blocks of it are turned in registers.
#pragma once

#include "cpu/simd/convolution/tiles.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// Writes a vector for each of the contiguous columns of up to `kWidth` rows. Other lanes are zero.
[[gnu::noinline]] inline void rows_to_lanes(float* to, int64_t to_step, StoredFloats from, int64_t row_stride,
                                            int64_t rows, int64_t columns) {
  for (int64_t first = 0; first < columns; first += kWidth) {
    const FirstLanes lanes{smaller(columns - first, kWidth)};
    Floats square[kWidth];
    with_elements(from, [&](const auto* elements) __attribute__((always_inline)) {
      elements += first;
      if (rows == kWidth && lanes.count == kWidth) {
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i) square[i] = load_floats(elements + i * row_stride);
      } else {
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i)
          square[i] = i < rows ? load_floats(elements + i * row_stride, lanes) : Floats{};
      }
    });
    transpose_square<float>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i < lanes.count) store(to + (first + i) * to_step, square[i]);
    }
  }
}

/// The reverse, from vectors that follow each other.
[[gnu::noinline]] inline void lanes_to_rows(StoredFloats to, int64_t row_stride, int64_t rows, int64_t columns,
                                            const float* from) {
  for (int64_t first = 0; first < columns; first += kWidth) {
    const int64_t count = smaller(columns - first, kWidth);
    Floats square[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = i < count ? load(from + (first + i) * kWidth) : Floats{};
    transpose_square<float>(square);
    with_elements(to, [&](auto* elements) __attribute__((always_inline)) {
      with_lanes(count, [&](auto lanes) __attribute__((always_inline)) {
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i) {
          if (i < rows) store_floats(elements + i * row_stride + first, square[i], lanes);
        }
      });
    });
  }
}

/// Writes a vector for each tap of each of `channels`, with a lane for each of up to `kWidth` outputs.
[[gnu::noinline]] inline void read_taps(float* to, const Filter& filter, Span channels, Span outputs) {
  const int64_t rows = smaller(outputs.end - outputs.begin, kWidth);
  const int64_t count = channels.end - channels.begin;
  const int64_t together = filter.channel_stride == filter.taps ? count : 1;
  for (int64_t c = 0; c < count; c += together) {
    float* taps = to + c * filter.taps * kWidth;
    const StoredFloats first =
        advanced(filter.weights, (channels.begin + c) * filter.channel_stride + outputs.begin * filter.output_stride);
    if (rows <= 0) {
      for (int64_t i = 0; i < together * filter.taps; ++i) store(taps + i * kWidth, Floats{});
    } else if (filter.output_stride == 1 && together == 1) {
      with_elements(first, [&](const auto* row) { store(taps, load_floats(row, FirstLanes{rows})); });
    } else {
      rows_to_lanes(taps, kWidth, first, filter.output_stride, rows, together * filter.taps);
    }
  }
  if (filter.rounding == FloatFormat::Float32 || filter.rounding == filter.weights.format) return;
  with_elements({nullptr, filter.rounding}, [&]<class Element>(Element* /*type*/) {
    for (const float* end = to + count * filter.taps * kWidth; to < end; to += kWidth)
      store(to, rounded_to<Element>(load(to)));
  });
}

/// Calls `visit(column, channels)` with each block of the filter in `scratch`. Zeros fill the last panel.
template <class Visit>
[[gnu::always_inline]] inline void read_filter(const Filter& filter, int64_t channels, Span outputs, float* scratch,
                                               const Visit& visit) {
  const int64_t columns = (outputs.end - outputs.begin + kPanelColumns - 1) / kPanelColumns * kPanelColumns;
  for (int64_t column = 0; column < columns; column += kWidth) {
    for (int64_t first = 0; first < channels; first += kTurnedChannels) {
      const Span some{first, smaller(first + kTurnedChannels, channels)};
      read_taps(scratch, filter, some, {outputs.begin + column, outputs.end});
      visit(column, some);
    }
  }
}

/// The reverse: `visit(column, channel, taps)` fills in a vector for each tap of one channel.
template <class Visit>
[[gnu::always_inline]] inline void write_filter(const Filter& filter, Span channels, Span outputs, float* scratch,
                                                const Visit& visit) {
  for (int64_t output = outputs.begin; output < outputs.end; output += kWidth) {
    for (int64_t first = channels.begin; first < channels.end; first += kTurnedChannels) {
      const int64_t count = smaller(channels.end - first, kTurnedChannels);
      for (int64_t c = 0; c < count; ++c) visit(output - outputs.begin, first + c, scratch + c * filter.taps * kWidth);
      lanes_to_rows(advanced(filter.weights, first * filter.taps + output * filter.output_stride), filter.output_stride,
                    smaller(outputs.end - output, kWidth), count * filter.taps, scratch);
    }
  }
}

// A panel's points or taps are too many streams for the processor to foresee.
inline constexpr int64_t kRowsAhead = 4;

[[gnu::always_inline]] inline Floats sum_of_copies(const float* first, const PackedSums& sums) {
  Floats sum{};
  for (int copy = 0; copy < sums.copies; ++copy, first += sums.distance) {
    sum += load(first);
    __builtin_prefetch(first + kRowsAhead * kPanelColumns);
  }
  return sum;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
