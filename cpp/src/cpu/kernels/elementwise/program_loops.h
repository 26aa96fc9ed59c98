// Runs an elementwise program over one set of tensors, or over each of a batch. Rows are read and written where they
// lie, unless they are narrow, not contiguous or of a dtype that the program cannot convert: those pass through tiles
// in the first-level cache. So do the terms of an output that is reduced.
#pragma once

#include <numeric>
#include <utility>

#include "cpu/integer_program.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/tile_program.h"

namespace hetu::cpu_kernels {

template <class T>
class ProgramLoops {
  static constexpr bool kFloating = !std::is_integral_v<T>;
  using Interpreter = std::conditional_t<kFloating, TileProgram<T>, IntegerProgram>;

 public:
  static constexpr int64_t kTile = 8192 / sizeof(T);

  /// Lies between the parts' scratch memory. A core reads ahead of a loop, and would take lines that its neighbour
  /// writes.
  static constexpr int64_t kGapBytes = 2048;

  enum class Access : uint8_t { Uniform, Column, InPlace, Tile, Reduced };

  struct Argument {
    size_t number;  ///< In the launch.
    DType dtype;
    int64_t size;    ///< Of an element.
    BlockCopy copy;  ///< To its tile, or from it.
    Access access = Access::Tile;
  };

  /// The loops of a reduced output count its totals, which are compact in `order`.
  struct Member {
    Shape order;
    LoopNest loops;
    std::vector<Argument> arguments;
    bool joins_rows = false;  ///< Whether several rows run as one.
    int64_t tiles = 0;

    int64_t elements() const { return loops.rows() * loops.width(); }
  };

  explicit ProgramLoops(const KernelSpec& spec)
      : inputs_(static_cast<size_t>(spec.program->inputs)),
        members_(members_of(spec)),
        program_(interpreter_for(spec)) {}

  const std::vector<Member>& members() const { return members_; }
  int64_t block() const { return block_; }

  void reserve(WorkspaceLayout& layout, int parts) {
    frames_ = layout.add<char>(program_.scratch_bytes(), parts);
    const int64_t tiles = std::ranges::max_element(members_, {}, &Member::tiles)->tiles;
    tiles_ = layout.add<T>(tiles * kTile + (tiles > 0 && parts > 1 ? kGapBytes / int64_t{sizeof(T)} : 0), parts);
  }

  /// `reduce(argument, terms, box)` gets the terms of a reduced output, without gaps, for rows that are evenly spaced.
  template <class Reduce>
  void run(const Launch& launch, const Member& member, LoopNest::Share share, int part, const Reduce& reduce) const {
    const auto [rows, columns] = share;
    if (rows.size() == 0 || columns.size() == 0) return;
    typename Interpreter::Frame frame(program_, frames_.in(launch, part));
    for (size_t i = 0; i < inputs_; ++i) {
      const Argument& argument = member.arguments[i];
      if (argument.access != Access::Uniform) continue;
      const bool converts = argument.dtype != dtype_of<T>();
      T value = 0;
      if (converts) argument.copy(&value, {1, 1}, launch.arguments[argument.number], {1, 1}, {1, 1});
      frame.bind_uniform(i, converts ? value : *launch.get<T>(argument.number));
    }
    const bool joined = member.joins_rows && columns.size() == member.loops.width();
    const int64_t width = member.tiles > 0 ? std::min(kTile, columns.size()) : columns.size();
    int64_t height = member.tiles > 0 ? kTile / width : rows.size();
    // Joined rows fill whole blocks, if a tile holds enough of them.
    if (const int64_t unit = block_ / std::gcd(block_, width); joined && member.tiles > 0 && unit <= height)
      height -= height % unit;
    const auto run_rows = [&](int64_t top, int64_t count) {
      for (int64_t row = top; row < top + count; row += height) {
        for (int64_t column = columns.begin; column < columns.end; column += width) {
          run_tile(launch, member,
                   {{row, std::min(row + height, top + count)}, {column, std::min(column + width, columns.end)}},
                   joined, frame, tiles_.in(launch, part), reduce);
        }
      }
    };
    if (joined) run_rows(rows.begin, rows.size());
    else member.loops.for_runs(rows, run_rows);
    if constexpr (kFloating) frame.finish();
    else if (frame.fault != 0) record_fault(launch, frame.fault);
  }

