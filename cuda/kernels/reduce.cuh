// Sums along rows and down columns. They accumulate in double and in a fixed order, so they are accurate and repeat.
#pragma once

#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {

struct Add {
  __device__ double operator()(double a, double b) const { return a + b; }
};

/// Within `for_each_row`: combines one value from each of the row's threads, and gives all of them the result.
template <class Combine>
__device__ double across_row(double value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  if (blockDim.x == kWarp) return value;
  __shared__ double by_warp[kBlock / kWarp];
  __syncthreads();  // all have read the last result
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < kBlock / kWarp; ++warp) value = combine(value, by_warp[warp]);
  return value;
}

/// Within `for_each_row`: calls `body(i)` for this thread's share of a row.
template <class Body>
__device__ void along_row(int64_t width, Body body) {
  for (int64_t i = threadIdx.x; i < width; i += blockDim.x) body(i);
}

template <class Term>
__device__ double sum_of_row(int64_t width, Term term) {
  double sum = 0;
  along_row(width, [&](int64_t i) { sum += term(i); });
  return across_row(sum, Add{});
}

template <class Body>
__global__ void __launch_bounds__(kBlock) row_kernel(int64_t rows, Body body) {
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < rows;
       row += int64_t{gridDim.x} * blockDim.y) {
    body(row);
  }
}

/// Calls `body(row)` in each thread of a warp, or for long rows in each thread of a block.
template <class Body>
void for_each_row(Stream& stream, int64_t rows, int64_t width, Body body) {
  const Extent block = width <= 32 * int64_t{kWarp} ? Extent{kWarp, kBlock / kWarp} : Extent{kBlock};
  if (rows > 0) launch_kernel(stream, {blocks_for(rows, block.y)}, block, row_kernel<Body>, rows, body);
}

/// Two sums that are taken together.
struct Pair {
  double first;
  double second;
};

inline constexpr int kRowLanes = kBlock / kWarp;

/// Each block sums 32 columns over the rows of chunk `blockIdx.y`, and hands each sum to `sink(chunk, column, sum)`.
template <class Terms, class Sink>
__global__ void __launch_bounds__(kBlock) column_kernel(int64_t rows, int64_t columns, Terms terms, Sink sink) {
  __shared__ Pair by_lane[kRowLanes][kWarp];
  const int64_t column = int64_t{blockIdx.x} * kWarp + threadIdx.x;
  Pair sum{0, 0};
  if (column < columns) {
    for (int64_t row = int64_t{blockIdx.y} * kRowLanes + threadIdx.y; row < rows;
         row += int64_t{gridDim.y} * kRowLanes) {
      const Pair term = terms(row, column);
      sum = {sum.first + term.first, sum.second + term.second};
    }
  }
  by_lane[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || column >= columns) return;
  for (int lane = 1; lane < kRowLanes; ++lane) {
    sum = {sum.first + by_lane[lane][threadIdx.x].first, sum.second + by_lane[lane][threadIdx.x].second};
  }
  sink(int64_t{blockIdx.y}, column, sum);
}

/// Sums the columns of a matrix that a function gives. With too few columns to fill the GPU, it takes two stages.
class ColumnSums {
 public:
  ColumnSums(WorkspaceLayout& layout, int64_t rows, int64_t columns)
      : rows_(rows),
        columns_(columns),
        chunks_(std::clamp<int64_t>(std::min(rows / kRowsPerChunk, kWantedBlocks / tiles()), 1, kMaxChunks)),
        partial_(layout.add<Pair>(chunks_ > 1 ? chunks_ * columns : 0)) {}

  /// Calls `finish(column, sum)` with the sum of `terms(row, column)` over the rows.
  template <class Terms, class Finish>
  void run(const Launch& launch, Terms terms, Finish finish) const {
    const Finishing<Finish> last{finish};
    const Partial partial{partial_.in(launch), columns_};
    if (chunks_ == 1) return sum(launch, rows_, 1, terms, last);
    sum(launch, rows_, chunks_, terms, partial);
    sum(launch, chunks_, 1, partial, last);
  }

  // nvcc needs the types in a kernel's template arguments to be public.
  struct Partial {
    __device__ void operator()(int64_t chunk, int64_t column, Pair sum) const { sums[chunk * columns + column] = sum; }
    __device__ Pair operator()(int64_t chunk, int64_t column) const { return sums[chunk * columns + column]; }

    Pair* sums;
    int64_t columns;
  };

  template <class Finish>
  struct Finishing {
    __device__ void operator()(int64_t /*chunk*/, int64_t column, Pair sum) const { finish(column, sum); }

    Finish finish;
  };

 private:
  static constexpr int64_t kRowsPerChunk = 64;
  static constexpr int64_t kWantedBlocks = 2048;
  static constexpr int64_t kMaxChunks = 512;

  int64_t tiles() const { return std::max<int64_t>(ceil_div(columns_, kWarp), 1); }

  template <class Terms, class Sink>
  void sum(const Launch& launch, int64_t rows, int64_t chunks, Terms terms, Sink sink) const {
    launch_kernel(*launch.stream, {static_cast<unsigned>(tiles()), static_cast<unsigned>(chunks)}, {kWarp, kRowLanes},
                  column_kernel<Terms, Sink>, rows, columns_, terms, sink);
  }

  int64_t rows_;
  int64_t columns_;
  int64_t chunks_;
  WorkspaceLayout::Array<Pair> partial_;
};

}  // namespace hetu::gpu_kernels
