// Attention in tiles of 64 queries by 64 keys. Each number of a result is summed by one thread, so results repeat.
#include "attention/attention.h"
#include "attention/operands.cuh"

namespace hetu::gpu_kernels {
namespace {

// A block holds this many tiles across the width of a result. For wider heads, further blocks repeat the scores.
constexpr int kSlabs = 2;

/// The corner of a tile.
struct Place {
  int64_t head;
  int64_t query;
  int64_t key;
};

/// The keys that some query of a tile sees.
__device__ int64_t keys_seen(const AttentionProblem& p, int64_t query) {
  const int64_t seen = query + kTile - 1 + p.reach;
  return seen < p.keys ? seen : p.keys;
}

__device__ int64_t first_column(int slab) { return (int64_t{blockIdx.y} * kSlabs + slab) * kTile; }

/// A result's rows of one tile, as far as they are this block's.
template <class T>
struct Slabs {
  template <class Stored>
  __device__ void accumulate(Staging<T>& staging, Bounded<T> weights, Bounded<Stored> rows) {
    rows.rows = weights.columns;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      if (first_column(slab) < rows.columns)
        tiles[slab].accumulate(staging, weights, rows.from(0, first_column(slab)).swapped());
    }
  }

  __device__ void scale_row(int i, T factor) {
#pragma unroll
    for (Tile<T>& tile : tiles) {
#pragma unroll
      for (T& sum : tile.at[i]) sum *= factor;
    }
  }

  template <class Stored>
  __device__ void write(Bounded<Stored> to, T factor = 1) const {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) tiles[slab].write(to.from(0, first_column(slab)), factor);
  }

  Tile<T> tiles[kSlabs];
};

/// -inf for what is hidden, and past the ends.
template <class Stored, class T>
__device__ Tile<T> scores_at(const Operands<Stored>& x, Staging<T>& staging, Place place) {
  const AttentionProblem& p = x.p;
  Tile<T> scores;
  scores.accumulate(staging, x.by_query(p.q, place.head, p.width).from(place.query),
                    x.by_key(p.k, place.head, p.width).from(place.key));
  const auto mask = x.mask_of(place.head);
  Tile<T>::each([&](int i, int j) {
    const int64_t query = place.query + Tile<T>::row(i);
    const int64_t key = place.key + Tile<T>::column(j);
    const bool seen = query < p.queries && key < p.keys && key < query + p.reach;
    scores.at[i][j] = seen ? scores.at[i][j] * static_cast<T>(p.scale) + mask.get(query, key) : -HUGE_VALF;
  });
  return scores;
}

/// What dropout multiplies each weight by.
template <class Stored, class T = typename Bounded<Stored>::T>
__device__ Tile<T> dropout_at(const Operands<Stored>& x, Place place) {
  const AttentionProblem& p = x.p;
  Tile<T> factors;
  Tile<T>::each([&](int i, int j) { factors.at[i][j] = 1; });
  if (!p.seed) return factors;
  const RandomSequence sequence = draws_of(x);
  const int64_t head = p.draws.place_of(place.head * p.queries * p.keys);
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    const int64_t first = head + (place.query + Tile<T>::row(i)) * p.keys + place.key + Tile<T>::column(0);
    PhiloxWords words{};
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const int64_t word = (first + j) % 4;
      if (j == 0 || word == 0) words = sequence.block(static_cast<uint64_t>((first + j) / 4));
      // An index that varies would move the words out of the registers.
      const uint32_t draw = word < 2 ? (word == 0 ? words[0] : words[1]) : (word == 2 ? words[2] : words[3]);
      const bool kept = unit_interval(draw) < static_cast<float>(p.keep_prob);
      factors.at[i][j] = kept ? static_cast<T>(1 / p.keep_prob) : 0;
    }
  }
  return factors;
}

template <class Stored, class T>
__device__ void attend(const Operands<Stored>& x, Staging<T>& staging, int64_t head, int64_t query) {
  const AttentionProblem& p = x.p;
  Slabs<T> sums;
  T peaks[kPatch]{-HUGE_VALF, -HUGE_VALF, -HUGE_VALF, -HUGE_VALF};
  T totals[kPatch]{};  // of this thread's keys
  for (Place place{head, query, 0}; place.key < keys_seen(p, query); place.key += kTile) {
    Tile<T> weights = scores_at(x, staging, place);
    const Tile<T> kept = dropout_at(x, place);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      T peak = peaks[i];
#pragma unroll
      for (const T score : weights.at[i]) peak = greater(score, peak);
      peak = Tile<T>::across_columns(peak, [](T a, T b) { return greater(a, b); });
      const T decay = std::exp(peaks[i] - shift_for(peak));
      peaks[i] = peak;
      totals[i] *= decay;
      sums.scale_row(i, decay);
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        const T weight = std::exp(weights.at[i][j] - shift_for(peak));
        totals[i] += weight;
        weights.at[i][j] = weight * kept.at[i][j];
      }
    }
    sums.accumulate(staging, weights.shared(staging, kTile, p.keys - place.key),
                    x.by_key(p.v, head, p.value_width).from(place.key));
  }
  const Bounded<T> statistics = x.template by_query<T>(p.statistics, head, 2).from(query);
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    const T total = Tile<T>::across_columns(totals[i], [](T a, T b) { return a + b; });
    sums.scale_row(i, inverse_of(total));
    if (blockIdx.y == 0) statistics.set(Tile<T>::row(i), threadIdx.x, threadIdx.x == 0 ? shift_for(peaks[i]) : total);
  }
  sums.write(x.by_query(p.out, head, p.value_width).from(query));
}

