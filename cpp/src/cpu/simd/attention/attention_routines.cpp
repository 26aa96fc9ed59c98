// Each query has a lane, and a tile of scores has a row for each key. So a softmax never combines lanes, and the keys
// and values enter the products one number at a time, in any layout and at any width.
#include "cpu/simd/attention/attention_blocks.h"
#include "cpu/simd/philox_lanes.h"
#include "cpu/simd/shifted_exp.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace attention {
namespace {

// A panel is the queries of two vectors. A group of panels meets each block of keys while that is in the cache.
template <class T>
constexpr int64_t kPanel = 2 * kLanes<T>;
constexpr int64_t kGroup = 128;
constexpr int64_t kBlock = 64;

/// Up to so many queries would leave most lanes idle, and are better served along the width.
template <class T>
constexpr int64_t kFew = kLanes<T> / 2;

template <class T>
struct Panel {
  int64_t first;
  int64_t count;
  bool started;  // whether `sums` holds anything yet

  // Each has a row of `kPanel` for each element of a query's vector.
  T* q;
  T* gradient;
  T* sums;  // of the output, or of the gradient of q

  HeadMatrix<T> q_rows, gradient_rows;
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
                                    : smaller(kGroup, (head.queries + kPanel<T> - 1) / kPanel<T> * kPanel<T>)),
        size(few_scores + (head.queries <= kFew<T> ? head.queries * whole_vectors<T>(head.keys) : 0)) {}

  int64_t stride;
  int64_t queries;  // of a group. A lone block stays in the cache anyway, and then one panel does too
  int64_t scores = 0;
  int64_t slopes = scores + kBlock * kPanel<T>;
  int64_t dropout = slopes + kBlock * kPanel<T>;
  int64_t keys = dropout + kBlock * kPanel<T>;
  int64_t values = keys + kBlock * stride;
  int64_t q = values + kBlock * stride;
  int64_t gradient = q + queries * stride;
  int64_t sums = gradient + queries * stride;
  int64_t q_rows = sums + queries * stride;
  int64_t gradient_rows = q_rows + queries * stride;
  int64_t few_scores = gradient_rows + queries * stride;
  int64_t size;
};

template <class T>
class Tiles {
 public:
  Tiles(const AttentionHead<T>& head, T* scratch)
      : head_(head),
        at_(head),
        scratch_(scratch),
        scores_(scratch + at_.scores),
        slopes_(scratch + at_.slopes),
        dropout_(head.dropout.keep_prob < 1 ? scratch + at_.dropout : nullptr) {}

  void forward(Span queries) {
    sweep<&Tiles::start_forward, &Tiles::add_outputs, &Tiles::finish_forward>(queries, {0, head_.keys});
  }

  void backward(Span queries, Span keys) {
    sweep<&Tiles::start_backward, &Tiles::add_gradients, &Tiles::finish_backward>(queries, keys);
  }

 private:
  /// Some keys, with the rows of k and v from the first of them on.
  struct Block {
    Span keys;
    HeadMatrix<T> k, v;
  };

  template <auto Start, auto Step, auto Finish>
  void sweep(Span queries, Span keys) {
    Panel<T> panels[kGroup / kPanel<T>];
    Block block{{-1, -1}, {}, {}};
    const bool worth_packing = queries.end - queries.begin > 2 * kPanel<T>;
    for (int64_t first = queries.begin; first < queries.end; first += at_.queries) {
      const int64_t end = smaller(first + at_.queries, queries.end);
      int count = 0;
      for (int64_t query = first; query < end; query += kPanel<T>) {
        open(panels[count], query, smaller(kPanel<T>, end - query), query - first);
        (this->*Start)(panels[count++], query - first);
      }
      const int64_t seen = smaller(keys.end, end - 1 + head_.reach);
      for (int64_t key = keys.begin; key < seen; key += kBlock) {
        if (block.keys.begin != key) block = block_of({key, smaller(key + kBlock, keys.end)}, worth_packing);
        for (int i = 0; i < count; ++i) {
          block.keys.end = smaller(smaller(key + kBlock, seen), panels[i].first + panels[i].count - 1 + head_.reach);
          if (block.keys.end <= key) continue;
          score(panels[i], block);
          (this->*Step)(panels[i], block);
        }
      }
      for (int i = 0; i < count; ++i) (this->*Finish)(panels[i]);
    }
  }

