// Each query has a lane, and a tile of scores has a row for each key. So a softmax never combines lanes, and the keys
// and values enter the products one number at a time, in any layout and at any width.
#include "cpu/simd/attention/attention_operands.h"
#include "cpu/simd/attention/attention_panels.h"
#include "cpu/simd/attention/few_queries.h"
#include "cpu/simd/philox_lanes.h"
#include "cpu/simd/shifted_exp.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace attention {
namespace {

template <class T, class Factor>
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
  using Queries = Panel<T, Factor>;
  static constexpr int64_t kTerms = kTermsOf<Factor>;

  /// Some keys, with the rows of k and v from the first of them on, for products across the width or down the keys.
  struct Block {
    Span keys;
    HeadMatrix<Factor> k_across, k_down, v_across, v_down;
  };

  // A scaled q would be rounded again, so products in bf16 are scaled afterwards.
  T scale_of_q() const { return kTerms == 1 ? head_.scale : 1; }
  T scale_of_products() const { return kTerms == 1 ? 1 : head_.scale; }

  template <auto Start, auto Step, auto Finish>
  void sweep(Span queries, Span keys) {
    keys = shown(keys);
    Queries panels[kGroup / kPanel<T>];
    Block block{{-1, -1}, {}, {}, {}, {}};
    const bool worth_packing = kTerms > 1 || queries.end - queries.begin > 2 * kPanel<T>;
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
        Lookahead next_k = block_ahead(head_.k, {key + kBlock, seen}, head_.width, count);
        Lookahead next_v = block_ahead(head_.v, {key + kBlock, seen}, head_.value_width, count);
        for (int i = 0; i < count; ++i) {
          block.keys.end = smaller(smaller(key + kBlock, seen), panels[i].first + panels[i].count - 1 + head_.reach);
          if (block.keys.end <= key) continue;
          next_k.take_turn();
          score(panels[i], block);
          next_v.take_turn();
          (this->*Step)(panels[i], block);
        }
      }
      for (int i = 0; i < count; ++i) (this->*Finish)(panels[i]);
    }
  }

  /// A mask that is the same for all queries mostly hides some last keys, which are then left out, and adds nothing to
  /// the others.
  Span shown(Span keys) {
    masks_ = head_.mask.data != nullptr;
    if (!masks_ || head_.mask.row != 0) return keys;
    int64_t end = keys.begin;
    int64_t zeros = 0;
    for (int64_t first = keys.begin; first < keys.end; first += kBlock) {
      const int64_t count = smaller(kBlock, keys.end - first);
      const T* mask = packed(scratch_ + at_.widened, from(head_.mask, 0, first), 1, count).data;
      for (int64_t i = 0; i < count; ++i) {
        end = mask[i] == kMinusInfinity<T> ? end : first + i + 1;
        zeros += mask[i] == 0 ? 1 : 0;
      }
    }
    masks_ = zeros < end - keys.begin;
    return {keys.begin, end};
  }

  Block block_of(Span keys, bool worth_packing) const {
    const int64_t count = keys.end - keys.begin;
    const auto rows = [&](int64_t place, StoredMatrix<T> x, int64_t width) {
      x = from(x, keys.begin);
      return worth_packing ? packed(scratch_ + place, x, count, width) : readable(scratch_ + place, x, count, width);
    };
    const HeadMatrix<T> k = rows(at_.keys, head_.k, head_.width);
    const HeadMatrix<T> v = rows(at_.values, head_.v, head_.value_width);
    Block block{keys, {}, {}, {}, {}};
    if (head_.gradient.data == nullptr) {
      block.v_down = factor_down<Factor>(v.data, v, count, head_.value_width);
    } else {
      block.k_down = factor_down<Factor>(scratch_ + at_.paired_keys, k, count, head_.width);
      block.v_across = factor_across<Factor>(v, count, head_.value_width);
    }
    block.k_across = factor_across<Factor>(k, count, head_.width);
    return block;
  }

  [[gnu::noinline]] void transpose_into(T* to, const Queries& panel, StoredMatrix<T> x, int64_t width, T factor) const {
    const HeadMatrix<T> rows = readable(scratch_ + at_.widened, from(x, panel.first), panel.count, width);
    panel.for_each([&](int /*v*/, int64_t lane) {
      for_columns(from(rows, lane), panel.count - lane, width,
                  [=](int64_t i, Vector<T> values) { store(to + i * kPanel<T> + lane, values * factor); });
    });
  }

  /// Writes the panel's sums, times a factor for each query, to its rows of `x`.
  [[gnu::noinline]] void write_sums(StoredMatrix<T> x, const Queries& panel, int64_t width,
                                    const Vector<T> (&factors)[2]) const {
    x = from(x, panel.first);
    const HeadMatrix<T> rows = is_half(x) ? HeadMatrix<T>{scratch_ + at_.widened, at_.stride, 1} : in_place(x);
    if (!panel.started) __builtin_memset(panel.sums, 0, static_cast<unsigned long>(width * kPanel<T>) * sizeof(T));
    panel.for_each([&](int v, int64_t lane) {
      put_columns<false>(
          from(rows, lane), panel.count - lane, width,
          [sums = panel.sums + lane, factor = factors[v]](int64_t i) { return load(sums + i * kPanel<T>) * factor; });
    });
    if (is_half(x)) write_rows(x, rows, {panel.count, width});
  }

  void open(Queries& panel, int64_t first, int64_t count, int64_t place) const {
    panel.first = first;
    panel.count = count;
    panel.started = false;
    panel.sums = scratch_ + at_.sums + place * at_.stride;
    T* q = scratch_ + at_.q + place * at_.stride;
    transpose_into(q, panel, head_.q, head_.width, scale_of_q());
    panel.q_columns = factor_down<Factor>(q, tile(q), head_.width, panel.columns());
  }

  // Both passes come to the same bits here, on which the statistics rely where a mask is huge.
  [[gnu::noinline]] void score(const Queries& panel, const Block& block) const {
    const Span keys = block.keys;
    const int64_t count = keys.end - keys.begin;
    multiply(tile(scores_), block.k_across, panel.q_columns, {count, panel.columns(), head_.width},
             {false, scale_of_products()});
    HeadMatrix<T> masks{};
    if (masks_) {
      masks = readable(scratch_ + at_.widened, from(head_.mask, panel.first, keys.begin), panel.count, count);
    }
    panel.for_each([&](int /*v*/, int64_t lane) {
      T* scores = scores_ + lane;
      const int64_t query = panel.first + lane;
      if (masks.data != nullptr) {
        for_columns(from(masks, lane), panel.count - lane, count, [=](int64_t key, Vector<T> mask) {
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
  Span weighty_rows(const Queries& panel, const Block& block) const {
    const auto weightless = [&](int64_t row) {
      Vector<T> weighty{};
      panel.for_each([&](int v, int64_t lane) {
        weighty = choose(load(scores_ + row * kPanel<T> + lane) - panel.shift[v] < kVanishing<T>, weighty, splat(T{1}));
      });
      return fold_lanes<T>(weighty, [](auto a, auto b) { return a + b; }) == 0;
    };
    Span rows{0, block.keys.end - block.keys.begin};
    if (masks_) {
      while (rows.begin < rows.end && weightless(rows.end - 1)) --rows.end;
      while (rows.begin < rows.end && weightless(rows.begin)) ++rows.begin;
      if (rows.begin < rows.end) rows.begin -= rows.begin % kTerms;
    }
    if (dropout_ != nullptr && rows.begin < rows.end) {
      draw_dropout(panel, block.keys.begin + rows.begin, rows.end - rows.begin);
    }
    return rows;
  }

  /// Writes the factor of each weight of `count` keys.
  [[gnu::noinline]] void draw_dropout(const Queries& panel, int64_t key, int64_t count) const {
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
  void start_forward(Queries& panel, int64_t /*place*/) const {
    panel.for_each([&](int v, int64_t lane) {
      panel.peak[v] = within(splat(kMinusInfinity<T>), FirstLanes{panel.count - lane}, -kMinusInfinity<T>);
      panel.shift[v] = panel.total[v] = Vector<T>{};
    });
  }

  void add_outputs(Queries& panel, const Block& block) const {
    const int64_t count = block.keys.end - block.keys.begin;
    T decay[kPanel<T>];
    panel.for_each([&](int v, int64_t lane) {
      Vector<T> even = panel.peak[v];
      Vector<T> odd = greater(load(scores_ + (count - 1) * kPanel<T> + lane), even);
      for (int64_t row = 0; row + 1 < count; row += 2) {
        even = greater(load(scores_ + row * kPanel<T> + lane), even);
        odd = greater(load(scores_ + (row + 1) * kPanel<T> + lane), odd);
      }
      const Vector<T> peak = greater(even, odd);
      panel.shift[v] = shift_for<T>(peak);
      store(decay + lane, shifted_exp(panel.peak[v] - panel.shift[v]));
      panel.peak[v] = peak;
    });
    const Span rows = weighty_rows(panel, block);
    if (rows.begin == rows.end) return;
    panel.for_each([&](int v, int64_t lane) {
      T* const weights = scores_ + rows.begin * kPanel<T> + lane;
      const T* const kept = dropout_ != nullptr ? dropout_ + lane : nullptr;
      Vector<T> total{};
      for_weights<Factor>(weights, (rows.end - rows.begin) * kPanel<T>, kPanel<T>, panel.shift[v],
                          [&](int64_t i, Vector<T> weight) {
        total += weight;
        store(weights + i, kept != nullptr ? weight * load(kept + i) : weight);
      });
      panel.total[v] = panel.total[v] * load(decay + lane) + total;
    });
    const int64_t depth = rows.end - rows.begin;
    multiply(tile(panel.sums), swapped(from(block.v_down, rows.begin / kTerms)),
             factor_down<Factor>(scores_, tile(scores_, rows.begin), depth, panel.columns()),
             {head_.value_width, panel.columns(), depth}, {panel.started, 1, decay});
    panel.started = true;
  }

  void finish_forward(const Queries& panel) const {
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

  void start_backward(Queries& panel, int64_t place) const {
    T* gradient = scratch_ + at_.gradient + place * at_.stride;
    transpose_into(gradient, panel, head_.gradient, head_.value_width, 1);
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
        mean += load(gradient + i) * load(panel.sums + i);
      }
      panel.mean[v] = mean;
      panel.shift[v] = within(load(shifts), FirstLanes{panel.count - lane}, -kMinusInfinity<T>);
      panel.total[v] = load(totals);
    });
    panel.gradient_columns = factor_down<Factor>(gradient, tile(gradient), head_.value_width, panel.columns());
    if (head_.dmask.data != nullptr) return;
    const auto rows = [&](int64_t array, StoredMatrix<T> x, int64_t width, T factor) {
      T* to = scratch_ + array + place * at_.stride;
      return factor_down<Factor>(to, packed(to, from(x, panel.first), panel.count, width, factor), panel.count, width);
    };
    panel.q_rows = rows(at_.q_rows, head_.q, head_.width, scale_of_q());
    panel.gradient_rows = rows(at_.gradient_rows, head_.gradient, head_.value_width, 1);
  }

  void add_gradients(Queries& panel, const Block& block) const {
    const Span rows = weighty_rows(panel, block);
    const int64_t count = rows.end - rows.begin;
    if (count == 0) return;
    const HeadMatrix<T> weights = tile(scores_, rows.begin);
    const HeadMatrix<T> slopes = tile(slopes_, rows.begin);  // the gradients of the weights, then of the scores
    multiply(slopes, from(block.v_across, rows.begin), panel.gradient_columns,
             {count, panel.columns(), head_.value_width});
    panel.for_each([&](int v, int64_t lane) {
      const T* const dropout = dropout_ != nullptr ? dropout_ + lane : nullptr;
      const Vector<T> factor = inverse_of(panel.total[v]);
      const Vector<T> mean = panel.mean[v];
      for_weights<Factor>(weights.data + lane, count * kPanel<T>, kPanel<T>, panel.shift[v],
                          [=](int64_t i, Vector<T> power) {
        const Vector<T> weight = power * factor;
        const Vector<T> kept = dropout != nullptr ? load(dropout + i) : splat(T{1});
        store(weights.data + lane + i, weight * kept);
        store(slopes.data + lane + i, weight * (load(slopes.data + lane + i) * kept - mean));
      });
    });
    const int64_t key = block.keys.begin + rows.begin;
    if (head_.dmask.data != nullptr) return add_to_mask(panel, slopes.data, key, count);
    multiply(tile(panel.sums), swapped(from(block.k_down, rows.begin / kTerms)),
             factor_down<Factor>(scratch_ + at_.paired_slopes, slopes, count, panel.columns()),
             {head_.width, panel.columns(), count}, {panel.started});
    panel.started = true;
    multiply(from(head_.dk, key), factor_across<Factor>(slopes, count, panel.count), panel.q_rows,
             {count, whole_vectors<T>(head_.width), panel.count}, {true, scale_of_products()});
    multiply(from(head_.dv, key), factor_across<Factor>(weights, count, panel.count), panel.gradient_rows,
             {count, whole_vectors<T>(head_.value_width), panel.count}, {true});
  }

  [[gnu::noinline]] void add_to_mask(const Queries& panel, const T* slopes, int64_t key, int64_t count) const {
    panel.for_each([&](int /*v*/, int64_t lane) {
      put_columns<true>(from(head_.dmask, panel.first + lane, key), panel.count - lane, count,
                        [=](int64_t i) { return load(slopes + i * kPanel<T> + lane); });
    });
  }

  void finish_backward(const Queries& panel) const {
    if (head_.dmask.data == nullptr) write_sums(head_.dq, panel, head_.width, {splat(head_.scale), splat(head_.scale)});
  }

  const AttentionHead<T>& head_;
  const Scratch<T> at_;
  T* const scratch_;
  T* const scores_;
  T* const slopes_;
  T* const dropout_;
  bool masks_ = false;
};

template <class T>
int64_t scratch_size(const AttentionHead<T>& head) {
  return larger(Scratch<T>(head).size, FewQueries<T>::scratch_size(head));
}

template <class T, class Body>
void with_tiles(const AttentionHead<T>& head, T* scratch, const Body& body) {
  if constexpr (kVectorBytes == 64) {
    if (head.in_bf16) return body(Tiles<T, Bf16Pair>(head, scratch));
  }
  body(Tiles<T, T>(head, scratch));
}

template <class T>
void forward(const AttentionHead<T>& head, Span queries, T* scratch) {
  const bool all = queries.end - queries.begin == head.queries;
  if (all && FewQueries<T>::suits(head)) FewQueries<T>(head, scratch).attend();
  else with_tiles(head, scratch, [&](auto tiles) { tiles.forward(queries); });
}

template <class T>
void backward(const AttentionHead<T>& head, Span queries, Span keys, T* scratch) {
  with_tiles(head, scratch, [&](auto tiles) { tiles.backward(queries, keys); });
}

template <class T>
constexpr AttentionRoutines<T> kRoutines{scratch_size<T>, forward<T>, backward<T>, write_rows<T>};

}  // namespace
}  // namespace attention

const AttentionRoutines<float>& float_attention() { return attention::kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const AttentionRoutines<double>& double_attention() { return attention::kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
