// Kernels that pick rows by id. An id of -1 reads zeros, and writes nothing.
#include "backend/traffic.h"
#include "graph/axis_labels.h"
#include "kernels/gate.cuh"
#include "tables/operands.cuh"

namespace hetu::gpu_kernels {

const Primitive kSumOfBags{"sum_bags",   PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                           kMemoryBound, PrecisionClass::Follows, kOutOfPlace};

namespace {

/// Between rows of a table and consecutive rows.
struct RowCopy {
  constexpr int64_t threads() const { return count * width; }

  void* table;
  void* rows;
  const int64_t* ids;
  int64_t count;
  int64_t width;  // in bytes, and then in words
};

template <class Word>
void copy_words(Stream& stream, Items<RowCopy> copies, size_t count, bool into_table, Gate gate) {
  for (size_t k = 0; k < count; ++k) copies.of[k].width /= int64_t{sizeof(Word)};
  for_each_of(stream, copies, count, [=] __device__(const RowCopy& copy, int64_t i) {
    if (gate.closed()) return;
    const int64_t id = copy.ids[i / copy.width];
    const int64_t place = id * copy.width + i % copy.width;
    Word* table = static_cast<Word*>(copy.table);
    Word* rows = static_cast<Word*>(copy.rows);
    if (!into_table) rows[i] = id < 0 ? Word{} : table[place];
    else if (id >= 0) table[place] = rows[i];
  });
}

// In the widest words that the addresses allow.
void copy_rows(Stream& stream, const Items<RowCopy>& copies, size_t count, bool into_table, Gate gate) {
  uintptr_t bits = 0;
  for (const RowCopy& copy : std::span(copies.of).first(count)) {
    bits |= reinterpret_cast<uintptr_t>(copy.table) | reinterpret_cast<uintptr_t>(copy.rows) |
            static_cast<uintptr_t>(copy.width);
  }
  const auto narrow = bits % 4 == 0 ? copy_words<uint32_t> : copy_words<uint8_t>;
  (bits % 16 == 0 ? copy_words<Pack<uint32_t, 4>> : narrow)(stream, copies, count, into_table, gate);
}

int64_t row_bytes(const View& table) {
  return static_cast<int64_t>(TensorType{table.dtype(), table.shape().slice(1)}.bytes());
}

struct Matrix {
  Matrix() = default;
  explicit Matrix(const View& view) : floats{view.dtype()}, row(view.strides[0]), column(view.strides[1]) {}

  bool holds_packs() const { return column == 1 && row % kFloatLanes == 0 && starts_pack(floats.data); }

  AnyFloats floats{};
  int64_t row = 0;
  int64_t column = 0;
};

struct Bags {
  constexpr int64_t threads() const { return count * width; }

