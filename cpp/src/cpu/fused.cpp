// Runs an elementwise program tile by tile, so that its intermediate values never leave the first-level cache.
#include "cpu/kernels.h"
#include "cpu/loop_nest.h"
#include "cpu/tile_program.h"

namespace hetu::cpu_kernels {
namespace {

LoopNest loops_for(const KernelSpec& spec) {
  std::vector<Shape> strides;
  for (const View& input : spec.inputs) strides.push_back(input.strides);
  strides.push_back(spec.outputs[0].strides);
  return {spec.outputs[0].shape(), memory_order(spec.outputs[0]), strides};
}

template <class T>
class FusedKernel final : public Kernel {
 public:
  explicit FusedKernel(const KernelSpec& spec)
      : routines_(simd::routines<T>()),
        loops_(loops_for(spec)),
        program_(spec),
        parts_(
            parts_for(spec.outputs[0].elements() * (std::ssize(program_.operations) + 1), 2 * kGrain, spec.threads)) {
    WorkspaceLayout layout;
    scratch_ = layout.add<T>(program_.scratch_size, parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(parts_, [&](int part) { run(launch, part); });
  }

 private:
  using Place = TileProgram::Place;
  using Move = TileProgram::Move;
  static constexpr int64_t kTile = TileProgram::kTile;
  static constexpr int64_t kSplat = TileProgram::kSplat;

  void run(const Launch& launch, int part) const {
    T* scratch = scratch_.in(launch, part);
    T* next = scratch;
    for (const double constant : program_.constants) next = std::fill_n(next, kSplat, static_cast<T>(constant));
    for (const Move& move : program_.splats)
      std::fill_n(scratch + move.place.index, kSplat, *launch.get<T>(move.argument));

    // A tile is whole rows or a piece of one row, so it is contiguous in the outputs.
    const auto [rows, columns] = loops_.share(part, parts_);
    const int64_t rows_per_tile = columns.size() == loops_.width() ? std::max<int64_t>(kTile / loops_.width(), 1) : 1;
    for (int64_t row = rows.begin; row < rows.end; row += rows_per_tile) {
      for (int64_t column = columns.begin; column < columns.end; column += kTile) {
        run_tile(launch, scratch, {row, std::min(row + rows_per_tile, rows.end)},
                 {column, std::min(column + kTile, columns.end)});
      }
    }
  }

  void run_tile(const Launch& launch, T* scratch, Range rows, Range columns) const {
    const int64_t first = rows.begin * loops_.width() + columns.begin;
    const int64_t count = rows.size() * columns.size();
    const auto address = [&](const Place& place) {
      return place.kind == Place::Kind::Argument ? launch.get<T>(static_cast<size_t>(place.index)) + first
                                                 : scratch + place.index;
    };
    for (const Move& move : program_.gathers) {
      const simd::Strides2d strides = loops_.strides(move.argument);
      const T* from = launch.get<T>(move.argument) + columns.begin * strides.column;
      loops_.for_runs(rows, [&](int64_t row, int64_t run) {
        routines_.copy_block(address(move.place) + (row - rows.begin) * columns.size(), {columns.size(), 1},
                             from + loops_.offset_of_row(move.argument, row), strides, {run, columns.size()});
      });
    }
    const auto source = [&](const Place& place) {
      return simd::Source<T>{address(place), place.kind == Place::Kind::Splat ? 0 : ~int64_t{0}};
    };
    for (const TileProgram::Operation& operation : program_.operations) {
      const auto& [a, b, c] = operation.operands;
      const std::array sources{source(a), source(b), source(c)};
      routines_.elementwise[static_cast<size_t>(operation.function)](address(operation.result), sources.data(), count);
    }
    for (const Move& move : program_.stores)
      std::copy_n(address(move.place), count, launch.get<T>(move.argument) + first);
  }

  const simd::Routines<T>& routines_;
  LoopNest loops_;
  TileProgram program_;
  int parts_;
  WorkspaceLayout::Array<T> scratch_;
};

}  // namespace

Prepared prepare_fused(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<FusedKernel<T>>(spec); });
}

}  // namespace hetu::cpu_kernels
