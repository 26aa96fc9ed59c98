// The operands of several tables, as the parameters of one launch.
#pragma once

#include "kernels/floats.cuh"
#include "kernels/launch.cuh"
#include "tables/tables.h"

namespace hetu::gpu_kernels {

/// Of int64, or of any floats. Without data it stands for an operand that is absent.
struct StridedVector {
  StridedVector() = default;
  explicit StridedVector(const View& view)
      : floats{view.dtype()},
        stride(view.shape().empty() || has_layout(view, Layout::RowMajor) ? 1 : view.strides[0]) {}

  __device__ explicit operator bool() const { return floats.data != nullptr; }
  __device__ int64_t integer(int64_t i) const { return static_cast<const int64_t*>(floats.data)[i * stride]; }

  template <class T>
  __device__ T number(int64_t i) const {
    return floats.load<T, 1>(i * stride).lanes[0];
  }

  AnyFloats floats{};
  int64_t stride = 0;
};

template <class Item>
struct Items {
  Item of[kMostTables];
};

template <class Item, class Body>
__global__ void __launch_bounds__(kBlock) item_kernel(const __grid_constant__ Items<Item> items, Body body) {
  const Item& item = items.of[blockIdx.y];
  const int64_t count = item.threads();
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count; i += int64_t{gridDim.x} * kBlock)
    body(item, i);
}

/// Calls `body(item, i)` on the device for each `i` below `item.threads()`, of the first `count` items.
template <class Item, class Body>
void for_each_of(Stream& stream, const Items<Item>& items, size_t count, Body body) {
  int64_t most = 0;
  for (size_t k = 0; k < count; ++k) most = std::max(most, items.of[k].threads());
  if (most == 0) return;
  const auto blocks = std::min<unsigned>(blocks_for(most, kBlock), kMaxBlocks / count);
  launch_kernel(stream, {blocks, static_cast<unsigned>(count)}, {kBlock}, item_kernel<Item, Body>, items, body);
}

}  // namespace hetu::gpu_kernels
