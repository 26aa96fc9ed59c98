// The state of the queries that attention's tiles work on, and where it lies.
#pragma once

#include "cpu/simd/attention/attention_blocks.h"

namespace hetu::simd::HETU_SIMD_LEVEL::attention {

// A panel is the queries of two vectors. A group of panels meets each block of keys while that is in the cache.
template <class T>
inline constexpr int64_t kPanel = 2 * kLanes<T>;
inline constexpr int64_t kGroup = 256;

/// A `Factor` of a product is a T or a `Bf16Pair`.
template <class T, class Factor>
struct Panel {
  int64_t first;
  int64_t count;
  bool started;  // whether `sums` holds anything yet

  T* sums;  // of the output, or of the gradient of q: a row of `kPanel` for each element of a query's vector

  HeadMatrix<Factor> q_columns, gradient_columns, q_rows, gradient_rows;
  Vector<T> shift[2], total[2];
  Vector<T> peak[2];  // forward: the largest score so far
  Vector<T> mean[2];  // backward: the gradients of the weights, averaged by those

  int64_t columns() const { return whole_vectors<T>(count); }

  /// Calls `body(vector, its first lane)` for each vector that has queries.
  template <class Body>
  [[gnu::always_inline]] void for_each(const Body& body) const {
    for (int v = 0; v * kLanes<T> < count; ++v) body(v, v * kLanes<T>);
  }
};

template <class T>
HeadMatrix<T> tile(T* data, int64_t row = 0) {
  return {data + row * kPanel<T>, kPanel<T>, 1};
}

/// Where each array lies in a thread's scratch.
template <class T>
struct Scratch {
  explicit Scratch(const AttentionHead<T>& head)
      : stride(packed_stride<T>(larger(head.width, head.value_width))),
        queries(head.keys <= kBlock ? kPanel<T>
                                    : smaller(kGroup, (head.queries + kPanel<T> - 1) / kPanel<T> * kPanel<T>)) {}

  int64_t stride;
  int64_t queries;  // of a group. A lone block stays in the cache anyway, and then one panel does too
  int64_t scores = 0;
  int64_t slopes = scores + kBlock * kPanel<T>;
  int64_t dropout = slopes + kBlock * kPanel<T>;
  int64_t paired_slopes = dropout + kBlock * kPanel<T>;
  int64_t widened = paired_slopes + kBlock * kPanel<T>;
  int64_t paired_keys = widened + kBlock * larger(stride, packed_stride<T>(kBlock));
  int64_t keys = paired_keys + kBlock * stride;
  int64_t values = keys + kBlock * stride;
  int64_t q = values + kBlock * stride;
  int64_t gradient = q + queries * stride;
  int64_t sums = gradient + queries * stride;
  int64_t q_rows = sums + queries * stride;
  int64_t gradient_rows = q_rows + queries * stride;
  int64_t size = gradient_rows + queries * stride;
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL::attention
