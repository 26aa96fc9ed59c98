#include "attention/cudnn_operands.h"
#include "attention/operands.cuh"
#include "kernels/packs.cuh"

namespace hetu::gpu_kernels {
namespace {

using MaskRow = CudnnOperands::Row;

constexpr float kLowestBias = -60000;  // of a key that a query may have to attend to, if it sees no better one
constexpr float kHiddenBias = 2 * kLowestBias;
constexpr float kDeepestPeak = -1024;  // of a row that is left as it is
constexpr float kBlindLogSum = 1e30F;  // It leaves no weight, and so no gradient.

template <class Stored>
struct Translation {
  Translation(const Launch& launch, const AttentionProblem& p, const CudnnOperands& operands)
      : x(launch, p),
        form(operands),
        bias(form.bias.in(launch)),
        rows(form.rows.in(launch)),
        log_sums(form.log_sums.in(launch)),
        lengths{form.lengths.in(launch), form.lengths.in(launch, 1)},
        seed{form.seed.in(launch), form.seed.in(launch, 1)} {}

  __device__ MaskRow row_of(int64_t head, int64_t query) const {
    if (form.bias_samples == 0) return {0, 0, static_cast<int32_t>(x.p.keys)};
    const int64_t matrix = head / x.p.heads % form.bias_samples * form.bias_heads + head % form.bias_heads;
    return rows[matrix * form.bias_queries + query % form.bias_queries];
  }

