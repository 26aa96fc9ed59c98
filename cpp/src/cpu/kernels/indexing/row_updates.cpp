// Sums the rows that share an id, and updates a table by them. Each thread owns the ids that hash to it, so it needs
// no lock, and every sum keeps the order of the ids at any count of threads.
#include <algorithm>
#include <bit>

#include "core/team.h"
#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/tile_program.h"

namespace hetu::cpu_kernels {
namespace {

constexpr uint64_t kGolden = 0x9E3779B97F4A7C15U;

/// The distinct ids of one thread, and for each the list of its rows.
struct Groups {
  const int64_t* ids;
  simd::RowLists lists;
  int64_t count;
  Range entries;  ///< As many as its lists have. Those of all threads follow one another from 0.
};

class Grouping {
 public:
  /// `rows` is [outer, inner, width], with a row for each id.
  Grouping(const View& rows, int threads, WorkspaceLayout& layout)
      : parts(parts_for(rows.shape()[0] * rows.shape()[1] * (rows.shape()[2] + 16), 2 * kGrain, threads)),
        extents_(rows.shape()),
        strides_(rows.strides),
        lists_(layout.add<int64_t>(room(), 3)),
        numbers_(layout.add<int32_t>(room(), 2)),
        slots_(layout.add<int32_t>(4 * room())) {
    require(room() <= INT32_MAX, ErrorKind::Shape, "cannot merge the rows of {} ids in one step: give fewer than 2^31",
            extents_[0] * extents_[1]);
  }

  /// The launch's first argument is the ids.
  Groups group(const Launch& launch, int part) const {
    const auto* ids = launch.get<int64_t>(0);
    int64_t before = 0;
    for (int64_t i = 0; part > 0 && i < extents_[0] * extents_[1]; ++i) before += owner_of(ids[i]) < part ? 1 : 0;
    const int64_t first = before + part * kGap;
    int64_t* own = lists_.in(launch, 0) + first;
    int64_t* found = lists_.in(launch, 1) + first;
    int64_t* sorted = lists_.in(launch, 2) + first;
    int32_t* numbers = numbers_.in(launch, 0) + first;
    int32_t* starts = numbers_.in(launch, 1) + first;

    // Who owns an id cannot be predicted, so they are picked without a branch.
    int64_t picked = 0;
    for (int64_t outer = 0; outer < extents_[0]; ++outer) {
      for (int64_t inner = 0; inner < extents_[1]; ++inner, ++ids) {
        own[picked] = *ids;
        found[picked] = outer * strides_[0] + inner * strides_[1];
        picked += owner_of(*ids) == part ? 1 : 0;
      }
    }
    const int64_t count = number_ids({own, static_cast<size_t>(picked)}, slots_.in(launch) + 4 * first, numbers);

    // A counting sort. Filling a list moves its start on to that of the next, one place further down.
    std::fill_n(starts, count + 2, 0);
    for (int64_t i = 0; i < picked; ++i) ++starts[numbers[i] + 2];
    for (int64_t number = 2; number <= count; ++number) starts[number] += starts[number - 1];
    for (int64_t i = 0; i < picked; ++i) sorted[starts[numbers[i] + 1]++] = found[i];
    return {own, {starts, sorted}, count, {before, before + picked}};
  }

  int parts;

 private:
  // Between the threads' shares of each array: room for the writes past the end, and no shared cache line.
  static constexpr int64_t kGap = 32;

  int64_t room() const { return extents_[0] * extents_[1] + parts * kGap; }

  /// Nobody owns no row.
  int owner_of(int64_t id) const {
    const uint64_t bits = static_cast<uint32_t>(static_cast<uint32_t>(id) * 0x85EBCA6BU);
    return static_cast<int>((bits * static_cast<uint64_t>(parts)) >> 32) | (static_cast<int>(id >> 63) & INT32_MAX);
  }

  /// Numbers the distinct ids in the order of their first appearance, moves them to the front, and counts them.
  static int64_t number_ids(std::span<int64_t> ids, int32_t* slots, int32_t* numbers) {
    const size_t size = std::bit_floor(4 * ids.size() + 2);
    const int shift = 64 - std::countr_zero(size);
    std::fill_n(slots, size, -1);
    int32_t count = 0;
    for (const int64_t id : ids) {
      size_t slot = (static_cast<uint64_t>(id) * kGolden) >> shift;
      ids[static_cast<size_t>(count)] = id;
      // An empty slot stands for the next number, which has this id now: new and repeated ids take one path.
      const auto number_at = [&] {
        return static_cast<int32_t>(std::min(static_cast<uint32_t>(slots[slot]), static_cast<uint32_t>(count)));
      };
      while (ids[static_cast<size_t>(number_at())] != id) slot = (slot + 1) & (size - 1);
      const int32_t number = number_at();
      *numbers++ = slots[slot] = number;
      count += number == count ? 1 : 0;
    }
    return count;
  }