/// The weights of a tile after dropout, and the gradients of its scores.
template <class T>
struct Slopes {
  template <class Stored>
  __device__ Slopes(const Operands<Stored>& x, Staging<T>& staging, Place place)
      : weights(scores_at(x, staging, place)) {
    const AttentionProblem& p = x.p;
    of_scores.accumulate(staging, x.by_query(p.gradient, place.head, p.value_width).from(place.query),
                         x.by_key(p.v, place.head, p.value_width).from(place.key));
    const Tile<T> kept = dropout_at(x, place);
    const Bounded<T> statistics = x.template by_query<T>(p.statistics, place.head, 2);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const int64_t query = place.query + Tile<T>::row(i);
      const T shift = statistics.get(query, 0);
      const T factor = inverse_of(statistics.get(query, 1));
      const T mean = query < p.queries ? x.workspace[place.head * p.queries + query] : 0;
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        const T weight = std::exp(weights.at[i][j] - shift) * factor;
        of_scores.at[i][j] = weight * (of_scores.at[i][j] * kept.at[i][j] - mean);
        weights.at[i][j] = weight * kept.at[i][j];
      }
    }
  }

  Tile<T> weights;
  Tile<T> of_scores;
};

// Each of these does one block's work, of the `count` that there are.

struct Outputs {
  static int64_t count(const AttentionProblem& p) { return p.batch * p.heads * ceil_div(p.queries, kTile); }

  template <class Stored, class T>
  __device__ static void run(const Operands<Stored>& x, Staging<T>& staging, int64_t index) {
    const int64_t tiles = ceil_div(x.p.queries, kTile);
    attend(x, staging, index / tiles, index % tiles * kTile);
  }
};

struct QueryGradients : Outputs {
  template <class Stored, class T>
  __device__ static void run(const Operands<Stored>& x, Staging<T>& staging, int64_t index) {
    const AttentionProblem& p = x.p;
    const int64_t tiles = ceil_div(p.queries, kTile);
    Place place{index / tiles, index % tiles * kTile, 0};
    Slabs<T> dq;
    for (; place.key < keys_seen(p, place.query); place.key += kTile) {
      const Slopes<T> slopes(x, staging, place);
      dq.accumulate(staging, slopes.of_scores.shared(staging, kTile, p.keys - place.key),
                    x.by_key(p.k, place.head, p.width).from(place.key));
    }
    dq.write(x.by_query(p.dq, place.head, p.width).from(place.query), static_cast<T>(p.scale));
  }
};

struct KeyGradients {
  static int64_t count(const AttentionProblem& p) { return p.batch * p.key_heads() * ceil_div(p.keys, kTile); }

  template <class Stored, class T>
  __device__ static void run(const Operands<Stored>& x, Staging<T>& staging, int64_t index) {
    const AttentionProblem& p = x.p;
    const int64_t tiles = ceil_div(p.keys, kTile);
    const int64_t first_head = index / tiles * p.group;
    const int64_t key = index % tiles * kTile;
    Slabs<T> dk;
    Slabs<T> dv;
    for (int64_t head = first_head; head < first_head + p.group; ++head) {
      for (int64_t query = 0; query < p.queries; query += kTile) {
        if (keys_seen(p, query) <= key) continue;
        const Slopes<T> slopes(x, staging, {head, query, key});
        dv.accumulate(staging, slopes.weights.shared(staging, p.queries - query, kTile).swapped(),
                      x.by_query(p.gradient, head, p.value_width).from(query));
        dk.accumulate(staging, slopes.of_scores.shared(staging, p.queries - query, kTile).swapped(),
                      x.by_query(p.q, head, p.width).from(query));
      }
    }
    dk.write(x.by_key(p.dk, first_head, p.width).from(key), static_cast<T>(p.scale));
    dv.write(x.by_key(p.dv, first_head, p.value_width).from(key));
  }
};

