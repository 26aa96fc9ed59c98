#include "tables/row_sums.h"

#include <bit>
#include <utility>

#include "backend/traffic.h"
#include "tables/operands.cuh"

namespace hetu::gpu_kernels {
namespace {

constexpr int64_t kChunk = 64;

struct Terms {
  constexpr int64_t threads() const { return count * width; }

  template <class T>
  __device__ T at(int64_t position, int64_t column) const {
    const int64_t source = sources ? sources.integer(position) : position;
    if (source < 0) return 0;
    const int64_t first = source / inner * strides[0] + source % inner * strides[1];
    const T term = rows.load<T, 1>(first + column * strides[2]).lanes[0];
    return weights ? term * weights.number<T>(position) : term;
  }

  StridedVector ids;
  StridedVector sources;
  StridedVector weights;
  AnyFloats rows;
  int64_t strides[3];
  int64_t inner;
  int64_t count;
  int64_t width;
  int64_t begin;
  int64_t no_row;
};

struct SortedKeys {
  /// Whether `place` is the first with its key.
  __device__ bool is_head(int64_t place) const { return place == 0 || keys[place - 1] != keys[place]; }

  const int64_t* keys;
  int64_t count;
};

void make_keys(Stream& stream, Items<Terms> items, size_t count, int64_t* keys, int64_t* positions) {
  for (size_t k = 0; k < count; ++k) items.of[k].width = 1;
  for_each_of(stream, items, count, [=] __device__(const Terms& terms, int64_t i) {
    keys[terms.begin + i] = terms.no_row + 1 + terms.ids.integer(i);
    positions[terms.begin + i] = i;
  });
}

template <class T>
void sum_runs(Stream& stream, const Items<Terms>& items, size_t count, SortedKeys sorted, const int64_t* positions,
              void* memory) {
  T* sums = static_cast<T*>(memory);
  for_each_of(stream, items, count, [=] __device__(const Terms& terms, int64_t i) {
    int64_t place = terms.begin + i / terms.width;
    if (place % kChunk != 0 && !sorted.is_head(place)) return;
    T sum = 0;
    do {
      if (sorted.keys[place] != terms.no_row) sum += terms.at<T>(positions[place], i % terms.width);
    } while (++place < sorted.count && place % kChunk != 0 && !sorted.is_head(place));
    sums[terms.begin * terms.width + i] = sum;
  });
  // A run that passes a chunk's end is the last of that chunk.
  const int64_t width = items.of[0].width;
  for_each(stream, (sorted.count - 1) / kChunk * width, [=] __device__(int64_t i) {
    const int64_t border = (i / width + 1) * kChunk;
    if (sorted.is_head(border)) return;
    int64_t head = border - 1;
    while (head % kChunk != 0 && !sorted.is_head(head)) --head;
    if (!sorted.is_head(head)) return;
    double sum = sums[head * width + i % width];
    for (int64_t next = border; next < sorted.count && sorted.keys[next] == sorted.keys[head]; next += kChunk)
      sum += sums[next * width + i % width];
    sums[head * width + i % width] = static_cast<T>(sum);
  });
}

template <class T>
void scatter(const Launch& launch, const RowSums& sums, int64_t width) {
  const SortedKeys sorted{sums.keys(launch), sums.count()};
  const T* totals = static_cast<const T*>(sums.sums(launch));
  T* table = launch.get<T>(2);
  for_each(*launch.stream, sorted.count * width, [=] __device__(int64_t i) {
    const int64_t id = sorted.keys[i / width] - 1;
    if (id >= 0 && sorted.is_head(i / width)) table[id * width + i % width] = totals[i];
  });
}

template <class T>
void merge(const Launch& launch, const RowSums& sums, int64_t width) {
  const SortedKeys sorted{sums.keys(launch), sums.count()};
  const T* totals = static_cast<const T*>(sums.sums(launch));
  auto* distinct = launch.get<int64_t>(2);
  T* merged = launch.get<T>(3);
  for_each(*launch.stream, sorted.count,
           [=] __device__(int64_t place) { distinct[place] = sorted.is_head(place) ? sorted.keys[place] - 1 : -1; });
  for_each(*launch.stream, sorted.count * width,
           [=] __device__(int64_t i) { merged[i] = sorted.is_head(i / width) ? totals[i] : 0; });
}

/// For a primitive whose last output has the rows. `hand_out` reads the sums.
Prepared summing_kernel(const KernelSpec& spec, int64_t table_rows, bool clears,
                        void (*hand_out)(const Launch&, const RowSums&, int64_t)) {
  const TensorType& result = spec.outputs.back().type;
  const int64_t width = result.shape.slice(1).elements();
  const RowSums sums(spec, {{.ids = 0, .rows = 1, .table_rows = table_rows}}, width, result.dtype);
  const auto body = [=](const Launch& launch) {
    if (clears) clear(*launch.stream, launch.arguments.back(), result.bytes());
    sums.run(launch);
    hand_out(launch, sums, width);
  };
  const size_t rows = spec.inputs[1].type.bytes();
  const size_t bytes = sums.bytes_moved() + 2 * rows + (clears ? result.bytes() : 0);
  return named("CUB and Hetu", moving(bytes, make_kernel(body, sums.workspace_bytes())));
}

}  // namespace

RowSums::RowSums(const KernelSpec& spec, std::vector<List> lists, int64_t width, DType dtype)
    : inputs_(spec.inputs.begin(), spec.inputs.end()), lists_(std::move(lists)), width_(width), dtype_(dtype) {
  int64_t keys = 0;
  for (List& list : lists_) {
    list.begin = std::exchange(sort_.count, sort_.count + inputs_[list.ids].elements());
    list.no_row = std::exchange(keys, keys + list.table_rows + 1);
  }
  sort_.bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(keys)));
  sort_bytes_ = sort_.workspace_bytes();
  sort_memory_ = layout_.add<char>(static_cast<int64_t>(sort_bytes_));
  numbers_ = layout_.add<int64_t>(sort_.count, 4);
  sums_ = layout_.add<char>(sort_.count * width * static_cast<int64_t>(size_of(dtype)));
}

