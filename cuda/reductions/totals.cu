#include "reductions/totals.h"

#include <limits>

#include "core/element_types.h"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

constexpr size_t kListsInLaunch = 8;

// A block's columns make one sector of memory, and its other threads share the chunks, so that none waits for many.
constexpr unsigned kColumns = 8;
constexpr unsigned kMostShares = kBlock / kColumns;

struct Lists {
  Partials of[kListsInLaunch];
};

/// For moments, the sums of counts, of distances from the first chunk's origin, and of their squares.
struct Joined {
  __device__ void add(Rule rule, const Joined& other) {
    if (rule != Rule::Max) value += other.value;
    else if (value < other.value || other.value != other.value) value = other.value;
    squares += other.squares;
    count += other.count;
  }

  double value;
  double squares;
  double count;
};

__device__ void store_total(void* totals, DType dtype, int64_t index, double value) {
  if (dtype == DType::Float64) static_cast<double*>(totals)[index] = value;
  else if (dtype == DType::Float16) static_cast<Float16*>(totals)[index] = convert<Float16>(value);
  else if (dtype == DType::BFloat16) static_cast<BFloat16*>(totals)[index] = convert<BFloat16>(value);
  else static_cast<float*>(totals)[index] = static_cast<float>(value);
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    join_kernel(const __grid_constant__ Lists lists, int64_t chunks, int64_t count) {
  constexpr double kLowest = -std::numeric_limits<double>::infinity();
  __shared__ Joined shares[kBlock];
  const Partials& list = lists.of[blockIdx.y];
  const Rule rule = list.rule;
  const int64_t column = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const T* partials = static_cast<const T*>(list.partials) + (column < count ? column : 0);
  const int64_t word = chunks * count;
  const double origin = partials[0];
  Joined joined{rule == Rule::Max ? kLowest : 0, 0, 0};
  if (rule == Rule::Moments) {
#pragma unroll 4
    for (int64_t chunk = threadIdx.y; chunk < chunks; chunk += blockDim.y) {
      const T* own = partials + chunk * count;
      const double distance = own[0] - origin + own[3 * word];
      const double terms = own[2 * word];
      joined.add(Rule::Moments, {terms * distance, own[word] + terms * distance * distance, terms});
    }
  } else {
#pragma unroll 4
    for (int64_t chunk = threadIdx.y; chunk < chunks; chunk += blockDim.y)
      joined.add(rule, {partials[chunk * count], 0, 0});
  }
  shares[threadIdx.y * blockDim.x + threadIdx.x] = joined;
  __syncthreads();
  if (threadIdx.y != 0 || column >= count) return;
  for (unsigned share = 1; share < blockDim.y; ++share) joined.add(rule, shares[share * blockDim.x + threadIdx.x]);
  if (rule != Rule::Moments) return store_total(list.totals, list.dtype, column, joined.value);
  const double shift = joined.value / joined.count;
  const double variance = joined.squares / joined.count - shift * shift;
  store_total(list.totals, list.dtype, column, origin + shift);
  store_total(list.variances, list.dtype, column, variance < 0 ? 0 : variance);
}

}  // namespace

void join_partials(Stream& stream, const PartialsLayout& layout, std::span<const Partials> lists) {
  unsigned shares = 1;
  while (shares < kMostShares && 4 * int64_t{shares} < layout.chunks) shares *= 2;
  const Extent block{std::max(kColumns, (layout.count > kBlock ? kBlock : kWarp) / shares), shares};
  const auto tiles = static_cast<unsigned>(ceil_div(layout.count, block.x));
  const auto kernel = layout.dtype == DType::Float64 ? join_kernel<double> : join_kernel<float>;
  for (size_t first = 0; first < lists.size(); first += kListsInLaunch) {
    const std::span<const Partials> some = lists.subspan(first, std::min(kListsInLaunch, lists.size() - first));
    Lists copied;
    std::ranges::copy(some, copied.of);
    launch_kernel(stream, {tiles, static_cast<unsigned>(some.size())}, block, kernel, copied, layout.chunks,
                  layout.count);
  }
}

}  // namespace hetu::gpu_kernels
