// Copies of a block of rows between any strides. They move bits, whatever T those belong to.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/streaming.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace copying {

template <class T>
struct Bits {
  using Word [[gnu::may_alias]] = uint32_t;
};

template <>
struct Bits<double> {
  using Word [[gnu::may_alias]] = uint64_t;
};

/// Rows of `Width` adjacent elements, from as many runs `stride` apart. The compiler makes shuffles of these loops.
template <int Width, class T>
void interleave(T* to, const T* from, int64_t stride, int64_t count) {
  auto* __restrict target = reinterpret_cast<Bits<T>::Word*>(to);
  const auto* __restrict source = reinterpret_cast<const Bits<T>::Word*>(from);
  const auto loop = [&](int64_t distance) __attribute__((always_inline)) {
    for (int64_t row = 0; row < count; ++row) {
      for (int i = 0; i < Width; ++i) target[row * Width + i] = source[i * distance + row];
    }
  };
  if (stride == 0) loop(0);
  else loop(stride);
}

template <int Step, class T>
void gather(T* to, int64_t to_stride, const T* from, int64_t from_stride, Rows block) {
  for (int64_t row = 0; row < block.count; ++row) {
    auto* __restrict target = reinterpret_cast<Bits<T>::Word*>(to + row * to_stride);
    const auto* __restrict source = reinterpret_cast<const Bits<T>::Word*>(from + row * from_stride);
    for (int64_t i = 0; i < block.width; ++i) target[i] = source[i * Step];
  }
}

/// The source's columns are contiguous, and `from_stride` apart.
template <class T>
void transpose(T* to, int64_t to_stride, const T* from, int64_t from_stride, Rows block, bool streams) {
  // A band is read from few enough runs for the processor to follow, and fills whole cache lines of the target.
  constexpr int64_t kBand = 128 / sizeof(T);
  constexpr int64_t kHeight = 256;
  for (int64_t top = 0; top < block.count; top += kHeight) {
    const int64_t bottom = smaller(top + kHeight, block.count);
    for (int64_t left = 0; left < block.width; left += kBand) {
      for (int64_t row = top; row < bottom; row += kLanes<T>) {
        for_vectors<T>(smaller(kBand, block.width - left), [&](int64_t i, auto lanes) __attribute__((always_inline)) {
          T* target = to + row * to_stride + left + i;
          read_columns(from + (left + i) * from_stride + row, from_stride, count_of<T>(lanes),
                       smaller(kLanes<T>, bottom - row),
                       [&](int64_t k, Vector<T> vector) __attribute__((always_inline)) {
            if (streams && __is_same(decltype(lanes), AllLanes)) stream(target + k * to_stride, vector);
            else store(target + k * to_stride, vector, lanes);
          });
        });
      }
    }
  }
}

/// The source's rows are contiguous, or if `repeats` each is one element.
template <class T>
void copy_rows(T* to, int64_t to_stride, const T* from, int64_t from_stride, bool repeats, Rows block, bool streams) {
  // The last vector of a row overlaps the one before it.
  const int64_t last = block.width - kLanes<T>;
  // The processor does not foresee short rows that lie far apart, and a store across two missing lines waits for each.
  constexpr int64_t kRowsAhead = 8;
  constexpr int64_t kLine = 64 / sizeof(T);
  const bool is_short = last >= 0 && block.width <= 16 * kLine;
  const bool fetches_source = is_short && !repeats && from_stride >= 2 * block.width;
  const bool fetches_target = is_short && !streams && to_stride != block.width;
  const auto fetch = [&](const T* row) {
    for (int64_t i = 0; i < block.width + kLine; i += kLine) __builtin_prefetch(row + smaller(i, block.width - 1));
  };
  const auto copy = [&](const auto& read) __attribute__((always_inline)) {
    for (int64_t row = 0; row < block.count; ++row) {
      T* target = to + row * to_stride;
      const auto source = read(from + row * from_stride);
      if (last < 0) {
        store(target, source(0, FirstLanes{block.width}), FirstLanes{block.width});
        continue;
      }
      if (fetches_source && row + kRowsAhead < block.count) fetch(from + (row + kRowsAhead) * from_stride);
      if (fetches_target && row + kRowsAhead < block.count) fetch(target + kRowsAhead * to_stride);
      // All stores but the first and the last are aligned.
      const uintptr_t within = streams ? 63 : kVectorBytes - 1;
      const auto head = static_cast<int64_t>((-reinterpret_cast<uintptr_t>(target) & within) / sizeof(T));
      for (int64_t i = 0; i < head; i += kLanes<T>) store(target + i, source(i, AllLanes{}));
      int64_t i = head;
      if (streams) {
        for (const int64_t end = head + (block.width - head) / kLine * kLine; i < end; i += kLanes<T>)
          stream(target + i, source(i, AllLanes{}));
      }
      for (; i <= last; i += kLanes<T>) store(target + i, source(i, AllLanes{}));
      if (i < block.width) store(target + last, source(last, AllLanes{}));
    }
  };
  if (!repeats) return copy([](const T* row) { return [row](int64_t i, auto lanes) { return load(row + i, lanes); }; });
  copy([](const T* row) {
    T value;
    __builtin_memcpy(&value, row, sizeof value);
    Vector<T> repeated{};
    for (int lane = 0; lane < kLanes<T>; ++lane) repeated[lane] = value;
    return [repeated](int64_t /*i*/, auto /*lanes*/) { return repeated; };
  });
}