void RowSums::run(const Launch& launch) const {
  if (sort_.count == 0) return;
  const auto vector = [&](std::optional<size_t> input) {
    StridedVector given = input ? StridedVector(inputs_[*input]) : StridedVector();
    if (input) given.floats.data = launch.arguments[*input];
    return given;
  };
  Items<Terms> items{};
  for (size_t k = 0; k < lists_.size(); ++k) {
    const List& list = lists_[k];
    const View& rows = inputs_[list.rows];
    const bool is_dense = has_layout(rows, Layout::RowMajor);
    items.of[k] = {.ids = vector(list.ids),
                   .sources = vector(list.sources),
                   .weights = vector(list.weights),
                   .rows = {rows.dtype(), launch.arguments[list.rows]},
                   .strides = {width_, 0, 1},
                   .inner = is_dense ? 1 : rows.shape()[1],
                   .count = inputs_[list.ids].elements(),
                   .width = width_,
                   .begin = list.begin,
                   .no_row = list.no_row};
    if (!is_dense) std::ranges::copy(rows.strides, items.of[k].strides);
  }
  Stream& stream = *launch.stream;
  make_keys(stream, items, lists_.size(), numbers_.in(launch, 2), numbers_.in(launch, 3));
  sort_.run(stream, sort_memory_.in(launch), sort_bytes_, numbers_.in(launch, 2), numbers_.in(launch, 3), keys(launch),
            numbers_.in(launch, 1));
  const auto sum = dtype_ == DType::Float64 ? sum_runs<double> : sum_runs<float>;
  sum(stream, items, lists_.size(), {keys(launch), sort_.count}, numbers_.in(launch, 1), sums(launch));
}

size_t RowSums::bytes_moved() const {
  // The sort reads and writes both lists for each 8 bits.
  const int64_t words = sort_.count * (4 + 4 * ceil_div(sort_.bits, 8));
  size_t bytes =
      static_cast<size_t>(words) * sizeof(int64_t) + static_cast<size_t>(sort_.count * width_) * size_of(dtype_);
  for (const List& list : lists_) {
    for (const std::optional<size_t> input : {{list.ids}, {list.rows}, list.sources, list.weights})
      bytes += input ? distinct_bytes(inputs_[*input]) : 0;
  }
  return bytes;
}

Prepared prepare_scatter_rows(const KernelSpec& spec) {
  const View& table = spec.outputs[0];
  return summing_kernel(spec, table.shape()[0], true,
                        table.dtype() == DType::Float64 ? scatter<double> : scatter<float>);
}

Prepared prepare_merge_rows(const KernelSpec& spec) {
  const bool is_double = spec.outputs[1].dtype() == DType::Float64;
  return summing_kernel(spec, spec.attributes.integer("rows"), false, is_double ? merge<double> : merge<float>);
}

}  // namespace hetu::gpu_kernels