  Shape extents_;
  Shape strides_;
  WorkspaceLayout::Array<int64_t> lists_;
  WorkspaceLayout::Array<int32_t> numbers_;
  WorkspaceLayout::Array<int32_t> slots_;
};

template <class T>
class UpdateKernel final : public Kernel {
 public:
  explicit UpdateKernel(const KernelSpec& spec)
      : routines_(simd::row_routines<T>()),
        grouping_(spec.inputs[1], spec.threads, layout_),
        program_(*spec.program, [](size_t input, size_t output) { return input == output + 1; }),
        width_(spec.inputs[1].shape()[2]),
        column_stride_(width_ == 1 ? 1 : spec.inputs[1].strides[2]),
        states_(spec.outputs.size()),
        numbers_(spec.inputs.size() - 2),
        height_(std::clamp<int64_t>(kTile / width_, 1, spec.inputs[0].elements())),
        frames_(layout_.add<char>(program_.scratch_bytes(), grouping_.parts)),
        tiles_(layout_.add<T>(height_ * width_ * static_cast<int64_t>(states_ + 1), grouping_.parts)) {
    workspace_bytes = layout_.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(grouping_.parts, [&](int part) {
      const Groups groups = grouping_.group(launch, part);
      const int64_t rows = kTilesInItem * height_;
      offer_items(ceil_div(groups.count, rows), [&](int64_t item, int worker) {
        update(launch, groups, {item * rows, std::min((item + 1) * rows, groups.count)}, worker);
      });
    });
  }

 private:
  static constexpr int64_t kTile = 1024;  // elements of each operand, which stay in the first-level cache
  static constexpr int64_t kTilesInItem = 8;

  void update(const Launch& launch, const Groups& groups, Range which, int worker) const {
    typename TileProgram<T>::Frame frame(program_, frames_.in(launch, worker));
    const auto tile = [&](size_t i) { return tiles_.in(launch, worker) + static_cast<int64_t>(i) * height_ * width_; };
    const auto table = [&](size_t state) { return launch.get<T>(2 + numbers_ + state); };
    for (size_t i = 0; i <= states_; ++i) frame.bind(i, tile(i));
    for (size_t i = 0; i < numbers_; ++i) frame.bind_uniform(1 + states_ + i, *launch.get<T>(2 + i));
    for (size_t i = 0; i < states_; ++i) frame.bind(1 + states_ + numbers_ + i, tile(1 + i));

    const auto bytes = width_ * int64_t{sizeof(T)};
    for (int64_t first = which.begin; first < which.end; first += height_) {
      const int64_t count = std::min(height_, which.end - first);
      sum(tile(0), groups, launch.get<T>(1), {first, first + count});
      for (size_t i = 0; i < states_; ++i) {
        routines_.gather(tile(1 + i), table(i), bytes, groups.ids + first, count, groups.count - first);
      }
      frame.run({1, count * width_});
      for (size_t i = 0; i < states_; ++i) routines_.assign(table(i), tile(1 + i), bytes, groups.ids + first, count, 0);
    }
  }

  void sum(T* out, const Groups& groups, const T* rows, simd::Span which) const {
    if (column_stride_ == 1) return routines_.sum_lists(out, groups.lists, groups.entries.size(), rows, width_, which);
    for (int64_t list = which.begin; list < which.end; ++list, out += width_) {
      for (int64_t i = 0; i < width_; ++i) {
        double total = 0;
        for (int64_t entry = groups.lists.starts[list]; entry < groups.lists.starts[list + 1]; ++entry) {
          total += rows[groups.lists.offsets[entry] + i * column_stride_];
        }
        out[i] = static_cast<T>(total);
      }
    }
  }

  const simd::RowRoutines<T>& routines_;
  WorkspaceLayout layout_;
  Grouping grouping_;
  TileProgram<T> program_;
  int64_t width_;
  int64_t column_stride_;
  size_t states_;
  size_t numbers_;
  int64_t height_;  // the rows of a tile
  WorkspaceLayout::Array<char> frames_;
  WorkspaceLayout::Array<T> tiles_;
};

}  // namespace

Prepared prepare_update_rows(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<UpdateKernel<T>>(spec); });
}

Prepared prepare_merge_rows(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const int64_t width = spec.inputs[1].shape().slice(1).elements();
  WorkspaceLayout layout;
  const Grouping grouping({{spec.inputs[1].dtype(), {1, count, width}}, {0, width, 1}}, spec.threads, layout);
  return for_dtype(spec, [&]<class T>(T) {
    const auto body = [=, &routines = simd::row_routines<T>()](const Launch& launch) {
      auto* distinct = launch.get<int64_t>(2);
      T* sums = launch.get<T>(3);
      parallel_parts(grouping.parts, [&](int part) {
        const Groups groups = grouping.group(launch, part);
        const int64_t first = groups.entries.begin;
        const int64_t end = part == grouping.parts - 1 ? count : groups.entries.end;
        std::fill(std::copy_n(groups.ids, groups.count, distinct + first), distinct + end, kNoRow);
        routines.sum_lists(sums + first * width, groups.lists, groups.entries.size(), launch.get<T>(1), width,
                           {0, groups.count});
        std::fill(sums + (first + groups.count) * width, sums + end * width, T{0});
      });
    };
    return make_kernel(body, layout.bytes);
  });
}

}  // namespace hetu::cpu_kernels