  Operands<Stored> x;
  CudnnOperands form;
  float* bias;
  MaskRow* rows;
  float* log_sums;
  int32_t* lengths[2];
  uint64_t* seed[2];
};

/// Each warp takes a row.
template <class Stored>
__global__ void __launch_bounds__(kBlock) bias_kernel(const __grid_constant__ Translation<Stored> t) {
  const AttentionProblem& p = t.x.p;
  const CudnnOperands& form = t.form;
  const auto keys = static_cast<int32_t>(p.keys);
  const auto lane = static_cast<int32_t>(threadIdx.x);
  for (int64_t copy = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; copy < form.bias_rows() * form.bias_copies;
       copy += int64_t{gridDim.x} * blockDim.y) {
    const int64_t row = copy / form.bias_copies;
    const int64_t query = row % form.bias_queries;
    const int64_t matrix = row / form.bias_queries;
    const int64_t head = matrix / form.bias_heads * p.heads + matrix % form.bias_heads;
    const Bounded<float> mask = t.x.mask_of(head);
    const int64_t reach = form.bias_queries > 1 ? query + p.reach : p.keys;
    const auto added = [&](int32_t key) { return key < reach ? mask.get(query, key) : -HUGE_VALF; };
    float peak = -HUGE_VALF;
    int32_t first = keys;
    for (int32_t key = lane; key < keys; key += kWarp) {
      const float value = added(key);
      peak = greater(value, peak);
      if (value != -HUGE_VALF && key < first) first = key;
    }
    peak = across_warp(peak, [](float a, float b) { return greater(a, b); });
    first = across_warp(first, [](int32_t a, int32_t b) { return a < b ? a : b; });
    const float shift = peak < kDeepestPeak ? shift_for(peak) : 0;
    int32_t end = 1;
    for (int32_t key = lane; key < form.bias_stride; key += kWarp) {
      const float value = key < keys ? added(key) - shift : -HUGE_VALF;
      const bool is_cut = value < kLowestBias;
      const float floor = value == -HUGE_VALF ? kHiddenBias : kLowestBias;
      if (!is_cut) end = key + 1;
      t.bias[copy * form.bias_stride + key] = is_cut ? (first < keys ? floor : 0.0F) : value;
    }
    end = across_warp(end, [](int32_t a, int32_t b) { return greater(a, b); });
    if (lane == 0 && copy % form.bias_copies == 0) t.rows[row] = {shift, first, end};
  }
}

template <class Stored>
__device__ void clear_row(Bounded<Stored> matrix, int64_t row) {
  for (int64_t i = 0; i < matrix.columns; i += 8) store_pack(matrix.data + row * matrix.row + i, Pack<Stored, 8>{});
}

template <class Stored>
void translate_inputs(Stream& stream, const Translation<Stored>& t) {
  const AttentionProblem& p = t.x.p;
  constexpr unsigned kWarps = kBlock / kWarp;
  if (t.form.bias_samples > 0)
    launch_kernel(stream, {blocks_for(t.form.bias_rows() * t.form.bias_copies, kWarps)}, {kWarp, kWarps},
                  bias_kernel<Stored>, t);
  const bool forward = p.pass == AttentionProblem::Pass::Forward;
  if (forward && !t.form.has_lengths && !p.seed) return;
  for_each(stream, forward ? p.batch : p.batch * p.heads * p.queries, [=] __device__(int64_t i) {
    const Operands<Stored>& x = t.x;
    if (i == 0 && x.p.seed) {
      const PhiloxWords words = draws_of(x).block(static_cast<uint64_t>(x.p.draws.first));
      *t.seed[0] = uint64_t{words[1]} << 32 | words[0];
      *t.seed[1] = 0;
    }
    if (i < x.p.batch && t.form.has_lengths) {
      t.lengths[0][i] = static_cast<int32_t>(x.p.queries);
      t.lengths[1][i] = t.form.skips_padding ? t.row_of(i * x.p.heads, 0).end : static_cast<int32_t>(x.p.keys);
    }
    if (forward) return;
    const int64_t head = i / x.p.queries;
    const int64_t query = i % x.p.queries;
    const Bounded<float> statistics = x.template by_query<float>(x.p.statistics, head, 2);
    const float total = statistics.get(query, 1);
    t.log_sums[i] =
        total == 0 ? kBlindLogSum : statistics.get(query, 0) - t.row_of(head, query).shift + std::log(total);
  });
}

template <class Stored>
void translate_output(Stream& stream, const Translation<Stored>& t) {
  for_each(stream, t.x.p.batch * t.x.p.heads * t.x.p.queries, [=] __device__(int64_t i) {
    const AttentionProblem& p = t.x.p;
    const int64_t head = i / p.queries;
    const int64_t query = i % p.queries;
    const MaskRow row = t.row_of(head, query);
    const bool blind = row.first >= p.keys || row.first >= query + p.reach;
    // The total keeps what a huge shift has no digits for.
    const float shift = row.shift + t.log_sums[i];
    const Bounded<float> statistics = t.x.template by_query<float>(p.statistics, head, 2);
    statistics.set(query, 0, blind ? 0 : shift);
    statistics.set(query, 1, blind ? 0 : std::exp(t.log_sums[i] - (shift - row.shift)));
    if (blind) clear_row(t.x.by_query(p.out, head, p.value_width), query);
  });
}

// cuDNN says nothing of the gradients past a sample's length.
template <class Stored>
void clear_padding(Stream& stream, const Translation<Stored>& t) {
  for_each(stream, t.x.p.batch * t.x.p.key_heads() * t.x.p.keys, [=] __device__(int64_t i) {
    const AttentionProblem& p = t.x.p;
    const int64_t head = i / p.keys * p.group;
    if (i % p.keys < t.row_of(head, 0).end) return;
    clear_row(t.x.by_key(p.dk, head, p.width), i % p.keys);
    clear_row(t.x.by_key(p.dv, head, p.value_width), i % p.keys);
  });
}

template <class Stored>
void translate_results(Stream& stream, const Translation<Stored>& t) {
  if (t.x.p.pass == AttentionProblem::Pass::Forward) translate_output(stream, t);
  else if (t.form.skips_padding) clear_padding(stream, t);
}

}  // namespace

CudnnOperands::CudnnOperands(const AttentionProblem& problem, WorkspaceLayout& layout) {
  const AttentionProblem& p = problem;
  // cuDNN aligns the last query with the last key only if there is nothing else to do.
  bias_is_causal = p.reach < p.keys && p.queries != p.keys && (p.mask || p.seed || p.reach <= 0);
  if (p.mask || bias_is_causal) {
    bias_samples = p.mask.batch != 0 ? p.batch : 1;
    bias_heads = p.mask.head != 0 ? p.heads : 1;
    bias_queries = p.mask.row != 0 || bias_is_causal ? p.queries : 1;
    bias_stride = ceil_div(p.keys, 8) * 8;
    skips_padding = bias_heads == 1 && bias_queries == 1;
    // Given a bias of one row, the gradient adds its first element to every key.
    if (p.pass != AttentionProblem::Pass::Forward && bias_queries == 1) bias_copies = p.queries;
  }
  // Without lengths, the gradient on Hopper is then NaN where all of a query's scores are below about -89. Both passes
  // of a dropout get the same options, so that they draw alike.
  has_lengths = skips_padding || (p.keys % 128 == 64 && (p.pass != AttentionProblem::Pass::Forward || p.seed));
  bias = layout.add<float>(bias_rows() * bias_copies * bias_stride);
  rows = layout.add<Row>(bias_rows());
  log_sums = layout.add<float>(p.batch * p.heads * p.queries);
  lengths = layout.add<int32_t>(p.batch, 2);
  seed = layout.add<uint64_t>(1, 2);
}

void CudnnOperands::before(const Launch& launch, const AttentionProblem& p) const {
  if (p.dtype == DType::Float16) translate_inputs<Float16>(*launch.stream, {launch, p, *this});
  else translate_inputs<BFloat16>(*launch.stream, {launch, p, *this});
}

void CudnnOperands::after(const Launch& launch, const AttentionProblem& p) const {
  if (p.dtype == DType::Float16) translate_results<Float16>(*launch.stream, {launch, p, *this});
  else translate_results<BFloat16>(*launch.stream, {launch, p, *this});
}

}  // namespace hetu::gpu_kernels