  Block block_of(Span keys, bool worth_packing) const {
    Block block{keys, from(head_.k, keys.begin), from(head_.v, keys.begin)};
    if (!worth_packing) return block;
    block.k = packed(scratch_ + at_.keys, block.k, keys.end - keys.begin, head_.width);
    block.v = packed(scratch_ + at_.values, block.v, keys.end - keys.begin, head_.value_width);
    return block;
  }

  [[gnu::noinline]] static void transpose_into(T* to, const Panel<T>& panel, HeadMatrix<T> x, int64_t width, T factor) {
    panel.for_each([&](int /*v*/, int64_t lane) {
      for_columns(from(x, panel.first + lane), panel.count - lane, width,
                  [=](int64_t i, Vector<T> values) { store(to + i * kPanel<T> + lane, values * factor); });
    });
  }

  /// Writes the panel's sums, times a factor for each query, to its rows of `x`.
  [[gnu::noinline]] static void write_sums(HeadMatrix<T> x, const Panel<T>& panel, int64_t width,
                                           const Vector<T> (&factors)[2]) {
    if (!panel.started) __builtin_memset(panel.sums, 0, static_cast<unsigned long>(width * kPanel<T>) * sizeof(T));
    panel.for_each([&](int v, int64_t lane) {
      put_columns<false>(
          from(x, panel.first + lane), panel.count - lane, width,
          [sums = panel.sums + lane, factor = factors[v]](int64_t i) { return load(sums + i * kPanel<T>) * factor; });
    });
  }

  void open(Panel<T>& panel, int64_t first, int64_t count, int64_t place) const {
    panel.first = first;
    panel.count = count;
    panel.started = false;
    panel.q = scratch_ + at_.q + place * at_.stride;
    panel.gradient = scratch_ + at_.gradient + place * at_.stride;
    panel.sums = scratch_ + at_.sums + place * at_.stride;
    transpose_into(panel.q, panel, head_.q, head_.width, head_.scale);
  }

  // Both passes come to the same bits here, on which the statistics rely where a mask is huge.
  [[gnu::noinline]] void score(const Panel<T>& panel, const Block& block) const {
    const Span keys = block.keys;
    multiply(tile(scores_), block.k, tile(panel.q), {keys.end - keys.begin, panel.columns(), head_.width}, false);
    panel.for_each([&](int /*v*/, int64_t lane) {
      T* scores = scores_ + lane;
      const int64_t query = panel.first + lane;
      if (head_.mask.data != nullptr) {
        for_columns(from(head_.mask, query, keys.begin), panel.count - lane, keys.end - keys.begin,
                    [=](int64_t key, Vector<T> mask) {
          store(scores + key * kPanel<T>, load(scores + key * kPanel<T>) + mask);
        });
      }
      for (int64_t key = larger(keys.begin, query + head_.reach); key < keys.end; ++key) {
        T* row = scores + (key - keys.begin) * kPanel<T>;
        const auto blind = mask_of<T>({key - query - head_.reach + 1});
        store(row, choose(blind, splat(kMinusInfinity<T>), load(row)));
      }
    });
  }

  /// The rows of the scores without those at either end that a mask leaves no weight. Also draws their dropout.
  Span weighty_rows(const Panel<T>& panel, const Block& block) const {
    const auto weightless = [&](int64_t row) {
      Vector<T> weighty{};
      panel.for_each([&](int v, int64_t lane) {
        weighty = choose(load(scores_ + row * kPanel<T> + lane) - panel.shift[v] < kVanishing<T>, weighty, splat(T{1}));
      });
      return fold_lanes<T>(weighty, [](auto a, auto b) { return a + b; }) == 0;
    };
    Span rows{0, block.keys.end - block.keys.begin};
    if (head_.mask.data != nullptr) {
      while (rows.begin < rows.end && weightless(rows.end - 1)) --rows.end;
      while (rows.begin < rows.end && weightless(rows.begin)) ++rows.begin;
    }
    if (dropout_ != nullptr && rows.begin < rows.end) {
      draw_dropout(panel, block.keys.begin + rows.begin, rows.end - rows.begin);
    }
    return rows;
  }