/// In pieces, so that a transposition uses all of each cache line that it touches.
template <class T>
void copy_scattered(T* to, Strides2d to_strides, const T* from, Strides2d from_strides, Rows block) {
  constexpr int64_t kPiece = 256;
  const auto move = [&](int64_t row, int64_t column) {
    __builtin_memcpy(to + row * to_strides.row + column * to_strides.column,
                     from + row * from_strides.row + column * from_strides.column, sizeof(T));
  };
  if (block.width <= 4 && block.count > block.width) {
    // The longer loop goes inside.
    for (int64_t top = 0; top < block.count; top += kPiece) {
      const int64_t bottom = smaller(top + kPiece, block.count);
      for (int64_t column = 0; column < block.width; ++column) {
        for (int64_t row = top; row < bottom; ++row) move(row, column);
      }
    }
    return;
  }
  for (int64_t left = 0; left < block.width; left += kPiece) {
    const int64_t right = smaller(left + kPiece, block.width);
    for (int64_t row = 0; row < block.count; ++row) {
      for (int64_t column = left; column < right; ++column) move(row, column);
    }
  }
}

}  // namespace copying

template <class T, bool Streams>
void copy_block(T* to, Strides2d to_strides, const T* from, Strides2d from_strides, Rows block) {
  using namespace copying;
  if (to_strides.column != 1 && to_strides.row == 1) {
    to_strides = {to_strides.column, 1};
    from_strides = {from_strides.column, from_strides.row};
    block = {block.width, block.count};
  }
  const auto [stride, step] = from_strides;
  if (to_strides.column != 1) return copy_scattered(to, to_strides, from, from_strides, block);
  if (stride == 1 && to_strides.row == block.width) {
    if (block.width == 2) return interleave<2>(to, from, step, block.count);
    if (block.width == 3) return interleave<3>(to, from, step, block.count);
    if (block.width == 4) return interleave<4>(to, from, step, block.count);
  }
  const bool has_lines = Streams && begins_line(to) && begins_line(to + to_strides.row);
  if ((step == 0 || step == 1) && block.width > 2) {
    const int64_t bytes = block.width * int64_t{sizeof(T)};
    const bool is_long = Streams && bytes >= 4096 && reinterpret_cast<uintptr_t>(to) % sizeof(T) == 0;
    return copy_rows(to, to_strides.row, from, stride, step == 0, block,
                     is_long || (has_lines && bytes % 64 == 0 && bytes > 0));
  }
  if (block.width >= 2 * kLanes<T>) {
    if (step == -1) return gather<-1>(to, to_strides.row, from, stride, block);
    if (step == 2) return gather<2>(to, to_strides.row, from, stride, block);
    if (step == 3) return gather<3>(to, to_strides.row, from, stride, block);
    if (step == 4) return gather<4>(to, to_strides.row, from, stride, block);
  }
  if (stride == 1 && block.count > 4 && block.width > 4)
    return transpose(to, to_strides.row, from, step, block, has_lines && kVectorBytes == 64);
  copy_scattered(to, to_strides, from, from_strides, block);
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
