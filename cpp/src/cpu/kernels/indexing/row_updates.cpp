// Updates the rows of a table, and of its optimizer's state, by the sums of the terms that share an id.
#include <algorithm>

#include "cpu/kernels/indexing/row_groups.h"
#include "cpu/tile_program.h"

namespace hetu::cpu_kernels {
namespace {

template <class T>
class UpdateKernel final : public Kernel {
 public:
  explicit UpdateKernel(const KernelSpec& spec)
      : routines_(simd::row_routines<T>()),
        grouping_(spec, spec.inputs[1], spec.outputs[0].shape()[0], false, layout_),
        program_(*spec.program, [](size_t input, size_t output) { return input == output + 1; }),
        width_(spec.inputs[1].shape()[2]),
        first_state_(spec.inputs.size()),
        states_(spec.outputs.size()),
        squares_(spec.attributes.has("squares") ? 1 : 0),
        numbers_(static_cast<size_t>(spec.program->inputs) - 1 - states_ - squares_),
        height_(std::clamp<int64_t>(kTile / width_, 1, spec.inputs[0].elements())),
        frames_(layout_.add<char>(program_.scratch_bytes(), grouping_.parts())),
        tiles_(layout_.add<T>(height_ * width_ * static_cast<int64_t>(states_ + 2), grouping_.parts())),
        column_(layout_.add<T>(height_, grouping_.parts())) {
    for (const View& state : spec.outputs) is_column_.push_back(state.shape().slice(1).elements() < width_);
    workspace_bytes = layout_.bytes;
  }

  void launch(const Launch& launch) const override {
    grouping_.for_each(launch, [&](const Groups& groups, int worker) { update(launch, groups, worker); });
  }

 private:
  using Groups = RowGroups<T>::Groups;

  static constexpr int64_t kTile = 1024;  // elements of each operand, which stay in the first-level cache

  void update(const Launch& launch, const Groups& groups, int worker) const {
    typename TileProgram<T>::Frame frame(program_, frames_.in(launch, worker));
    const auto tile = [&](size_t i) { return tiles_.in(launch, worker) + static_cast<int64_t>(i) * height_ * width_; };
    const auto table = [&](size_t state) { return launch.get<T>(first_state_ + state); };
    for (size_t i = 0; i <= states_; ++i) frame.bind(i, tile(i));
    for (size_t i = 0; i < numbers_; ++i) frame.bind_uniform(1 + states_ + i, *launch.get<T>(2 + i));
    for (size_t i = 0; i < states_; ++i) frame.bind(1 + states_ + numbers_ + squares_ + i, tile(1 + i));
    if (squares_ > 0) frame.bind(1 + states_ + numbers_, tile(1 + states_));
    T* column = column_.in(launch, worker);

    const auto bytes = width_ * int64_t{sizeof(T)};
    for (int64_t first = 0; first < groups.count; first += height_) {
      const int64_t count = std::min(height_, groups.count - first);
      grouping_.sum(tile(0), launch, groups, {first, first + count});
      const int64_t* ids = groups.ids + first;
      if (squares_ > 0) routines_.spread_squares(tile(1 + states_), tile(0), {count, width_});
      for (size_t i = 0; i < states_; ++i) {
        const int64_t size = is_column_[i] ? int64_t{sizeof(T)} : bytes;
        routines_.gather(is_column_[i] ? column : tile(1 + i), size, table(i), size, ids, count, groups.count - first);
        if (is_column_[i]) routines_.spread(tile(1 + i), column, {count, width_});
      }
      frame.run({1, count * width_});
      for (size_t i = 0; i < states_; ++i) {
        if (!is_column_[i]) routines_.assign(table(i), tile(1 + i), bytes, ids, count, 0);
        for (int64_t row = 0; is_column_[i] && row < count; ++row) table(i)[ids[row]] = tile(1 + i)[row * width_];
      }
    }
  }

  const simd::RowRoutines<T>& routines_;
  WorkspaceLayout layout_;
  RowGroups<T> grouping_;
  TileProgram<T> program_;
  int64_t width_;
  size_t first_state_;
  size_t states_;
  size_t squares_;  // 1 if the program has that input
  size_t numbers_;
  int64_t height_;  // the rows of a tile
  WorkspaceLayout::Array<char> frames_;
  WorkspaceLayout::Array<T> tiles_;
  WorkspaceLayout::Array<T> column_;
  std::vector<bool> is_column_;  // for each state
};

}  // namespace

Prepared prepare_update_rows(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<UpdateKernel<T>>(spec); });
}

}  // namespace hetu::cpu_kernels