  /// Writes the factor of each weight of `count` keys.
  [[gnu::noinline]] void draw_dropout(const Panel<T>& panel, int64_t key, int64_t count) const {
    const auto [keep_prob, random_key, step, first] = head_.dropout;
    const auto threshold = static_cast<float>(keep_prob);
    const auto factor = static_cast<T>(1 / keep_prob);
    float draws[kBlock + kDrawsAtOnce];
    T factors[kLanes<T>][kBlock];
    for (int64_t lane = 0; lane < panel.count; lane += kLanes<T>) {
      const int64_t rows = smaller(kLanes<T>, panel.count - lane);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t begin = first + (panel.first + lane + row) * head_.keys + key;
        for (int64_t i = 0; i < begin % 4 + count; i += kDrawsAtOnce) {
          draw_blocks(draws + i, random_key, step, static_cast<uint64_t>((begin + i) / 4));
        }
        for (int64_t i = 0; i < count; ++i) factors[row][i] = draws[begin % 4 + i] < threshold ? factor : 0;
      }
      read_columns(factors[0], kBlock, rows, count,
                   [to = dropout_ + lane](int64_t i, Vector<T> kept) { store(to + i * kPanel<T>, kept); });
    }
  }

  // An infinite shift keeps the lanes without a query weightless.
  void start_forward(Panel<T>& panel, int64_t /*place*/) const {
    panel.for_each([&](int v, int64_t lane) {
      panel.peak[v] = within(splat(kMinusInfinity<T>), FirstLanes{panel.count - lane}, -kMinusInfinity<T>);
      panel.shift[v] = panel.total[v] = Vector<T>{};
    });
  }

  void add_outputs(Panel<T>& panel, const Block& block) const {
    const int64_t count = block.keys.end - block.keys.begin;
    Vector<T> decay[2]{};
    panel.for_each([&](int v, int64_t lane) {
      Vector<T> even = panel.peak[v];
      Vector<T> odd = greater(load(scores_ + (count - 1) * kPanel<T> + lane), even);
      for (int64_t row = 0; row + 1 < count; row += 2) {
        even = greater(load(scores_ + row * kPanel<T> + lane), even);
        odd = greater(load(scores_ + (row + 1) * kPanel<T> + lane), odd);
      }
      const Vector<T> peak = greater(even, odd);
      panel.shift[v] = shift_for<T>(peak);
      decay[v] = shifted_exp(panel.peak[v] - panel.shift[v]);
      panel.peak[v] = peak;
    });
    const Span rows = weighty_rows(panel, block);
    if (rows.begin == rows.end) return;
    panel.for_each([&](int v, int64_t lane) {
      T* const weights = scores_ + rows.begin * kPanel<T> + lane;
      const T* const kept = dropout_ != nullptr ? dropout_ + lane : nullptr;
      Vector<T> total{};
      for_exponentials(weights, (rows.end - rows.begin) * kPanel<T>, kPanel<T>, panel.shift[v],
                       [&](int64_t i, Vector<T> weight) {
        total += weight;
        store(weights + i, kept != nullptr ? weight * load(kept + i) : weight);
      });
      panel.total[v] = panel.total[v] * decay[v] + total;
      if (!panel.started) return;
      T* const end = panel.sums + head_.value_width * kPanel<T>;
      for (T* sum = panel.sums + lane; sum < end; sum += kPanel<T>) store(sum, load(sum) * decay[v]);
    });
    multiply(tile(panel.sums), swapped(from(block.v, rows.begin)), tile(scores_, rows.begin),
             {head_.value_width, panel.columns(), rows.end - rows.begin}, panel.started);
    panel.started = true;
  }

  void finish_forward(const Panel<T>& panel) const {
    Vector<T> factors[2]{};
    panel.for_each([&](int v, int64_t lane) {
      factors[v] = inverse_of(panel.total[v]);
      for (int64_t i = 0; i < smaller(kLanes<T>, panel.count - lane); ++i) {
        *from(head_.statistics, panel.first + lane + i, 0).data = panel.shift[v][i];
        *from(head_.statistics, panel.first + lane + i, 1).data = panel.total[v][i];
      }
    });
    write_sums(head_.out, panel, head_.value_width, factors);
  }

  void start_backward(Panel<T>& panel, int64_t place) const {
    transpose_into(panel.gradient, panel, head_.gradient, head_.value_width, 1);
    transpose_into(panel.sums, panel, head_.out, head_.value_width, 1);
    panel.for_each([&](int v, int64_t lane) {
      T shifts[kLanes<T>]{};
      T totals[kLanes<T>]{};
      for (int64_t i = 0; i < smaller(kLanes<T>, panel.count - lane); ++i) {
        shifts[i] = *from(head_.statistics, panel.first + lane + i, 0).data;
        totals[i] = *from(head_.statistics, panel.first + lane + i, 1).data;
      }
      Vector<T> mean{};
      for (int64_t i = lane; i < head_.value_width * kPanel<T>; i += kPanel<T>) {
        mean += load(panel.gradient + i) * load(panel.sums + i);
      }
      panel.mean[v] = mean;
      panel.shift[v] = within(load(shifts), FirstLanes{panel.count - lane}, -kMinusInfinity<T>);
      panel.total[v] = load(totals);
    });
    if (head_.dmask.data != nullptr) return;
    panel.q_rows = packed(scratch_ + at_.q_rows + place * at_.stride, from(head_.q, panel.first), panel.count,
                          head_.width, head_.scale);
    panel.gradient_rows = packed(scratch_ + at_.gradient_rows + place * at_.stride, from(head_.gradient, panel.first),
                                 panel.count, head_.value_width);
  }

  void add_gradients(Panel<T>& panel, const Block& block) const {
    const Span rows = weighty_rows(panel, block);
    const int64_t count = rows.end - rows.begin;
    if (count == 0) return;
    const HeadMatrix<T> weights = tile(scores_, rows.begin);
    const HeadMatrix<T> slopes = tile(slopes_, rows.begin);  // the gradients of the weights, then of the scores
    multiply(slopes, from(block.v, rows.begin), tile(panel.gradient), {count, panel.columns(), head_.value_width},
             false);
    panel.for_each([&](int v, int64_t lane) {
      const T* const dropout = dropout_ != nullptr ? dropout_ + lane : nullptr;
      const Vector<T> factor = inverse_of(panel.total[v]);
      const Vector<T> mean = panel.mean[v];
      for_exponentials(weights.data + lane, count * kPanel<T>, kPanel<T>, panel.shift[v],
                       [=](int64_t i, Vector<T> power) {
        const Vector<T> weight = power * factor;
        const Vector<T> kept = dropout != nullptr ? load(dropout + i) : splat(T{1});
        store(weights.data + lane + i, weight * kept);
        store(slopes.data + lane + i, weight * (load(slopes.data + lane + i) * kept - mean));
      });
    });
    const int64_t key = block.keys.begin + rows.begin;
    if (head_.dmask.data != nullptr) return add_to_mask(panel, slopes.data, key, count);
    multiply(tile(panel.sums), swapped(from(block.k, rows.begin)), slopes, {head_.width, panel.columns(), count},
             panel.started);
    panel.started = true;
    multiply(from(head_.dk, key), slopes, panel.q_rows, {count, whole_vectors<T>(head_.width), panel.count}, true);
    multiply(from(head_.dv, key), weights, panel.gradient_rows,
             {count, whole_vectors<T>(head_.value_width), panel.count}, true);
  }

  [[gnu::noinline]] void add_to_mask(const Panel<T>& panel, const T* slopes, int64_t key, int64_t count) const {
    panel.for_each([&](int /*v*/, int64_t lane) {
      put_columns<true>(from(head_.dmask, panel.first + lane, key), panel.count - lane, count,
                        [=](int64_t i) { return load(slopes + i * kPanel<T> + lane); });
    });
  }

  void finish_backward(const Panel<T>& panel) const {
    if (head_.dmask.data == nullptr) write_sums(head_.dq, panel, head_.width, {splat(head_.scale), splat(head_.scale)});
  }

  const AttentionHead<T>& head_;
  const Scratch<T> at_;
  T* const scratch_;
  T* const scores_;
  T* const slopes_;
  T* const dropout_;
};

