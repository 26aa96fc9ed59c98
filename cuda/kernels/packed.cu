// The kernels over packed weights. Neighbouring threads take neighbouring rows of a tile, whose words lie side by side.
#include "kernels/floats.cuh"
#include "kernels/launch.cuh"
#include "primitives/inference/packed.h"

namespace hetu::gpu_kernels {
namespace {

constexpr int kSlices = kBlock / kTileRows;

struct PackedWeights {
  explicit PackedWeights(const KernelSpec& spec)
      : rows(spec.attributes.integer("rows")),
        columns(spec.attributes.integer("columns")),
        groups(spec.inputs[0].shape()[1]),
        bits(static_cast<int>(spec.inputs[0].shape()[2])) {}

  PackedWeights at(const Launch& launch) const {
    PackedWeights own = *this;
    own.words = launch.get<uint32_t>(0);
    own.scales = launch.get<Float16>(1);
    return own;
  }

  __device__ int64_t block_of(int64_t row, int64_t group) const { return row / kTileRows * groups + group; }

  __device__ float scale(int64_t row, int64_t group) const {
    return bits <= 8 ? convert<float>(scales[block_of(row, group) * kTileRows + row % kTileRows]) : 1;
  }

  int64_t rows, columns, groups;
  int bits;
  const uint32_t* words = nullptr;
  const Float16* scales = nullptr;
};

/// Without its scale.
__device__ float unpacked(const PackedWeights& w, int bits, int64_t row, int64_t group, int column) {
  const PackedPlace place(bits, column);
  const uint32_t word = w.words[(w.block_of(row, group) * bits + place.word) * kTileRows + row % kTileRows];
  if (bits >= 16) return std::bit_cast<float>(word >> place.shift << (32 - bits));
  return static_cast<float>(static_cast<int>(word >> place.shift & ((1U << bits) - 1)) - packed_zero(bits));
}

void widen(Stream& stream, PackedWeights w, const int64_t* ids, int64_t count, float* out) {
  for_each(stream, count, [=] __device__(int64_t i) {
    const int64_t row = ids != nullptr ? ids[i / w.columns] : i / w.columns;
    const int64_t group = i % w.columns / kGroupColumns;
    const auto column = static_cast<int>(i % w.columns % kGroupColumns);
    out[i] = row < 0 ? 0 : unpacked(w, w.bits, row, group, column) * w.scale(row, group);
  });
}

/// Into rows of whole groups.
void lay_out_inputs(Stream& stream, PackedWeights w, bool rounds, int64_t rows, const float* x, float* out) {
  for_each(stream, rows * w.groups, [=] __device__(int64_t i) {
    const int64_t first = i % w.groups * kGroupColumns;
    const auto input = [&](int k) { return first + k < w.columns ? x[i / w.groups * w.columns + first + k] : 0; };
    float range = kLeastMagnitude;
    for (int k = 0; k < kGroupColumns; ++k)
      range = range != range || fabsf(input(k)) <= range ? range : fabsf(input(k));
    for (int k = 0; k < kGroupColumns; ++k) {
      float value = input(k);
      if (rounds && w.bits <= 8) value = rintf(value * (kLargestInput / range)) * (range / kLargestInput);
      if (rounds && w.bits == 16) value = convert<float>(convert<BFloat16>(value));
      out[i * kGroupColumns + k] = value;
    }
  });
}

/// A block has a tile, and each slice of its threads some of the groups.
template <int Bits>
__global__ void __launch_bounds__(kBlock) few_rows_kernel(PackedWeights w, int64_t rows, const float* x, float* y) {
  __shared__ float by_slice[kSlices][kMostPackedRowsOnGpu][kTileRows];
  const int lane = static_cast<int>(threadIdx.x) % kTileRows;
  const int slice = static_cast<int>(threadIdx.x) / kTileRows;
  const int64_t column = int64_t{blockIdx.x} * kTileRows + lane;
  float sums[kMostPackedRowsOnGpu]{};
  for (int64_t group = slice; group < w.groups; group += kSlices) {
    float weights[kGroupColumns];
#pragma unroll
    for (int k = 0; k < kGroupColumns; ++k) weights[k] = unpacked(w, Bits, column, group, k);
    const float scale = w.scale(column, group);
#pragma unroll
    for (int row = 0; row < kMostPackedRowsOnGpu; ++row) {
      if (row >= rows) continue;
      float sum = 0;
#pragma unroll
      for (int k = 0; k < kGroupColumns; k += 4) {
        const Pack<float, 4> inputs = load_pack<4>(x + (row * w.groups + group) * kGroupColumns + k);
        for (int i = 0; i < 4; ++i) sum += weights[k + i] * inputs.lanes[i];
      }
      sums[row] += sum * scale;
    }
  }
#pragma unroll
  for (int row = 0; row < kMostPackedRowsOnGpu; ++row) by_slice[slice][row][lane] = sums[row];
  __syncthreads();
  if (slice >= rows || column >= w.rows) return;
  float total = 0;
  for (const auto& part : by_slice) total += part[slice][lane];
  y[slice * w.rows + column] = total;
}

}  // namespace

Prepared prepare_dequantize(const KernelSpec& spec) {
  return make_kernel([weights = PackedWeights(spec), has_ids = spec.inputs.size() > 2,
                      count = spec.outputs[0].elements()](const Launch& launch) {
    widen(*launch.stream, weights.at(launch), has_ids ? launch.get<int64_t>(2) : nullptr, count,
          static_cast<float*>(launch.arguments.back()));
  });
}

Prepared prepare_packed_matmul(const KernelSpec& spec) {
  const PackedWeights weights(spec);
  const int64_t rows = spec.inputs[2].shape()[0];
  const bool rounds = static_cast<PackedInputs>(spec.attributes.integer("inputs")) == PackedInputs::Rounded;
  const auto kernel = weights.bits == 4    ? few_rows_kernel<4>
                      : weights.bits == 8  ? few_rows_kernel<8>
                      : weights.bits == 16 ? few_rows_kernel<16>
                                           : few_rows_kernel<32>;
  WorkspaceLayout layout;
  const auto inputs = layout.add<float>(rows * weights.groups * kGroupColumns);
  return make_kernel([=](const Launch& launch) {
    lay_out_inputs(*launch.stream, weights, rounds, rows, launch.get<float>(2), inputs.in(launch));
    const auto tiles = static_cast<unsigned>(ceil_div(weights.rows, kTileRows));
    for (int64_t first = 0; first < rows; first += kMostPackedRowsOnGpu) {
      const float* x = inputs.in(launch) + first * weights.groups * kGroupColumns;
      launch_kernel(*launch.stream, {tiles}, {kBlock}, kernel, weights.at(launch),
                    std::min<int64_t>(rows - first, kMostPackedRowsOnGpu), x,
                    launch.get<float>(3) + first * weights.rows);
    }
  }, layout.bytes);
}

}  // namespace hetu::gpu_kernels
