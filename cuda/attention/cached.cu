// Attention over a key-value cache. A block has one query, and passes over the keys that it sees, a thread for each.
#include "attention/attention.h"
#include "backend/attention_problem.h"
#include "kernels/floats.cuh"
#include "kernels/reduce.cuh"

namespace hetu::gpu_kernels {
namespace {

using Operand = AttentionProblem::Operand;

struct StoredHeads {
  __device__ float operator()(int64_t sample, int64_t head, int64_t row, int64_t column) const {
    const int64_t index = sample * strides.batch + head * strides.head + row * strides.row + column * strides.column;
    return values.load<float, 1>(index).lanes[0];
  }

  AnyFloats values;
  Operand strides;
};

struct CachedHeads {
  StoredHeads q, k, v, keys, values;
  const int64_t* starts;
  const int64_t* lengths;
  float* out;
  float* statistics;
  int64_t slots, window;
};

struct Larger {
  __device__ double operator()(double a, double b) const { return a > b ? a : b; }
};

__device__ void attend_to_cache(const AttentionProblem& p, const CachedHeads& h, int64_t index) {
  __shared__ float weights[kBlock];
  const int64_t query = index % p.queries;
  const int64_t head = index / p.queries % p.heads;
  const int64_t sample = index / p.queries / p.heads;
  // A run with bad numbers is refused, but only at its end.
  const auto within = [](int64_t number, int64_t most) { return number < 0 ? 0 : number > most ? most : number; };
  const int64_t start = within(h.starts[sample * p.starts.batch], h.slots);
  const int64_t length = within(h.lengths[sample * p.lengths.batch], h.slots - start);
  const int64_t end = length + within(query + p.reach, p.keys);
  const auto element = [&](const StoredHeads& cached, const StoredHeads& fresh, int64_t key, int64_t column) {
    return key < length ? cached(0, head / p.group, start + key, column)
                        : fresh(sample, head / p.group, key - length, column);
  };
  const auto place_in = [&](const Operand& own) { return sample * own.batch + head * own.head + query * own.row; };
  float* const out = h.out + place_in(p.out);
  along_row(p.value_width, [&](int64_t column) { out[column * p.out.column] = 0; });
  float shift = -HUGE_VALF;
  float total = 0;
  for (int64_t first = h.window > 0 && end > h.window ? end - h.window : 0; first < end; first += kBlock) {
    const int64_t key = first + threadIdx.x;
    float score = key < end ? 0 : -HUGE_VALF;
    for (int64_t column = 0; key < end && column < p.width; ++column)
      score += static_cast<float>(p.scale) * h.q(sample, head, query, column) * element(h.keys, h.k, key, column);
    const auto peak = static_cast<float>(across_row(score > shift ? score : shift, Larger{}));
    const float decay = shift == peak ? 1 : expf(shift - peak);
    shift = peak;
    weights[threadIdx.x] = score == -HUGE_VALF ? 0 : expf(score - shift);
    total = total * decay + static_cast<float>(across_row(weights[threadIdx.x], Add{}));
    along_row(p.value_width, [&](int64_t column) {
      float sum = out[column * p.out.column] * decay;
      for (int i = 0; i < kBlock && first + i < end; ++i) sum += weights[i] * element(h.values, h.v, first + i, column);
      out[column * p.out.column] = sum;
    });
  }
  along_row(p.value_width, [&](int64_t column) { out[column * p.out.column] *= total == 0 ? 0 : 1 / total; });
  if (threadIdx.x != 0) return;
  h.statistics[place_in(p.statistics)] = total == 0 ? 0 : shift;
  h.statistics[place_in(p.statistics) + p.statistics.column] = total;
}

__global__ void __launch_bounds__(kBlock) cached_attention_kernel(AttentionProblem p, CachedHeads heads) {
  for (int64_t index = blockIdx.x; index < p.batch * p.heads * p.queries; index += gridDim.x)
    attend_to_cache(p, heads, index);
}

}  // namespace

Prepared prepare_cached_attention(const KernelSpec& spec) {
  const AttentionProblem p(spec);
  std::vector<DType> dtypes(spec.inputs.size());
  std::ranges::transform(spec.inputs, dtypes.begin(), &View::dtype);
  return make_kernel(
      [=, slots = spec.inputs[3].shape()[2], window = spec.attributes.integer("window")](const Launch& launch) {
    const auto stored = [&](const Operand& operand) {
      const auto argument = static_cast<size_t>(operand.argument);
      return StoredHeads{{dtypes[argument], launch.arguments[argument]}, operand};
    };
    const CachedHeads heads{stored(p.q),
                            stored(p.k),
                            stored(p.v),
                            stored(p.cached_keys),
                            stored(p.cached_values),
                            launch.get<int64_t>(5),
                            launch.get<int64_t>(6),
                            launch.get<float>(7),
                            launch.get<float>(8),
                            slots,
                            window};
    launch_kernel(*launch.stream, {blocks_for(p.batch * p.heads * p.queries, 1)}, {kBlock}, cached_attention_kernel, p,
                  heads);
  });
}

}  // namespace hetu::gpu_kernels
