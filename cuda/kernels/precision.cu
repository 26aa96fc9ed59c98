#include "kernels/fault.cuh"
#include "kernels/floats.cuh"
#include "kernels/reduce.cuh"
#include "primitives/precision/autoflex.h"

namespace hetu::gpu_kernels {
namespace {

template <class T>
void find_nan(const Launch& launch, int64_t count) {
  const T* x = launch.get<T>(0);
  const FaultWord fault(launch);
  for_each(*launch.stream, count, [=] __device__(int64_t i) {
    if (x[i] != x[i] && fault.claim()) fault.describe(Fault::kNotANumber);
  });
}

// A block sums one piece of a tensor. There are about as many pieces as fill a GPU a few times, whatever the tensors.
constexpr int64_t kWantedPieces = 4096;
constexpr int64_t kLeastPiece = 8192;

/// As many tensors as the parameters of one launch hold.
struct Tensors {
  static constexpr int kMost = 128;

  const void* data[kMost];
  int64_t counts[kMost];
  int32_t first_pieces[kMost];
  DType dtypes[kMost];
  bool aligned[kMost];
  int size;
  int32_t pieces;
};

void sum_pieces(Stream& stream, const Tensors& tensors, int64_t length, double* sums) {
  for_each_row(stream, tensors.pieces, length, [=] __device__(int64_t piece) {
    int k = 0;
    for (int step = Tensors::kMost / 2; step > 0; step /= 2) {
      if (k + step < tensors.size && tensors.first_pieces[k + step] <= piece) k += step;
    }
    const DType dtype = tensors.dtypes[k];
    const void* data = tensors.data[k];
    const int64_t first = (piece - tensors.first_pieces[k]) * length;
    const int64_t count = tensors.counts[k] - first < length ? tensors.counts[k] - first : length;
    const int64_t packed = tensors.aligned[k] ? count / kFloatLanes * kFloatLanes : 0;
    double sum = 0;
    along_row(packed / kFloatLanes, [&](int64_t i) {
      const Pack<float, kFloatLanes> pack = load_floats<kFloatLanes>(dtype, data, first + i * kFloatLanes);
      for (const double value : pack.lanes) sum += value * value;
    });
    along_row(count - packed, [&](int64_t i) {
      const double value = load_floats<1>(dtype, data, first + packed + i).lanes[0];
      sum += value * value;
    });
    sum = across_row(sum, Add{});
    if (threadIdx.x == 0) sums[piece] = sum;
  });
}

void add_up(Stream& stream, const double* sums, int64_t count, double* total) {
  for_each_row(stream, 1, count, [=] __device__(int64_t) {
    const double sum = sum_of_row(count, [&](int64_t i) { return sums[i]; });
    if (threadIdx.x == 0) *total = sum;
  });
}

void predict_scale(const Launch& launch) {
  const auto* state = launch.get<Autoflex>(0);
  const auto* peak = launch.get<float>(1);
  auto* next = launch.get<Autoflex>(2);
  auto* scale = launch.get<float>(3);
  for_each(*launch.stream, 1, [=] __device__(int64_t) {
    *next = *state;
    *scale = static_cast<float>(next->write(*peak));
  });
}

}  // namespace

// `join_squares` may have given it several inputs.
Prepared prepare_sum_squares(const KernelSpec& spec) {
  int64_t elements = 0;
  for (const View& input : spec.inputs) elements += input.elements();
  const int64_t length = std::max<int64_t>(ceil_div(elements, kWantedPieces * kLeastPiece), 1) * kLeastPiece;
  std::vector<Tensors> batches;
  int64_t pieces = 0;
  for (const View& input : spec.inputs) {
    if (batches.empty() || batches.back().size == Tensors::kMost) batches.emplace_back();
    Tensors& batch = batches.back();
    const auto own = static_cast<int32_t>(std::max<int64_t>(ceil_div(input.elements(), length), 1));
    batch.counts[batch.size] = input.elements();
    batch.dtypes[batch.size] = input.dtype();
    batch.first_pieces[batch.size++] = batch.pieces;
    batch.pieces += own;
    pieces += own;
  }
  WorkspaceLayout layout;
  const auto partial = layout.add<double>(pieces);
  const auto body = [=](const Launch& launch) {
    auto* total = static_cast<double*>(launch.arguments.back());
    double* sums = pieces > 1 ? partial.in(launch) : total;
    size_t argument = 0;
    for (Tensors batch : batches) {
      for (int i = 0; i < batch.size; ++i) {
        batch.data[i] = launch.arguments[argument++];
        batch.aligned[i] = starts_pack(batch.data[i]);
      }
      sum_pieces(*launch.stream, batch, length, sums);
      sums += batch.pieces;
    }
    if (pieces > 1) add_up(*launch.stream, partial.in(launch), pieces, total);
  };
  return make_kernel(body, layout.bytes);
}

Prepared prepare_check_nan(const KernelSpec& spec) {
  const auto find = spec.inputs[0].dtype() == DType::Float64 ? find_nan<double> : find_nan<float>;
  return make_kernel([=, count = spec.inputs[0].elements()](const Launch& launch) { find(launch, count); });
}

Prepared prepare_autoflex(const KernelSpec& /*spec*/) { return make_kernel(&predict_scale); }

}  // namespace hetu::gpu_kernels
