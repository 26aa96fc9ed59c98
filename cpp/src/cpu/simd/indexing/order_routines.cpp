#include "cpu/simd/indexing/order_routines.h"

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

template <class Key, class T>
Key key_of_float(T x) {
  constexpr auto kLargest = static_cast<Key>(~uint64_t{0} >> (65 - 8 * sizeof(Key)));
  constexpr auto kInfinity = __builtin_bit_cast(Key, static_cast<T>(__builtin_inf()));
  const auto bits = __builtin_bit_cast(Key, x);
  const Key size = bits & kLargest;
  const Key signed_size = bits < 0 ? -size : size;
  return size > kInfinity ? kLargest : signed_size;
}

int32_t key_of(float x) { return key_of_float<int32_t>(x); }
int64_t key_of(double x) { return key_of_float<int64_t>(x); }
int64_t key_of(int64_t x) { return x; }

template <class T>
using Key = decltype(key_of(T{}));

template <class T>
KeyBounds keys_of(int64_t* __restrict keys, const void* from, int64_t count, bool descending) {
  const auto* x = static_cast<const T*>(from);
  const Key<T> flip = descending ? -1 : 0;
  Key<T> least = key_of(x[0]) ^ flip;
  Key<T> most = least;
  for (int64_t i = 0; i < count; ++i) {
    const Key<T> key = key_of(x[i]) ^ flip;
    keys[i] = key;
    least = key < least ? key : least;
    most = key > most ? key : most;
  }
  return {least, most};
}

template <class T>
void least_keys(int64_t* out, const void* from, int64_t count, int64_t block, bool descending) {
  const auto* x = static_cast<const T*>(from);
  const Key<T> flip = descending ? -1 : 0;
  for (int64_t first = 0; first < count; first += block) {
    const int64_t end = smaller(first + block, count);
    Key<T> least = key_of(x[first]) ^ flip;
    for (int64_t i = first; i < end; ++i) {
      const Key<T> key = key_of(x[i]) ^ flip;
      least = key < least ? key : least;
    }
    *out++ = least;
  }
}

void find_least(int64_t* order, const int64_t* keys, Rows size) {
  for (int64_t row = 0; row < size.count; ++row, keys += size.width) {
    int64_t least = keys[0];
    int64_t place = 0;
    for (int64_t i = 1; i < size.width; ++i) {
      // Arithmetic, since a branch here could not be predicted.
      place += (i - place) & -static_cast<int64_t>(keys[i] < least);
      least = smaller(keys[i], least);
    }
    order[row] = place;
  }
}

// A key's rank is the count of those that come before it, which takes no branch.
void rank(int64_t* order, int64_t wanted, const int64_t* keys, Rows size) {
  if (wanted == 1) return find_least(order, keys, size);
  using Longs [[gnu::vector_size(kVectorBytes)]] = int64_t;
  constexpr int64_t kKeys = kLanes<int64_t>;
  Longs lanes{};
  for (int lane = 0; lane < kKeys; ++lane) lanes[lane] = lane;
  int64_t ranks[kMostRanked];
  int64_t places[kMostRanked];
  for (int64_t row = 0; row < size.count; ++row, keys += size.width, order += wanted) {
    for (int64_t first = 0; first < size.width; first += kKeys) {
      Longs own;
      __builtin_memcpy(&own, keys + first, sizeof own);
      Longs before{};
      const int64_t end = smaller(first + kKeys, size.width);
      for (int64_t i = 0; i < first; ++i) before = keys[i] <= own ? before + 1 : before;
      for (int64_t i = first; i < end; ++i) {
        const Longs tied = i - first < lanes ? before + 1 : before;
        const Longs unless_less = keys[i] == own ? tied : before;
        before = keys[i] < own ? before + 1 : unless_less;
      }
      for (int64_t i = end; i < size.width; ++i) before = keys[i] < own ? before + 1 : before;
      __builtin_memcpy(ranks + first, &before, sizeof before);
    }
    for (int64_t i = 0; i < size.width; ++i) places[ranks[i]] = i;
    __builtin_memcpy(order, places, static_cast<uint64_t>(wanted) * sizeof(int64_t));
  }
}