/// The rows of `x` as whole vectors: where they lie if they are that already.
template <class T>
HeadMatrix<T> as_vectors(T* scratch, HeadMatrix<T> x, int64_t rows, int64_t width) {
  return x.column == 1 && width % kLanes<T> == 0 ? x : packed(scratch, x, rows, width);
}

/// The products of one query with a vector's count of keys, or with the last `count`.
template <class T>
[[gnu::always_inline]] inline Vector<T> products_of(const T* q, HeadMatrix<T> k, int64_t count, int64_t width) {
  Vector<T> sums[kLanes<T>]{};
  for (int64_t i = 0; i < width; i += kLanes<T>) {
    const Vector<T> query = load(q + i);
#pragma GCC unroll 16
    for (int key = 0; key < kLanes<T>; ++key) sums[key] += query * load(k.data + smaller(key, count - 1) * k.row + i);
  }
  transpose_square<T>(sums);
#pragma GCC unroll 16
  for (int key = 1; key < kLanes<T>; ++key) sums[0] += sums[key];
  return sums[0];
}

/// For all the few queries of a head, as in decoding: each has its whole row of scores.
template <class T>
void attend_with_few(const AttentionHead<T>& head, T* scratch) {
  const Scratch<T> at(head);
  const HeadMatrix<T> q = packed(scratch + at.q_rows, head.q, head.queries, head.width, head.scale);
  const HeadMatrix<T> scores{scratch + at.few_scores, whole_vectors<T>(head.keys), 1};
  for (int64_t first = 0; first < head.keys; first += kBlock) {
    const int64_t count = smaller(kBlock, head.keys - first);
    const HeadMatrix<T> k = as_vectors(scratch + at.keys, from(head.k, first), count, head.width);
    for (int64_t key = 0; key < count; key += kLanes<T>) {
      for (int64_t query = 0; query < head.queries; ++query) {
        store(from(scores, query, first + key).data,
              products_of(from(q, query).data, from(k, key), count - key, head.width));
      }
    }
  }
  T factors[kFew<T>]{};
  for (int64_t query = 0; query < head.queries; ++query) {
    T* row = from(scores, query).data;
    if (head.mask.data != nullptr) {
      for (int64_t key = 0; key < head.keys; ++key) row[key] += *from(head.mask, query, key).data;
    }
    for (int64_t key = larger(query + head.reach, 0); key < head.keys; ++key) row[key] = kMinusInfinity<T>;
    const AlongRow<T> walk{head.keys};
    const Vector<T> shift = walk.shift(row);
    const T total = walk.exponentials(row, row, shift)[0];
    *from(head.statistics, query, 0).data = shift[0];
    *from(head.statistics, query, 1).data = total;
    factors[query] = inverse_of(total);
  }
  const HeadMatrix<T> sums{scratch + at.sums, at.stride, 1};
  for (int64_t first = 0; first < head.keys; first += kBlock) {
    const int64_t count = smaller(kBlock, head.keys - first);
    multiply(sums, from(scores, 0, first),
             as_vectors(scratch + at.values, from(head.v, first), count, head.value_width),
             {head.queries, whole_vectors<T>(head.value_width), count}, first > 0);
  }
  for (int64_t query = 0; query < head.queries; ++query) {
    for (int64_t i = 0; i < head.value_width; ++i)
      *from(head.out, query, i).data = *from(sums, query, i).data * factors[query];
  }
}

template <class T>
int64_t scratch_size(const AttentionHead<T>& head) {
  return Scratch<T>(head).size;
}

template <class T>
void forward(const AttentionHead<T>& head, Span queries, T* scratch) {
  const bool all = queries.end - queries.begin == head.queries;
  if (all && head.queries <= kFew<T> && head.dropout.keep_prob == 1) attend_with_few(head, scratch);
  else Tiles<T>(head, scratch).forward(queries);
}

template <class T>
void backward(const AttentionHead<T>& head, Span queries, Span keys, T* scratch) {
  Tiles<T>(head, scratch).backward(queries, keys);
}

template <class T>
constexpr AttentionRoutines<T> kRoutines{scratch_size<T>, forward<T>, backward<T>};

}  // namespace
}  // namespace attention

const AttentionRoutines<float>& float_attention() { return attention::kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const AttentionRoutines<double>& double_attention() { return attention::kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
