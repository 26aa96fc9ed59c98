// Sorting, and running sums.
#include "kernels/launch.cuh"
#include "primitives/ordering.h"

namespace hetu::gpu_kernels {
namespace {

// Up to here, comparing each element of a line with all the others beats the launches of a radix sort.
constexpr int64_t kShortLine = 256;

template <class T>
struct Lines {
  explicit Lines(const KernelSpec& spec)
      : elements(spec.inputs[0].elements()),
        extent(spec.inputs[0].shape()[1]),
        kept(spec.outputs[0].shape()[1]),
        descending(spec.attributes.flag("descending")) {}

  __device__ uint64_t key(const void* values, int64_t i) const {
    return sort_key(static_cast<const T*>(values)[i], descending);
  }

  /// Element `i`, counted over all lines, comes at `rank` within its own.
  __device__ void place(int64_t* out, int64_t i, int64_t rank) const {
    if (rank < kept) out[i / extent * kept + rank] = i % extent;
  }

  int64_t elements;
  int64_t extent;
  int64_t kept;
  bool descending;
};

template <class T>
Prepared sort_by_counting(Lines<T> lines) {
  return make_kernel([=](const Launch& launch) {
    const void* values = launch.arguments[0];
    auto* out = launch.get<int64_t>(1);
    for_each(*launch.stream, lines.elements, [=] __device__(int64_t i) {
      const uint64_t own = lines.key(values, i);
      const int64_t first = i - i % lines.extent;
      int64_t rank = 0;
      for (int64_t j = first; j < first + lines.extent; ++j) {
        const uint64_t other = lines.key(values, j);
        rank += other < own || (other == own && j < i) ? 1 : 0;
      }
      lines.place(out, i, rank);
    });
  });
}

// Three stable sorts of all elements: by the low half of the key, by its high half, and by line.
template <class T>
Prepared sort_by_digits(Lines<T> lines) {
  const IdSort by_half{lines.elements, 32};
  const IdSort by_line{lines.elements,
                       static_cast<int>(std::bit_width(static_cast<uint64_t>(lines.elements / lines.extent)))};
  const size_t sort_bytes = std::max(by_half.workspace_bytes(), by_line.workspace_bytes());
  WorkspaceLayout layout;
  const auto sort_memory = layout.add<char>(static_cast<int64_t>(sort_bytes));
  const auto lists = layout.add<int64_t>(lines.elements, 4);
  const auto body = [=](const Launch& launch) {
    const void* values = launch.arguments[0];
    auto* out = launch.get<int64_t>(1);
    int64_t* digits = lists.in(launch, 0);
    int64_t* order = lists.in(launch, 1);
    int64_t* sorted = lists.in(launch, 2);
    for (int pass = 0; pass < 3; ++pass) {
      for_each(*launch.stream, lines.elements, [=] __device__(int64_t i) {
        const int64_t element = pass == 0 ? i : sorted[i];
        order[i] = element;
        digits[i] = pass == 2 ? element / lines.extent
                              : static_cast<int64_t>((lines.key(values, element) >> (32 * pass)) & 0xffffffffU);
      });
      (pass == 2 ? by_line : by_half)
          .run(*launch.stream, sort_memory.in(launch), sort_bytes, digits, order, lists.in(launch, 3), sorted);
    }
    for_each(*launch.stream, lines.elements,
             [=] __device__(int64_t i) { lines.place(out, sorted[i], i % lines.extent); });
  };
  return make_kernel(body, layout.bytes);
}

template <class T>
Prepared argsort(const KernelSpec& spec) {
  const Lines<T> lines(spec);
  return lines.extent <= kShortLine ? sort_by_counting(lines) : sort_by_digits(lines);
}

/// Each line is cut into `count` chunks of `length`, and each chunk has a thread.
struct Chunks {
  __device__ int64_t number(int64_t thread) const { return thread / inner % count; }
  __device__ int64_t size(int64_t thread) const {
    const int64_t left = extent - number(thread) * length;
    return left < length ? left : length;
  }

  __device__ int64_t place(int64_t thread, int64_t step) const {
    const int64_t along = number(thread) * length + step;
    return (thread / (inner * count) * extent + (reverse ? extent - 1 - along : along)) * inner + thread % inner;
  }

  int64_t extent;
  int64_t inner;
  int64_t length;
  int64_t count;
  bool reverse;
};

template <class T>
Prepared cumsum(const KernelSpec& spec) {
  const Shape& shape = spec.inputs[0].shape();
  const int64_t length = std::max<int64_t>(std::llround(std::sqrt(static_cast<double>(shape[1]))), 32);
  const Chunks chunks{shape[1], shape[2], length, ceil_div(shape[1], length), spec.attributes.flag("reverse")};
  const int64_t threads = shape[0] * chunks.count * shape[2];
  WorkspaceLayout layout;
  const auto chunk_sums = layout.add<double>(threads);
  const auto body = [=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* out = launch.get<T>(1);
    double* sums = chunk_sums.in(launch);
    for_each(*launch.stream, chunks.count > 1 ? threads : 0, [=] __device__(int64_t thread) {
      double sum = 0;
      for (int64_t step = 0; step < chunks.size(thread); ++step) sum += x[chunks.place(thread, step)];
      sums[thread] = sum;
    });
    for_each(*launch.stream, threads, [=] __device__(int64_t thread) {
      double sum = 0;
      for (int64_t back = chunks.number(thread); back > 0; --back) sum += sums[thread - back * chunks.inner];
      for (int64_t step = 0; step < chunks.size(thread); ++step) {
        sum += x[chunks.place(thread, step)];
        out[chunks.place(thread, step)] = static_cast<T>(sum);
      }
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_argsort(const KernelSpec& spec) {
  return spec.inputs[0].dtype() == DType::Float64 ? argsort<double>(spec) : argsort<int64_t>(spec);
}

Prepared prepare_cumsum(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return cumsum<T>(spec); });
}

}  // namespace hetu::gpu_kernels
