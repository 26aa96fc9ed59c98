// Sums the rows that share an id, with no atomics and so in one order: the ids are sorted, each chunk of the sorted
// list sums its runs of one id, and the head of each run adds up its chunks. A hot id thus keeps no thread for long.
#include <bit>

#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

constexpr int64_t kChunk = 64;

template <class T>
struct SortedRows {
  /// Whether `place` in the sorted list is the first with its id.
  __device__ bool is_head(int64_t place) const { return place == 0 || ids[place - 1] != ids[place]; }

  __device__ T total(int64_t head, int64_t column) const {
    double sum = chunk_sums[head * width + column];
    for (int64_t next = (head / kChunk + 1) * kChunk; next < count && ids[next] == ids[head]; next += kChunk) {
      sum += chunk_sums[next * width + column];
    }
    return static_cast<T>(sum);
  }

  const int64_t* ids;
  T* chunk_sums;  ///< At the first place of each run within each chunk.
  int64_t count;
  int64_t width;
};

template <class T>
class RowSums {
 public:
  RowSums(int64_t count, int64_t width, int64_t table_rows)
      : width_(width),
        sort_{count, std::max(static_cast<int>(std::bit_width(static_cast<uint64_t>(table_rows))), 1)},
        sort_bytes_(sort_.workspace_bytes()),
        sort_memory_(layout.add<char>(static_cast<int64_t>(sort_bytes_))),
        lists_(layout.add<int64_t>(count, 3)),
        chunk_sums_(layout.add<T>(count * width)) {}

  /// The launch's first two arguments are the ids and their rows.
  SortedRows<T> sort(const Launch& launch) const {
    int64_t* positions = lists_.in(launch, 0);
    int64_t* sources = lists_.in(launch, 1);
    const SortedRows<T> sorted{lists_.in(launch, 2), chunk_sums_.in(launch), sort_.count, width_};
    if (sorted.count == 0) return sorted;
    for_each(*launch.stream, sorted.count, [=] __device__(int64_t i) { positions[i] = i; });
    sort_.run(*launch.stream, sort_memory_.in(launch), sort_bytes_, launch.get<int64_t>(0), positions,
              lists_.in(launch, 2), sources);
    const T* rows = launch.get<T>(1);
    for_each(*launch.stream, sorted.count * sorted.width, [=] __device__(int64_t i) {
      const int64_t first = i / sorted.width;
      if (first % kChunk != 0 && !sorted.is_head(first)) return;
      double sum = 0;
      int64_t place = first;
      do {
        sum += rows[sources[place] * sorted.width + i % sorted.width];
      } while (++place < sorted.count && place % kChunk != 0 && !sorted.is_head(place));
      sorted.chunk_sums[i] = static_cast<T>(sum);
    });
    return sorted;
  }

  WorkspaceLayout layout;

 private:
  int64_t width_;
  IdSort sort_;
  size_t sort_bytes_;
  WorkspaceLayout::Array<char> sort_memory_;
  WorkspaceLayout::Array<int64_t> lists_;
  WorkspaceLayout::Array<T> chunk_sums_;
};

template <class T>
Prepared scatter(const KernelSpec& spec) {
  const Shape& shape = spec.outputs[0].shape();
  const RowSums<T> sums(spec.inputs[0].elements(), shape.slice(1).elements(), shape[0]);
  const size_t bytes = spec.outputs[0].type.bytes();
  const auto body = [=](const Launch& launch) {
    T* table = launch.get<T>(2);
    clear(*launch.stream, table, bytes);
    const SortedRows<T> sorted = sums.sort(launch);
    for_each(*launch.stream, sorted.count * sorted.width, [=] __device__(int64_t i) {
      const int64_t place = i / sorted.width;
      const int64_t column = i % sorted.width;
      const int64_t id = sorted.ids[place];
      if (id >= 0 && sorted.is_head(place)) table[id * sorted.width + column] = sorted.total(place, column);
    });
  };
  return named("CUB and Hetu", make_kernel(body, sums.layout.bytes));
}

template <class T>
Prepared merge(const KernelSpec& spec) {
  const RowSums<T> sums(spec.inputs[0].elements(), spec.inputs[1].shape().slice(1).elements(),
                        spec.attributes.integer("rows"));
  const auto body = [=](const Launch& launch) {
    auto* distinct = launch.get<int64_t>(2);
    T* merged = launch.get<T>(3);
    const SortedRows<T> sorted = sums.sort(launch);
    for_each(*launch.stream, sorted.count,
             [=] __device__(int64_t place) { distinct[place] = sorted.is_head(place) ? sorted.ids[place] : -1; });
    for_each(*launch.stream, sorted.count * sorted.width, [=] __device__(int64_t i) {
      const int64_t place = i / sorted.width;
      merged[i] = sorted.ids[place] >= 0 && sorted.is_head(place) ? sorted.total(place, i % sorted.width) : 0;
    });
  };
  return named("CUB and Hetu", make_kernel(body, sums.layout.bytes));
}

}  // namespace

Prepared prepare_scatter_rows(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return scatter<T>(spec); });
}

Prepared prepare_merge_rows(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return merge<T>(spec); });
}

}  // namespace hetu::gpu_kernels
