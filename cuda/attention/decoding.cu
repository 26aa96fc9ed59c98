// Attention for a few queries, which takes as long as reading the keys and values does. Each block has a slice of one
// head's keys, so that one sample fills the GPU, and a second launch joins the slices.
#include <bit>

#include "attention/attention.h"
#include "attention/operands.cuh"
#include "backend/traffic.h"
#include "kernels/packs.cuh"

namespace hetu::gpu_kernels {
namespace {

constexpr int64_t kMostQueries = 4;
constexpr int kWidestHead = 256;
constexpr int kSliceKeys = 128;  // and threads
constexpr int kSliceQueries = 8;

template <class Stored>
struct Slices {
  using T = typename Bounded<Stored>::T;
  static constexpr int kLanes = 16 / sizeof(Stored);

  /// What a slice hands on for a query: its weighted sum of values, its largest score, and the total of its weights.
  __device__ T* partial(int64_t head, int64_t query, int64_t slice) const {
    return x.workspace + ((head * x.p.queries + query) * count + slice) * (x.p.value_width + 2);
  }

  __device__ Pack<T, kLanes> load(Bounded<Stored> from, int64_t row, int column) const {
    if (packs) return load_as<T, kLanes>(from.data + row * from.row + column);
    Pack<T, kLanes> pack;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) pack.lanes[lane] = from.get(row, column + lane);
    return pack;
  }

  Operands<Stored> x;
  int64_t count;    // of each head
  int row_threads;  // that share a value: a power of two
  bool packs;       // whether the rows of keys and values are whole, aligned packs
};

template <class T>
struct SliceMemory {
  alignas(16) T queries[kSliceQueries][kWidestHead];
  T weights[kSliceQueries][kSliceKeys];
  T totals[kSliceQueries];
  T sums[kSliceKeys * 8];
};

/// One block's work.
template <class Stored>
struct Slice {
  using T = typename Bounded<Stored>::T;
  static constexpr int kLanes = Slices<Stored>::kLanes;

  /// Each thread takes a key, and reads it only if some query sees it.
  __device__ void score() const {
    const AttentionProblem& p = all.x.p;
    const Bounded<Stored> q = all.x.by_query(p.q, head, p.width).from(query);
    const auto width = static_cast<int>(ceil_div(p.width, kLanes) * kLanes);
    for (int i = thread(); i < queries * width; i += kSliceKeys) {
      shared.queries[i / width][i % width] = q.get(i / width, i % width);
    }
    __syncthreads();
    const int64_t key = slice * kSliceKeys + thread();
    const auto mask = all.x.mask_of(head);
    T added[kSliceQueries];
    T products[kSliceQueries]{};
    bool seen = false;
#pragma unroll
    for (int i = 0; i < kSliceQueries; ++i) {
      added[i] = i < queries && key < p.keys && key < query + i + p.reach ? mask.get(query + i, key) : -HUGE_VALF;
      seen |= added[i] != -HUGE_VALF;
    }
    const Bounded<Stored> keys = all.x.by_key(p.k, head, p.width);
#pragma unroll 4
    for (int column = 0; column < (seen ? width : 0); column += kLanes) {
      const Pack<T, kLanes> pack = all.load(keys, key, column);
      each([&](int i, int lane) { products[i] += shared.queries[i][column + lane] * pack.lanes[lane]; });
    }
#pragma unroll
    for (int i = 0; i < kSliceQueries; ++i) {
      shared.weights[i][thread()] =
          added[i] == -HUGE_VALF ? added[i] : products[i] * static_cast<T>(p.scale) + added[i];
    }
  }

  /// Each warp takes a query.
  __device__ void weigh() const {
    const int lane = thread() % kWarp;
    for (int i = thread() / kWarp; i < queries; i += kSliceKeys / kWarp) {
      T* weights = shared.weights[i];
      T peak = -HUGE_VALF;
      for (int j = lane; j < kSliceKeys; j += kWarp) peak = greater(weights[j], peak);
      peak = across_warp(peak, [](T a, T b) { return greater(a, b); });
      T total = 0;
      for (int j = lane; j < kSliceKeys; j += kWarp) total += weights[j] = std::exp(weights[j] - shift_for(peak));
      total = across_warp(total, [](T a, T b) { return a + b; });
      if (lane > 0) continue;
      T* statistics = all.partial(head, query + i, slice) + all.x.p.value_width;
      statistics[0] = peak;
      statistics[1] = shared.totals[i] = total;
    }
  }

  /// Each thread takes a pack of some values.
  __device__ void mix() const {
    const AttentionProblem& p = all.x.p;
    const Bounded<Stored> values = all.x.by_key(p.v, head, p.value_width).from(slice * kSliceKeys);
    const int column = thread() % all.row_threads * kLanes;
    const int groups = kSliceKeys / all.row_threads;
    bool weighs = false;
    for (int i = 0; i < queries; ++i) weighs |= shared.totals[i] != 0;
    int keys = values.rows < kSliceKeys ? static_cast<int>(values.rows) : kSliceKeys;
    if (!weighs || column >= p.value_width) keys = 0;
    T sums[kSliceQueries][kLanes]{};
#pragma unroll 4
    for (int key = thread() / all.row_threads; key < keys; key += groups) {
      const Pack<T, kLanes> pack = all.load(values, key, column);
      each([&](int i, int lane) { sums[i][lane] += shared.weights[i][key] * pack.lanes[lane]; });
    }
#pragma unroll
    for (int i = 0; i < kSliceQueries; ++i) {
      if (i >= queries) continue;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) shared.sums[thread() * kLanes + lane] = sums[i][lane];
      __syncthreads();
      for (int j = thread(); j < p.value_width; j += kSliceKeys) {
        T sum = 0;
        for (int group = 0; group < groups; ++group) sum += shared.sums[group * all.row_threads * kLanes + j];
        all.partial(head, query + i, slice)[j] = sum;
      }
      __syncthreads();
    }
  }