 private:
  std::vector<Member> members_of(const KernelSpec& spec) const {
    const size_t count = spec.outputs.size() / spec.program->outputs.size();
    std::vector<Member> members;
    members.reserve(count);
    for (size_t number = 0; number < count; ++number) members.push_back(member_of(spec, number));
    return members;
  }

  /// A view that has the loops' shape and their best order: a whole output, or else the input with the most elements.
  static const View& model_among(std::span<const View> inputs, std::span<const View> outputs) {
    for (const View& output : outputs) {
      if (inputs.empty() || output.shape() == inputs[0].shape()) return output;
    }
    return *std::ranges::max_element(inputs, {}, distinct_elements);
  }

  Member member_of(const KernelSpec& spec, size_t number) const {
    const size_t outputs = spec.program->outputs.size();
    const View& model =
        model_among(spec.inputs.subspan(number * inputs_, inputs_), spec.outputs.subspan(number * outputs, outputs));
    const Shape order = memory_order(model);
    std::vector<Argument> arguments;
    std::vector<Shape> strides;
    const auto add = [&](size_t argument, const View& view, const BlockCopy& copy) {
      arguments.push_back({argument, view.dtype(), static_cast<int64_t>(size_of(view.dtype())), copy});
      strides.push_back(view.strides);
      if (view.shape() == model.shape()) return;
      arguments.back().access = Access::Reduced;
      strides.back() = compact_strides(view.shape(), order);
      for (int axis = 0; axis < order.rank(); ++axis) strides.back()[axis] *= view.shape()[axis] == 1 ? 0 : 1;
    };
    for (size_t i = number * inputs_; i < (number + 1) * inputs_; ++i) {
      add(i, spec.inputs[i], {dtype_of<T>(), spec.inputs[i].dtype()});
    }
    for (size_t i = number * outputs; i < (number + 1) * outputs; ++i) {
      add(spec.inputs.size() + i, spec.outputs[i], {spec.outputs[i].dtype(), dtype_of<T>()});
    }
    const View compact{model.type, compact_strides(model.shape(), order)};
    Member member{order, {model.shape(), order, strides}, std::move(arguments)};
    const int64_t width = member.loops.width();
    member.joins_rows = member.loops.rows() > 1 && width % block_ != 0 && width < 4 * block_;
    for (size_t i = 0; i < strides.size(); ++i) {
      Argument& argument = member.arguments[i];
      if (argument.access == Access::Reduced) continue;
      const Reading reading = reading_of({model.type, strides[i]}, compact);
      const int64_t step = member.joins_rows ? -1 : member.loops.strides(i).column;
      if (reading == Reading::Uniform && i < inputs_) argument.access = Access::Uniform;
      else if (reading != Reading::Strided || step == 1) argument.access = Access::InPlace;
      else if (kFloating && step == 0 && i < inputs_ && argument.dtype == dtype_of<T>())
        argument.access = Access::Column;
    }
    return member;
  }

  /// Whether an input lies in an output's memory in any member of the batch.
  static bool overlaps(const KernelSpec& spec, size_t input, size_t output) {
    for (; output < spec.outputs.size(); output += spec.program->outputs.size()) {
      if (spec.inputs[input].coincides_with(spec.outputs[output])) return true;
      input += static_cast<size_t>(spec.program->inputs);
    }
    return false;
  }

