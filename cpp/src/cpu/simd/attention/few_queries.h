// Attention for so few queries that a lane for each would leave most idle, as in decoding. Vectors run along the width
// instead, and the time goes to reading the keys and values.
#pragma once

#include "cpu/simd/attention/attention_operands.h"
#include "cpu/simd/shifted_exp.h"

namespace hetu::simd::HETU_SIMD_LEVEL::attention {

/// Lane `i` of the result is the sum of the lanes of `x[i]`.
template <class T, int Distance = kLanes<T> / 2>
[[gnu::always_inline]] inline Vector<T> sums_of_lanes(Vector<T> (&x)[kLanes<T>]) {
  constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
#pragma GCC unroll 16
  for (int i = 0; i < Distance; ++i) {
    x[i] = dealt<T, 0, Distance>(x[i], x[i + Distance], kAll) + dealt<T, 1, Distance>(x[i], x[i + Distance], kAll);
  }
  if constexpr (Distance > 1) return sums_of_lanes<T, Distance / 2>(x);
  else return x[0];
}

template <class T>
class FewQueries {
 public:
  static bool suits(const AttentionHead<T>& head) {
    // Short rows of scores are cheaper with a lane for each query.
    return head.queries <= kMost && head.dropout.keep_prob == 1 && head.keys >= 2 * head.queries;
  }

  static int64_t scratch_size(const AttentionHead<T>& head) {
    return (kBlock + 2 * kMost) * stride_of(head) + kMost * kBlock;
  }

  FewQueries(const AttentionHead<T>& head, T* scratch)
      : head_(head),
        rows_(scratch),
        q_(packed(rows_ + kBlock * stride_of(head), head.q, head.queries, head.width, head.scale)),
        sums_{q_.data + kMost * stride_of(head), stride_of(head), 1},
        scores_{sums_.data + kMost * stride_of(head), kBlock, 1} {
    for (T& peak : peaks_) peak = kMinusInfinity<T>;
  }

  void attend() {
    for (int64_t first = 0; first < head_.keys; first += kBlock) {
      const int64_t count = smaller(kBlock, head_.keys - first);
      score(first, count);
      for (int64_t query = 0; query < head_.queries; ++query) weigh(query, first, count);
      multiply(sums_, scores_, as_vectors(from(head_.v, first), count, head_.value_width),
               {head_.queries, whole_vectors<T>(head_.value_width), count}, {first > 0});
    }
    for (int64_t query = 0; query < head_.queries; ++query) {
      const T total = fold_lanes<T>(totals_[query], [](auto a, auto b) { return a + b; });
      *from(head_.statistics, query, 0).data = shift_for<T>(splat(peaks_[query]))[0];
      *from(head_.statistics, query, 1).data = total;
      scale_sums(query, splat(inverse_of(total)));
    }
    write_rows(head_.out, sums_, {head_.queries, head_.value_width});
  }

 private:
  static constexpr int64_t kMost = kLanes<T> / 2;

  static int64_t stride_of(const AttentionHead<T>& head) {
    return packed_stride<T>(larger(head.width, head.value_width));
  }

  /// The rows of `x` as whole vectors: where they lie if they are that already.
  HeadMatrix<T> as_vectors(StoredMatrix<T> x, int64_t rows, int64_t width) const {
    return !is_half(x) && x.column == 1 && width % kLanes<T> == 0 ? in_place(x) : packed(rows_, x, rows, width);
  }

  void score(int64_t first, int64_t count) const {
    const int64_t width = head_.width;
    const int64_t turns = (count + kLanes<T> - 1) / kLanes<T> * head_.queries * (kLanes<T> / kTogether);
    Lookahead values = block_ahead(head_.v, {first, head_.keys}, head_.value_width, turns);
    Lookahead keys = block_ahead(head_.k, {first + kBlock, head_.keys}, width, turns);
    for (int64_t key = 0; key < count; key += kLanes<T>) {
      const int64_t last = smaller(kLanes<T>, count - key) - 1;
      const HeadMatrix<T> k = as_vectors(from(head_.k, first + key), last + 1, width);
      for (int64_t query = 0; query < head_.queries; ++query) {
        Vector<T> products[kLanes<T>];
        for (int64_t some = 0; some < kLanes<T>; some += kTogether) {
          values.take_turn();
          keys.take_turn();
          multiply_keys(products + some, from(q_, query).data, k, some, last);
        }
        store(from(scores_, query, key).data, sums_of_lanes<T>(products));
      }
    }
  }

  static constexpr int64_t kTogether = kLanes<T> < 8 ? kLanes<T> : 8;

  /// The terms of the products of `q` with some keys from the `first` on. Those past the `last` repeat that one.
  [[gnu::always_inline]] void multiply_keys(Vector<T>* products, const T* q, HeadMatrix<T> k, int64_t first,
                                            int64_t last) const {
    Vector<T> sums[kTogether]{};
    for (int64_t i = 0; i < head_.width; i += kLanes<T>) {
      const Vector<T> query = load(q + i);
#pragma GCC unroll 8
      for (int key = 0; key < kTogether; ++key)
        sums[key] += query * load(k.data + smaller(first + key, last) * k.row + i);
    }
#pragma GCC unroll 8
    for (int key = 0; key < kTogether; ++key) products[key] = sums[key];
  }

  /// Turns a query's scores into weights, and brings what it has so far to their shift.
  void weigh(int64_t query, int64_t first, int64_t count) {
    T* row = from(scores_, query).data;
    const int64_t end = whole_vectors<T>(count);
    if (head_.mask.data != nullptr) {
      const T* mask = packed(rows_, from(head_.mask, query, first), 1, count).data;
      for (int64_t i = 0; i < end; i += kLanes<T>) store(row + i, load(row + i) + load(mask + i));
    }
    const int64_t seen = smaller(count, query + head_.reach - first);
    Vector<T> peaks = splat(peaks_[query]);
    for (int64_t i = 0; i < end; i += kLanes<T>) {
      if (i + kLanes<T> > seen) store(row + i, within(load(row + i), FirstLanes{seen - i}, kMinusInfinity<T>));
      peaks = greater(load(row + i), peaks);
    }
    const T peak = fold_lanes<T>(peaks, [](auto a, auto b) { return greater(a, b); });
    const Vector<T> shift = shift_for<T>(splat(peak));
    if (first > 0 && peak != peaks_[query]) {
      const Vector<T> decay = shifted_exp(peaks_[query] - shift);
      totals_[query] *= decay;
      scale_sums(query, decay);
    }
    peaks_[query] = peak;
    totals_[query] += sum_of_exponentials(row, row, end, shift);
  }

  void scale_sums(int64_t query, Vector<T> factor) const {
    T* sums = from(sums_, query).data;
    for (int64_t i = 0; i < head_.value_width; i += kLanes<T>) store(sums + i, load(sums + i) * factor);
  }

  Vector<T> totals_[kMost]{};  // lane by lane
  T peaks_[kMost];
  const AttentionHead<T>& head_;
  T* const rows_;  // a block of keys, values or masks
  const HeadMatrix<T> q_;
  const HeadMatrix<T> sums_;
  const HeadMatrix<T> scores_;
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL::attention
