// Products on a square tile, of which each thread of a block of 16 by 16 holds 4 by 4 numbers.
#pragma once

#include "core/elements.h"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {

inline constexpr int kSide = 16;
inline constexpr int kPatch = 4;
inline constexpr int kTile = kSide * kPatch;

/// A strided matrix that reads as zeros past its ends, and ignores writes there.
template <class Stored>
struct Bounded {
  using T = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

  __device__ T get(int64_t r, int64_t c) const {
    return r < rows && c < columns ? convert<T>(data[r * row + c * column]) : T{0};
  }

  __device__ void set(int64_t r, int64_t c, T value) const {
    if (r < rows && c < columns) data[r * row + c * column] = convert<Stored>(value);
  }

  __device__ Bounded from(int64_t r, int64_t c = 0) const {
    return {data + r * row + c * column, row, column, rows - r, columns - c};
  }

  __device__ Bounded swapped() const { return {data, column, row, columns, rows}; }

  Stored* data;
  int64_t row, column;
  int64_t rows, columns;
};

/// A block's shared memory. For float64 it is near the limit of 48 KB.
template <class T>
struct Staging {
  static constexpr int kDepth = 64 / sizeof(T);

  alignas(16) T factors[2][kDepth][kTile + kPatch];
  T tile[kTile][kTile + 1];
};

/// Every thread of the block must make each call that takes the staging.
template <class T>
struct Tile {
  /// Where this thread's numbers lie in the tile.
  __device__ static int row(int i) { return static_cast<int>(threadIdx.y) * kPatch + i; }
  __device__ static int column(int j) { return static_cast<int>(threadIdx.x) * kPatch + j; }

  /// Calls `body(i, j)` for each of them.
  template <class Body>
  __device__ static void each(Body body) {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
#pragma unroll
      for (int j = 0; j < kPatch; ++j) body(i, j);
    }
  }

  /// Adds the products of the first rows of `a` with the first rows of `b`.
  template <class A, class B>
  __device__ void accumulate(Staging<T>& staging, Bounded<A> a, Bounded<B> b) {
    for (int64_t first = 0; first < a.columns; first += Staging<T>::kDepth) {
      __syncthreads();  // all have read the last factors, and written any tile that `a` is
      stage(staging.factors[0], a.from(0, first));
      stage(staging.factors[1], b.from(0, first));
      __syncthreads();
#pragma unroll
      for (int k = 0; k < Staging<T>::kDepth; ++k) {
        const T* left = staging.factors[0][k] + row(0);
        const T* right = staging.factors[1][k] + column(0);
        each([&](int i, int j) { at[i][j] += left[i] * right[j]; });
      }
    }
  }

  /// The tile as a factor of the next `accumulate`. There must have been one since the last call.
  __device__ Bounded<T> shared(Staging<T>& staging, int64_t rows, int64_t columns) const {
    each([&](int i, int j) { staging.tile[row(i)][column(j)] = at[i][j]; });
    return {&staging.tile[0][0], kTile + 1, 1, rows < kTile ? rows : kTile, columns < kTile ? columns : kTile};
  }

  template <class Stored>
  __device__ void write(Bounded<Stored> to, T factor = 1) const {
    each([&](int i, int j) { to.set(row(i), column(j), at[i][j] * factor); });
  }

  /// Combines one value from each thread that shares this one's rows.
  template <class Combine>
  __device__ static T across_columns(T value, Combine combine) {
    for (int distance = kSide / 2; distance > 0; distance /= 2) {
      value = combine(value, static_cast<T>(__shfl_xor_sync(0xffffffffU, value, distance)));
    }
    return value;
  }

  // Neighbouring threads read neighbouring addresses.
  template <class Stored>
  __device__ static void stage(T (*to)[kTile + kPatch], Bounded<Stored> from) {
    constexpr int kDepth = Staging<T>::kDepth;
    for (auto i = static_cast<int>(threadIdx.y * kSide + threadIdx.x); i < kTile * kDepth; i += kBlock) {
      const int r = from.column == 1 ? i / kDepth : i % kTile;
      const int k = from.column == 1 ? i % kDepth : i / kTile;
      to[k][r] = from.get(r, k);
    }
  }

  T at[kPatch][kPatch]{};
};

}  // namespace hetu::gpu_kernels
