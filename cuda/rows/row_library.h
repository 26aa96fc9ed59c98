// The text that every generated row kernel starts with. It follows the prelude and the constants of its `RowForm`.
#pragma once

#include <string_view>

namespace hetu::gpu_kernels {

inline constexpr std::string_view kRowLibrary = R"cuda(
typedef Pack<T, kLanes> Lanes;

union Word {
  void* address;
  int64_t integer;
  T number;
};

struct Parameters {
  Word words[kWords];
};

inline __device__ T infinity() { return static_cast<T>(float_of(0x7f800000U)); }

// Never part of a fused multiply-add, so that every pass gets the very number whose maximum was taken.
inline __device__ T exact_product(T a, T b) {
#ifdef __CUDA_ARCH__
  return sizeof(T) == 4 ? static_cast<T>(__fmul_rn(a, b)) : static_cast<T>(__dmul_rn(a, b));
#else
  return a * b;
#endif
}

struct Sum {
  static __device__ T neutral() { return 0; }
  static __device__ T of(T a, T b) { return a + b; }
};

struct Max {
  static __device__ T neutral() { return -infinity(); }
  static __device__ T of(T a, T b) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 4) {
      float larger;
      asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(static_cast<float>(a)), "f"(static_cast<float>(b)));
      return larger;
    } else
#endif
      return a < b || b != b ? b : a;
  }
};

// A pack's place in its row. Only the last of a thread's packs can reach past the end.
struct Place {
  Index column;
  Index width;
  bool last;

  __device__ bool is_past_end() const { return last && column >= width; }
  __device__ bool has(int lane) const { return !kRagged || !last || column + lane < width; }
};

inline __device__ Place held_place(int k, Index width) {
  return {static_cast<Index>((k * kThreads + threadIdx.x) * kLanes), width, k == kPacks - 1};
}

// `axes` has a stride for each axis, and before each but the last an extent, from the innermost outwards.
template <int kRank>
__device__ int64_t row_offset(const Word* axes, Index row) {
  int64_t offset = 0;
  for (int axis = 1; axis < kRank; ++axis, axes += 2) {
    const Index extent = static_cast<Index>(axes[0].integer);
    offset += row % extent * axes[1].integer;
    row /= extent;
  }
  return offset + row * axes[0].integer;
}

template <class E>
__device__ Pack<E, kLanes> load_strided(const E* row, int64_t step, Place place) {
  Pack<E, kLanes> pack = {};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (place.has(lane)) pack.lanes[lane] = row[(place.column + lane) * step];
  }
  return pack;
}

// A pack that stays in registers from pass to pass.
template <class E, bool kInWords = kLanes * sizeof(E) >= 4>
struct Held {
  Pack<E, kLanes> pack;

  __device__ void set(const Pack<E, kLanes>& loaded) { pack = loaded; }
  __device__ Pack<E, kLanes> get() { return pack; }
};

template <class E>
struct Held<E, true> {
  typedef Pack<E, kLanes> Elements;
  typedef PackWords<E, kLanes> Words;

  Words words;

  __device__ void set(const Elements& loaded) { words = __builtin_bit_cast(Words, loaded); }
  __device__ Elements get() {
    // The compiler must not see that an earlier pass had the same words, or it keeps what it made of them.
#pragma unroll
    for (int i = 0; kTight && i < static_cast<int>(sizeof(Words) / 4); ++i) asm volatile("" : "+r"(words.lanes[i]));
    return __builtin_bit_cast(Elements, words);
  }
};

template <class Rule>
__device__ T fold(const Lanes& terms) {
  T total = terms.lanes[0];
#pragma unroll
  for (int lane = 1; lane < kLanes; ++lane) total = Rule::of(total, terms.lanes[lane]);
  return total;
}

// A sum of exponentials is relative to the maximum so far.
inline __device__ T shift_for(T maximum) { return maximum == -infinity() ? 0 : maximum; }
inline __device__ T rescaled(T total, T old_maximum, T maximum) { return total * exp(old_maximum - shift_for(maximum)); }

inline __device__ T with_exponentials(T total, T old_maximum, const Lanes& x) {
  const T maximum = Max::of(old_maximum, fold<Max>(x));
  Lanes terms;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) terms.lanes[lane] = exp(x.lanes[lane] - shift_for(maximum));
  return rescaled(total, old_maximum, maximum) + fold<Sum>(terms);
}

// Combines the values of a row's threads in a fixed order, and gives each of them the results.
template <class Rule, class... Totals>
static __device__ void across_row(Totals&... totals) {
  constexpr int kCount = sizeof...(Totals);
  constexpr int kWarps = (kThreads + 31) / 32;
  T values[kCount] = {totals...};
#pragma unroll
  for (int distance = (kWarps > 1 ? 32 : kThreads) / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values[i] = Rule::of(values[i], static_cast<T>(__shfl_xor_sync(0xffffffffU, values[i], distance)));
  }
  if constexpr (kWarps > 1) {
    __shared__ T by_warp[kRows][kCount][kWarps];
    __syncthreads();  // all have read the last results
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (threadIdx.x % 32 == 0) by_warp[threadIdx.y][i][threadIdx.x / 32] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = by_warp[threadIdx.y][i][0];
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) values[i] = Rule::of(values[i], by_warp[threadIdx.y][i][warp]);
    }
  }
  int next = 0;
  ((totals = values[next++]), ...);
}

template <class E>
__device__ void clear_padding(E* row, Index width, Index pitch) {
  const Index end = (width + kLanes - 1) / kLanes * kLanes;
  for (Index column = end + threadIdx.x * kLanes; column < pitch; column += kThreads * kLanes)
    store_pack(row + column, Pack<E, kLanes>{});
}

inline __device__ void add_lanes(Lanes& sums, const Lanes& terms) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) sums.lanes[lane] += terms.lanes[lane];
}

// Into this block's row of `partial`, which has no padding.
inline __device__ void store_partial(T* partial, Place place, Lanes sums, bool adds) {
  T* row = partial + static_cast<int64_t>(blockIdx.x) * place.width;
  if (adds) add_lanes(sums, kRagged ? load_strided(row, 1, place) : load_pack<kLanes>(row + place.column));
  if (!kRagged) store_pack(row + place.column, sums);
#pragma unroll
  for (int lane = 0; kRagged && lane < kLanes; ++lane) {
    if (place.has(lane)) row[place.column + lane] = sums.lanes[lane];
  }
}

// Adds up the sums of columns that a block's threads hold for its several rows.
template <int kCount>
static __device__ void store_column_sums(T* partial, Index width, Lanes (&sums)[kCount]) {
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    if constexpr (kRows > 1) {
      __shared__ Lanes by_row[kRows][kThreads];
      __syncthreads();
      by_row[threadIdx.y][threadIdx.x] = sums[k];
      __syncthreads();
      for (int row = 1; threadIdx.y == 0 && row < kRows; ++row) add_lanes(sums[k], by_row[row][threadIdx.x]);
    }
    const Place place = held_place(k, width);
    if (threadIdx.y == 0 && !place.is_past_end()) store_partial(partial, place, sums[k], false);
  }
}
)cuda";

}  // namespace hetu::gpu_kernels