  Matrix table;
  Matrix sums;
  StridedVector ids;
  StridedVector starts;
  StridedVector weights;
  int64_t count;
  int64_t width;  // in elements, and then in packs
  int64_t given;  // starts
  int64_t capacity;
};

/// A thread adds one pack of each of a bag's rows. It settles its sum now and then, so that a long bag does not drift.
template <class T, int W>
void sum_bags(Stream& stream, Items<Bags> items, size_t count) {
  constexpr int64_t kRun = 256;
  for (size_t k = 0; k < count; ++k) items.of[k].width /= W;
  for_each_of(stream, items, count, [=] __device__(const Bags& bags, int64_t i) {
    const int64_t bag = i / bags.width;
    const int64_t column = i % bags.width * W;
    const int64_t start = bags.starts.integer(bag);
    const int64_t next = bag + 1 < bags.given ? bags.starts.integer(bag + 1) : bags.capacity;
    const int64_t end = next < bags.capacity ? next : bags.capacity;
    Pack<T, W> total{};
    for (int64_t first = start < 0 ? 0 : start; first < end; first += kRun) {
      Pack<T, W> sum{};
      for (int64_t place = first; place < end && place < first + kRun; ++place) {
        const int64_t id = bags.ids.integer(place);
        if (id < 0) continue;
        const T weight = bags.weights ? bags.weights.number<T>(place) : 1;
        const Pack<T, W> row = bags.table.floats.load<T, W>(id * bags.table.row + column * bags.table.column);
#pragma unroll
        for (int lane = 0; lane < W; ++lane) sum.lanes[lane] += row.lanes[lane] * weight;
      }
#pragma unroll
      for (int lane = 0; lane < W; ++lane) total.lanes[lane] += sum.lanes[lane];
    }
    bags.sums.floats.store(bag * bags.sums.row + column * bags.sums.column, total);
  });
}

}  // namespace

Prepared prepare_gather_rows(const KernelSpec& spec) {
  const size_t count = spec.outputs.size();
  Items<RowCopy> blank{};
  size_t bytes = 0;
  for (size_t k = 0; k < count; ++k) {
    const View& table = spec.inputs[2 * k];
    const View& ids = spec.inputs[2 * k + 1];
    blank.of[k] = {.count = ids.elements(), .width = row_bytes(table)};
    bytes +=
        ids.type.bytes() + spec.outputs[k].type.bytes() + std::min(table.type.bytes(), spec.outputs[k].type.bytes());
  }
  return moving(bytes, make_kernel([=](const Launch& launch) {
    Items<RowCopy> copies = blank;
    for (size_t k = 0; k < count; ++k) {
      copies.of[k].table = launch.arguments[2 * k];
      copies.of[k].ids = launch.get<int64_t>(2 * k + 1);
      copies.of[k].rows = launch.arguments[2 * count + k];
    }
    copy_rows(*launch.stream, copies, count, false, {});
  }));
}

Prepared prepare_assign_rows(const KernelSpec& spec) {
  return make_kernel([count = spec.inputs[0].elements(), bytes = row_bytes(spec.outputs[0])](const Launch& launch) {
    const RowCopy copy{launch.arguments[2], launch.arguments[1], launch.get<int64_t>(0), count, bytes};
    copy_rows(*launch.stream, {{copy}}, 1, true, Gate(launch));
  });
}

Prepared prepare_sum_of_bags(const KernelSpec& spec) {
  const size_t count = spec.outputs.size();
  const size_t inputs = spec.inputs.size() / count;
  Items<Bags> blank{};
  size_t bytes = 0;
  for (size_t k = 0; k < count; ++k) {
    const std::span<const View> own = spec.inputs.subspan(k * inputs, inputs);
    const View& sums = spec.outputs[k];
    blank.of[k] = {
        Matrix(own[0]),  Matrix(sums),    StridedVector(own[1]), StridedVector(own[2]), StridedVector(own.back()),
        sums.shape()[0], sums.shape()[1], own[2].elements(),     own[1].elements()};
    bytes +=
        sums.type.bytes() + std::min(own[0].type.bytes(), static_cast<size_t>(own[1].elements() * row_bytes(own[0])));
    for (const View& vector : own.subspan(1)) bytes += distinct_bytes(vector);
  }
  const bool is_double = spec.outputs[0].dtype() == DType::Float64;
  return moving(bytes, make_kernel([=](const Launch& launch) {
    Items<Bags> items = blank;
    bool packs = true;
    for (size_t k = 0; k < count; ++k) {
      Bags& bags = items.of[k];
      const std::span<void* const> own = launch.arguments.subspan(k * inputs, inputs);
      bags.table.floats.data = own[0];
      bags.ids.floats.data = own[1];
      bags.starts.floats.data = own[2];
      bags.weights.floats.data = inputs > 3 ? own[3] : nullptr;
      bags.sums.floats.data = launch.arguments[count * inputs + k];
      packs &= bags.width % kFloatLanes == 0 && bags.table.holds_packs() && bags.sums.holds_packs();
    }
    const auto of_floats = packs ? sum_bags<float, kFloatLanes> : sum_bags<float, 1>;
    (is_double ? sum_bags<double, 1> : of_floats)(*launch.stream, items, count);
  }));
}

}  // namespace hetu::gpu_kernels
