// Launching, and the loop that most kernels are: one thread for each element.
//
// nvcc wants a device lambda to lie in a named function with a stated return type, and in no generic lambda. That is
// why each kernel is a function template.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/kernels.h"
#include "kernels/platform.h"

namespace hetu::gpu_kernels {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

// Enough to fill any GPU several times over. Kernels stride through what is left.
inline constexpr int64_t kMaxBlocks = 8192;

template <class... Parameters>
void launch_kernel(Stream& stream, Extent grid, Extent block, void (*kernel)(Parameters...), Parameters... arguments) {
#ifdef __CUDACC__
  kernel<<<dim3(grid.x, grid.y), dim3(block.x, block.y), 0, static_cast<cudaStream_t>(native_stream(stream))>>>(
      arguments...);
#else
  emulator::launch(native_stream(stream), {grid.x, grid.y}, {block.x, block.y}, [=] { kernel(arguments...); });
#endif
  check_launch();
}

inline unsigned blocks_for(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(std::min(ceil_div(count, per_block), kMaxBlocks));
}

template <class Body>
__global__ void __launch_bounds__(kBlock) each_kernel(int64_t count, Body body) {
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count; i += int64_t{gridDim.x} * kBlock) body(i);
}

/// Calls `body(i)` on the device for each `i` below `count`.
template <class Body>
void for_each(Stream& stream, int64_t count, Body body) {
  if (count > 0) launch_kernel(stream, {blocks_for(count, kBlock)}, {kBlock}, each_kernel<Body>, count, body);
}

/// Finds where element `i`, counted in the order of some axes, lies in each of several operands.
template <int Operands>
struct Indexer {
  struct Offsets {
    int64_t of[Operands];
  };

  explicit Indexer(const MergedAxes& axes) : rank(axes.extents.rank()) {
    std::ranges::copy(axes.extents, extents);
    for (size_t k = 0; k < Operands; ++k) std::ranges::copy(axes.strides[k], strides[k]);
  }

  __device__ Offsets operator()(int64_t i) const {
    Offsets offsets{};
    // Unrolled, the arrays are read from the kernel's parameters and need no local copy.
#pragma unroll
    for (int axis = kMaxRank - 1; axis > 0; --axis) {
      if (axis >= rank) continue;
      const int64_t outer = i / extents[axis];
      for (int k = 0; k < Operands; ++k) offsets.of[k] += (i - outer * extents[axis]) * strides[k][axis];
      i = outer;
    }
    for (int k = 0; k < Operands; ++k) offsets.of[k] += i * strides[k][0];
    return offsets;
  }

  int rank;
  int64_t extents[kMaxRank]{};
  int64_t strides[Operands][kMaxRank]{};
};

}  // namespace hetu::gpu_kernels