/// A block has a tile of the mask, and goes through all the scores that it was added to.
struct MaskGradients {
  /// Along one axis: all of it if the mask repeats there, and otherwise the one step that `index` starts with.
  __device__ static Range take(int64_t& index, int64_t steps, int64_t stride) {
    if (stride == 0) return {0, steps};
    const int64_t step = index % steps;
    index /= steps;
    return {step, step + 1};
  }

  static int64_t count(const AttentionProblem& p) {
    return (p.dmask.batch != 0 ? p.batch : 1) * (p.dmask.head != 0 ? p.heads : 1) *
           (p.dmask.row != 0 ? ceil_div(p.queries, kTile) : 1) * ceil_div(p.keys, kTile);
  }

  template <class Stored, class T>
  __device__ static void run(const Operands<Stored>& x, Staging<T>& staging, int64_t index) {
    const AttentionProblem& p = x.p;
    const int64_t key = take(index, ceil_div(p.keys, kTile), 1).begin * kTile;
    const Range tiles = take(index, ceil_div(p.queries, kTile), p.dmask.row);
    const Range heads = take(index, p.heads, p.dmask.head);
    const Range samples = take(index, p.batch, p.dmask.batch);
    Tile<T> sums;
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      for (int64_t head = heads.begin; head < heads.end; ++head) {
        for (int64_t query = tiles.begin * kTile; query < tiles.end * kTile; query += kTile) {
          if (keys_seen(p, query) <= key) continue;
          const Slopes<T> slopes(x, staging, {sample * p.heads + head, query, key});
          Tile<T>::each([&](int i, int j) { sums.at[i][j] += slopes.of_scores.at[i][j]; });
        }
      }
    }
    const Bounded<Stored> to =
        x.by_query(p.dmask, samples.begin * p.heads + heads.begin, p.keys).from(tiles.begin * kTile, key);
    if (p.dmask.row != 0) return sums.write(to);
    __syncthreads();  // all have read the last tile
    const Bounded<T> tile = sums.shared(staging, kTile, kTile);
    __syncthreads();
    const unsigned column = threadIdx.y * kSide + threadIdx.x;
    T sum = 0;
    for (int row = 0; row < kTile; ++row) sum += tile.get(row, column);
    if (column < kTile) to.set(0, column, sum);
  }
};

template <class Work, class Stored>
__global__ void __launch_bounds__(kBlock) tile_kernel(const __grid_constant__ Operands<Stored> x, int64_t count) {
  __shared__ Staging<typename Bounded<Stored>::T> staging;
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) Work::run(x, staging, index);
}

template <class Work, class Stored>
void launch_tiles(Stream& stream, const Operands<Stored>& x, int64_t width) {
  const int64_t count = Work::count(x.p);
  launch_kernel(stream, {blocks_for(count, 1), static_cast<unsigned>(ceil_div(width, kSlabs * kTile))}, {kSide, kSide},
                tile_kernel<Work, Stored>, x, count);
}

template <class Stored>
void launch_attention(const Launch& launch, const AttentionProblem& p) {
  using T = typename Bounded<Stored>::T;
  const Operands<Stored> x(launch, p);
  if (p.pass == AttentionProblem::Pass::Forward) return launch_tiles<Outputs>(*launch.stream, x, p.value_width);
  // The workspace gets, for each query, the gradients of its weights averaged by those.
  for_each(*launch.stream, p.batch * p.heads * p.queries, [=] __device__(int64_t row) {
    const Bounded<Stored> out = x.by_query(x.p.out, row / x.p.queries, x.p.value_width).from(row % x.p.queries);
    const Bounded<Stored> gradient =
        x.by_query(x.p.gradient, row / x.p.queries, x.p.value_width).from(row % x.p.queries);
    T mean = 0;
    for (int64_t i = 0; i < out.columns; ++i) mean += out.get(0, i) * gradient.get(0, i);
    x.workspace[row] = mean;
  });
  if (p.pass == AttentionProblem::Pass::MaskGradient) return launch_tiles<MaskGradients>(*launch.stream, x, 1);
  launch_tiles<QueryGradients>(*launch.stream, x, p.width);
  launch_tiles<KeyGradients>(*launch.stream, x, std::max(p.width, p.value_width));
}

}  // namespace

Prepared prepare_attention(const KernelSpec& spec) {
  const AttentionProblem p(spec);
  auto* run = p.dtype == DType::Float64 ? launch_attention<double> : launch_attention<float>;
  if (is_half(p.dtype)) run = p.dtype == DType::Float16 ? launch_attention<Float16> : launch_attention<BFloat16>;
  const int64_t means = p.pass == AttentionProblem::Pass::Forward ? 0 : p.batch * p.heads * p.queries;
  return make_kernel([=](const Launch& launch) { run(launch, p); }, static_cast<size_t>(means) * sizeof(double));
}

}  // namespace hetu::gpu_kernels
