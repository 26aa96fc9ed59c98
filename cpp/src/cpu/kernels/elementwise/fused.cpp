// Runs an elementwise program on one set of tensors, or on each of a batch. Rows are read and written where they lie,
// unless they are narrow, not contiguous or of another dtype: those pass through tiles in the first-level cache.
#include <utility>

#include "core/team.h"
#include "cpu/integer_program.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/strided_copy.h"
#include "cpu/tile_program.h"

namespace hetu::cpu_kernels {
namespace {

constexpr int64_t kTile = 1024;
constexpr int kMostItems = 16;

/// Whether an input lies in an output's memory in any member of the batch.
bool overlaps(const KernelSpec& spec, size_t input, size_t output) {
  for (; output < spec.outputs.size(); output += spec.program->outputs.size()) {
    if (spec.inputs[input].coincides_with(spec.outputs[output])) return true;
    input += static_cast<size_t>(spec.program->inputs);
  }
  return false;
}

template <class T>
class FusedKernel final : public Kernel {
 public:
  explicit FusedKernel(const KernelSpec& spec)
      : inputs_(static_cast<size_t>(spec.program->inputs)),
        program_(*spec.program, [&](size_t input, size_t output) { return overlaps(spec, input, output); }) {
    const int64_t cost = std::ssize(spec.program->operations) + 2;
    int64_t elements = 0;
    int64_t tiles = 0;
    for (size_t number = 0; number < spec.outputs.size() / spec.program->outputs.size(); ++number) {
      const Member& member = members_.emplace_back(member_of(spec, number));
      elements += member.elements();
      tiles = std::max(tiles, std::ranges::count(member.arguments, Access::Tile, &Argument::access));
    }
    parts_ = parts_for(elements * cost, 4 * kGrain, spec.threads);
    items_.resize(static_cast<size_t>(parts_));
    for (const Member& member : members_) share_out(member, cost);
    WorkspaceLayout layout;
    frames_ = layout.add<char>(program_.scratch_bytes(), parts_);
    tiles_ = layout.add<T>(tiles * kTile, parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(parts_, [&](int owner) {
      const std::vector<Item>& items = items_[static_cast<size_t>(owner)];
      const auto run_item = [&](int64_t item, int part) {
        Frame frame(program_, frames_.in(launch, part));
        const auto& [member, share] = items[static_cast<size_t>(item)];
        run(launch, *member, share, frame, tiles_.in(launch, part));
        if constexpr (std::is_integral_v<T>) {
          if (frame.fault != 0) record_fault(launch, frame.fault);
        }
      };
      offer_items(std::ssize(items), run_item);
    });
  }

 private:
  using Interpreter = std::conditional_t<std::is_integral_v<T>, IntegerProgram, TileProgram<T>>;
  using Frame = Interpreter::Frame;

  enum class Access : uint8_t { Uniform, InPlace, Tile };

  struct Argument {
    size_t number;   ///< In the launch.
    int64_t size;    ///< Of an element.
    BlockCopy copy;  ///< To its tile, or from it.
    bool converts;
    Access access = Access::Tile;
  };

  struct Member {
    LoopNest loops;
    std::vector<Argument> arguments;
    bool joins_rows = false;  ///< Whether several rows run as one.
    bool has_tiles = false;

    int64_t elements() const { return loops.rows() * loops.width(); }
  };

  struct Item {
    const Member* member;
    LoopNest::Share share;
  };

  /// Each part has its own rows, as in the kernels before and after, in a few items. Small members take turns.
  void share_out(const Member& member, int64_t cost) {
    const int parts = members_.size() == 1 || member.elements() >= kTile * parts_ ? parts_ : 1;
    const int each = parts_ == 1 ? 1 : parts_for(member.elements() * cost / parts, 4 * kGrain, kMostItems);
    for (int part = 0; part < parts; ++part) {
      const auto [rows, columns] = member.loops.share(part, parts);
      std::vector<Item>& items = items_[static_cast<size_t>(parts == 1 ? (&member - members_.data()) % parts_ : part)];
      for (int item = 0; item < each; ++item) {
        const auto cut = [&](Range range, int64_t step) {
          const Range share = share_of(range.size(), item, each, step);
          return Range{range.begin + share.begin, range.begin + share.end};
        };
        const bool cuts_rows = rows.size() >= each;
        items.push_back(
            {&member, {cuts_rows ? cut(rows, 1) : rows, cuts_rows ? columns : cut(columns, program_.block())}});
      }
    }
  }

  Member member_of(const KernelSpec& spec, size_t number) const {
    const size_t outputs = spec.program->outputs.size();
    std::vector<Argument> arguments;
    std::vector<Shape> strides;
    const auto add = [&](size_t argument, const View& view, const BlockCopy& copy) {
      arguments.push_back({argument, static_cast<int64_t>(size_of(view.dtype())), copy, view.dtype() != dtype_of<T>()});
      strides.push_back(view.strides);
    };
    for (size_t i = number * inputs_; i < (number + 1) * inputs_; ++i) {
      add(i, spec.inputs[i], {dtype_of<T>(), spec.inputs[i].dtype()});
    }
    for (size_t i = number * outputs; i < (number + 1) * outputs; ++i) {
      add(spec.inputs.size() + i, spec.outputs[i], {spec.outputs[i].dtype(), dtype_of<T>()});
    }
    const View& first = spec.outputs[number * outputs];
    const Shape order = memory_order(first);
    const View compact{first.type, compact_strides(first.shape(), order)};
    Member member{{first.shape(), order, strides}, std::move(arguments)};
    const int64_t width = member.loops.width();
    member.joins_rows = member.loops.rows() > 1 && width % program_.block() != 0 && width < 4 * program_.block();
    for (size_t i = 0; i < strides.size(); ++i) {
      const Reading reading = reading_of({first.type, strides[i]}, compact);
      const bool has_rows = !member.joins_rows && member.loops.strides(i).column == 1;
      Argument& argument = member.arguments[i];
      if (reading == Reading::Uniform && i < inputs_) argument.access = Access::Uniform;
      else if ((reading != Reading::Strided || has_rows) && !argument.converts) argument.access = Access::InPlace;
      else member.has_tiles = true;
    }
    return member;
  }

  void run(const Launch& launch, const Member& member, LoopNest::Share share, Frame& frame, T* tiles) const {
    const auto [rows, columns] = share;
    if (rows.size() == 0 || columns.size() == 0) return;
    for (size_t i = 0; i < inputs_; ++i) {
      const Argument& argument = member.arguments[i];
      if (argument.access != Access::Uniform) continue;
      T value = 0;
      if (argument.converts) argument.copy(&value, {1, 1}, launch.arguments[argument.number], {1, 1}, {1, 1});
      frame.bind_uniform(i, argument.converts ? value : *launch.get<T>(argument.number));
    }
    const bool joined = member.joins_rows && columns.size() == member.loops.width();
    const int64_t width = member.has_tiles ? std::min(kTile, columns.size()) : columns.size();
    const int64_t height = member.has_tiles ? kTile / width : rows.size();
    const auto run_rows = [&](int64_t top, int64_t count) {
      for (int64_t row = top; row < top + count; row += height) {
        for (int64_t column = columns.begin; column < columns.end; column += width) {
          run_tile(launch, member,
                   {{row, std::min(row + height, top + count)}, {column, std::min(column + width, columns.end)}},
                   joined, frame, tiles);
        }
      }
    };
    if (joined) run_rows(rows.begin, rows.size());
    else member.loops.for_runs(rows, run_rows);
  }

  void run_tile(const Launch& launch, const Member& member, LoopNest::Share box, bool joined, Frame& frame,
                T* tiles) const {
    const LoopNest& loops = member.loops;
    const int64_t width = box.columns.size();
    const auto address = [&](size_t i, int64_t row) {
      const int64_t offset = loops.offset_of_row(i, row) + box.columns.begin * loops.strides(i).column;
      return static_cast<void*>(launch.get<char>(member.arguments[i].number) + offset * member.arguments[i].size);
    };
    const auto copy = [&](size_t i, T* tile) {
      loops.for_runs(box.rows, [&](int64_t row, int64_t count) {
        T* part = tile + (row - box.rows.begin) * width;
        if (i < inputs_) member.arguments[i].copy(part, {width, 1}, address(i, row), loops.strides(i), {count, width});
        else member.arguments[i].copy(address(i, row), loops.strides(i), part, {width, 1}, {count, width});
      });
    };
    T* tile = tiles;
    T* first_output = tiles;
    for (size_t i = 0; i < member.arguments.size(); ++i) {
      if (i == inputs_) first_output = tile;
      if (member.arguments[i].access == Access::InPlace)
        frame.bind(i, static_cast<T*>(address(i, box.rows.begin)), loops.strides(i).row);
      if (member.arguments[i].access != Access::Tile) continue;
      if (i < inputs_) copy(i, tile);
      frame.bind(i, tile, width);
      tile += kTile;
    }
    frame.run(joined ? simd::Rows{1, box.rows.size() * width} : simd::Rows{box.rows.size(), width});
    for (size_t i = inputs_; i < member.arguments.size(); ++i) {
      if (member.arguments[i].access == Access::Tile) copy(i, std::exchange(first_output, first_output + kTile));
    }
  }

  size_t inputs_;  // of one member
  Interpreter program_;
  std::vector<Member> members_;
  int parts_ = 1;
  std::vector<std::vector<Item>> items_;  // by part
  WorkspaceLayout::Array<char> frames_;
  WorkspaceLayout::Array<T> tiles_;
};

}  // namespace

Prepared prepare_fused(const KernelSpec& spec) {
  if (spec.program->dtype == DType::Int64) return std::make_unique<FusedKernel<int64_t>>(spec);
  if (spec.program->dtype == DType::Float64) return std::make_unique<FusedKernel<double>>(spec);
  return std::make_unique<FusedKernel<float>>(spec);
}

}  // namespace hetu::cpu_kernels