template <class Four>
[[gnu::always_inline]] inline void transpose_four(Four (&x)[4]) {
  const Four a = __builtin_shufflevector(x[0], x[1], 0, 4, 1, 5);
  const Four b = __builtin_shufflevector(x[0], x[1], 2, 6, 3, 7);
  const Four c = __builtin_shufflevector(x[2], x[3], 0, 4, 1, 5);
  const Four d = __builtin_shufflevector(x[2], x[3], 2, 6, 3, 7);
  x[0] = __builtin_shufflevector(a, c, 0, 1, 4, 5);
  x[1] = __builtin_shufflevector(a, c, 2, 3, 6, 7);
  x[2] = __builtin_shufflevector(b, d, 0, 1, 4, 5);
  x[3] = __builtin_shufflevector(b, d, 2, 3, 6, 7);
}

/// Goes on from `sum`, after `done` elements of a row.
template <bool Backwards, class T>
void finish_row(T* out, const T* x, int64_t width, int64_t done, double sum) {
  for (; done < width; ++done) {
    const int64_t i = Backwards ? width - 1 - done : done;
    sum += x[i];
    out[i] = static_cast<T>(sum);
  }
}

// Each addition waits for the last one, so four rows are summed side by side.
template <bool Backwards, class T>
void cumsum_rows(T* out, const T* x, Rows size) {
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  using Sums [[gnu::vector_size(4 * sizeof(double))]] = double;
  const int64_t width = size.width;
  int64_t row = 0;
  for (; row + 4 <= size.count; row += 4, x += 4 * width, out += 4 * width) {
    Sums sums{};
    int64_t done = 0;
    for (; done + 4 <= width; done += 4) {
      const int64_t i = Backwards ? width - 4 - done : done;
      // Each turn asks for a line of the next four rows, which follow these without a gap.
      __builtin_prefetch(x + 4 * (width + done));
      __builtin_prefetch(out + 4 * (width + done), 1);
      Four block[4];
      for (int k = 0; k < 4; ++k) __builtin_memcpy(&block[k], x + k * width + i, sizeof(Four));
      transpose_four(block);
      for (int k = 0; k < 4; ++k) {
        Four& column = block[Backwards ? 3 - k : k];
        sums += Sums{column[0], column[1], column[2], column[3]};
        column = __builtin_convertvector(sums, Four);
      }
      transpose_four(block);
      for (int k = 0; k < 4; ++k) __builtin_memcpy(out + k * width + i, &block[k], sizeof(Four));
    }
    for (int k = 0; k < 4; ++k) finish_row<Backwards>(out + k * width, x + k * width, width, done, sums[k]);
  }
  for (; row < size.count; ++row, x += width, out += width) finish_row<Backwards>(out, x, width, 0, 0);
}

template <class T>
void cumsum_columns(T* __restrict out, const T* __restrict x, Rows size, int64_t stride, double* __restrict sums) {
  for (int64_t i = 0; i < size.width; ++i) sums[i] = 0;
  // The processor does not foresee the next pieces of a narrow strip.
  const int64_t ahead = size.width < stride || size.width < -stride ? (512 / size.width + 1) * stride : 0;
  for (int64_t row = 0; row < size.count; ++row) {
    for (int64_t i = 0; ahead != 0 && i < size.width; i += 64 / int64_t{sizeof(T)}) {
      __builtin_prefetch(x + row * stride + ahead + i);
      __builtin_prefetch(out + row * stride + ahead + i, 1);
    }
    for (int64_t i = 0; i < size.width; ++i) {
      sums[i] += x[row * stride + i];
      out[row * stride + i] = static_cast<T>(sums[i]);
    }
  }
}

template <class T>
constexpr KeyRoutines kKeyRoutines{keys_of<T>, least_keys<T>};

template <class T>
constexpr CumsumRoutines<T> kCumsumRoutines{cumsum_rows<false, T>, cumsum_rows<true, T>, cumsum_columns<T>};

}  // namespace

const OrderRoutines& order_routines() {
  static constexpr OrderRoutines kRoutines{kKeyRoutines<float>,    kKeyRoutines<double>,   kKeyRoutines<int64_t>, rank,
                                           kCumsumRoutines<float>, kCumsumRoutines<double>};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