  /// Settles which arguments the program converts itself, which must be the same for all members.
  Interpreter interpreter_for(const KernelSpec& spec) {
    std::vector<DType> dtypes(members_[0].arguments.size(), dtype_of<T>());
    for (size_t i = 0; i < dtypes.size(); ++i) {
      if constexpr (kFloating) {
        const DType dtype = members_[0].arguments[i].dtype;
        const auto is_alike = [&](const Member& member) {
          return member.arguments[i].dtype == dtype && member.arguments[i].access == Access::InPlace;
        };
        if (dtype != dtypes[i] && std::ranges::all_of(members_, is_alike) && Interpreter::converts(dtype, i < inputs_))
          dtypes[i] = dtype;
      }
      for (Member& member : members_) {
        Access& access = member.arguments[i].access;
        if (access == Access::InPlace && member.arguments[i].dtype != dtypes[i]) access = Access::Tile;
        member.tiles += access == Access::Tile || access == Access::Reduced ? 1 : 0;
      }
    }
    const auto in_place = [&](size_t input, size_t output) { return overlaps(spec, input, output); };
    if constexpr (kFloating) {
      // Lines that the program has just read are in the cache anyway.
      std::vector<bool> streams(spec.program->outputs.size(), members_.size() == 1 && outgrows_cache(spec));
      for (size_t output = 0; output < streams.size(); ++output) {
        streams[output] = streams[output] && members_[0].arguments[inputs_ + output].access == Access::InPlace;
        for (size_t input = 0; streams[output] && input < inputs_; ++input) streams[output] = !in_place(input, output);
      }
      return {*spec.program, in_place, dtypes, streams};
    } else {
      return {*spec.program, in_place};
    }
  }

  template <class Reduce>
  void run_tile(const Launch& launch, const Member& member, LoopNest::Share box, bool joined, Interpreter::Frame& frame,
                T* tiles, const Reduce& reduce) const {
    const LoopNest& loops = member.loops;
    const int64_t width = box.columns.size();
    const auto address = [&](size_t i, int64_t row) {
      const int64_t offset = loops.offset_of_row(i, row) + box.columns.begin * loops.strides(i).column;
      return static_cast<void*>(launch.get<char>(member.arguments[i].number) + offset * member.arguments[i].size);
    };
    const auto exchange_tile = [&](size_t i, T* tile) {
      const Argument& argument = member.arguments[i];
      loops.for_runs(box.rows, [&](int64_t row, int64_t count) {
        T* part = tile + (row - box.rows.begin) * width;
        if (i < inputs_) argument.copy(part, {width, 1}, address(i, row), loops.strides(i), {count, width});
        else if (argument.access == Access::Reduced) reduce(i, part, LoopNest::Share{{row, row + count}, box.columns});
        else argument.copy(address(i, row), loops.strides(i), part, {width, 1}, {count, width});
      });
    };
    const auto has_tile = [&](size_t i) {
      return member.arguments[i].access == Access::Tile || member.arguments[i].access == Access::Reduced;
    };
    T* tile = tiles;
    T* first_output = tiles;
    for (size_t i = 0; i < member.arguments.size(); ++i) {
      if (i == inputs_) first_output = tile;
      if (has_tile(i)) {
        if (i < inputs_) exchange_tile(i, tile);
        frame.bind(i, std::exchange(tile, tile + kTile), width);
      } else if (member.arguments[i].access == Access::InPlace) {
        frame.bind(i, static_cast<std::conditional_t<kFloating, void, T>*>(address(i, box.rows.begin)),
                   loops.strides(i).row);
      } else if constexpr (kFloating) {
        if (member.arguments[i].access == Access::Column)
          frame.bind_column(i, static_cast<T*>(address(i, box.rows.begin)), loops.strides(i).row);
      }
    }
    frame.run(joined ? simd::Rows{1, box.rows.size() * width} : simd::Rows{box.rows.size(), width});
    for (size_t i = inputs_; i < member.arguments.size(); ++i) {
      if (has_tile(i)) exchange_tile(i, std::exchange(first_output, first_output + kTile));
    }
  }

  size_t inputs_;  // of one member
  int64_t block_ = Interpreter::block();
  std::vector<Member> members_;
  Interpreter program_;
  WorkspaceLayout::Array<char> frames_;
  WorkspaceLayout::Array<T> tiles_;
};

/// The elements of cheap work that one element of a program counts as.
inline int64_t cost_of(const Program& program) { return std::ssize(program.operations) + 2; }

}  // namespace hetu::cpu_kernels