  /// For each query, and each lane of a pack.
  template <class Body>
  __device__ void each(Body body) const {
#pragma unroll
    for (int i = 0; i < kSliceQueries; ++i) {
      if (i >= queries) continue;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) body(i, lane);
    }
  }

  __device__ static int thread() { return static_cast<int>(threadIdx.x); }

  const Slices<Stored>& all;
  SliceMemory<T>& shared;
  int64_t head;
  int64_t slice;
  int64_t query;  // the first
  int queries;
};

template <class Stored>
__global__ void __launch_bounds__(kSliceKeys) slice_kernel(const __grid_constant__ Slices<Stored> all, int64_t blocks) {
  __shared__ SliceMemory<typename Bounded<Stored>::T> shared;
  const int64_t tiles = ceil_div(all.x.p.queries, kSliceQueries);
  for (int64_t index = blockIdx.x; index < blocks; index += gridDim.x) {
    const int64_t query = index % tiles * kSliceQueries;
    const int64_t left = all.x.p.queries - query;
    const int queries = left < kSliceQueries ? static_cast<int>(left) : kSliceQueries;
    const Slice<Stored> slice{all, shared, index / tiles / all.count, index / tiles % all.count, query, queries};
    slice.score();
    __syncthreads();
    slice.weigh();
    __syncthreads();
    slice.mix();
  }
}

template <class Stored>
void launch_slices(const Launch& launch, const AttentionProblem& p) {
  using T = typename Bounded<Stored>::T;
  constexpr int64_t kLanes = Slices<Stored>::kLanes;
  const auto in_packs = [&](AttentionProblem::Operand x, int64_t width) {
    const auto address = reinterpret_cast<uintptr_t>(launch.arguments[static_cast<size_t>(x.argument)]);
    return address % 16 == 0 && x.column == 1 && (x.batch | x.head | x.row | width) % kLanes == 0;
  };
  const Slices<Stored> all{{launch, p},
                           ceil_div(p.keys, kSliceKeys),
                           static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div(p.value_width, kLanes)))),
                           in_packs(p.k, p.width) && in_packs(p.v, p.value_width)};
  const int64_t blocks = p.batch * p.heads * all.count * ceil_div(p.queries, kSliceQueries);
  launch_kernel(*launch.stream, {blocks_for(blocks, 1)}, {kSliceKeys}, slice_kernel<Stored>, all, blocks);
  for_each(*launch.stream, p.batch * p.heads * p.queries * p.value_width, [=] __device__(int64_t i) {
    const int64_t width = all.x.p.value_width;
    const int64_t column = i % width;
    const int64_t query = i / width % all.x.p.queries;
    const int64_t head = i / width / all.x.p.queries;
    T peak = -HUGE_VALF;
    for (int64_t slice = 0; slice < all.count; ++slice) peak = greater(all.partial(head, query, slice)[width], peak);
    T sum = 0;
    T total = 0;
    for (int64_t slice = 0; slice < all.count; ++slice) {
      const T* partial = all.partial(head, query, slice);
      const T decay = std::exp(partial[width] - shift_for(peak));
      sum += decay * partial[column];
      total += decay * partial[width + 1];
    }
    all.x.by_query(all.x.p.out, head, width).set(query, column, sum * inverse_of(total));
    if (column > 0) return;
    const Bounded<T> statistics = all.x.template by_query<T>(all.x.p.statistics, head, 2);
    statistics.set(query, 0, shift_for(peak));
    statistics.set(query, 1, total);
  });
}

}  // namespace

bool is_decoding(const KernelSpec& spec) {
  const AttentionProblem p(spec);
  return spec.inputs[0].shape()[2] <= kMostQueries && !p.seed && std::max(p.width, p.value_width) <= kWidestHead;
}

Prepared prepare_decoding(const KernelSpec& spec) {
  const AttentionProblem p(spec);
  auto* run = p.dtype == DType::Float64 ? launch_slices<double> : launch_slices<float>;
  if (is_half(p.dtype)) run = p.dtype == DType::Float16 ? launch_slices<Float16> : launch_slices<BFloat16>;
  const int64_t partials = p.batch * p.heads * p.queries * ceil_div(p.keys, kSliceKeys) * (p.value_width + 2);
  const size_t bytes = static_cast<size_t>(partials) * size_of(spec.outputs[1].dtype());
  return named("Hetu (split keys)",
               also_moving(2 * bytes, make_kernel([=](const Launch& launch) { run(launch, p); }, bytes)));
}

}  // namespace hetu::gpu_kernels
