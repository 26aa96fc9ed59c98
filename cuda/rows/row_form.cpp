#include "rows/row_form.h"

#include <algorithm>
#include <bit>

#include "core/parallel.h"

namespace hetu::gpu_kernels {
namespace {

using Access = RowInput::Access;

constexpr int64_t kWarp = 32;
constexpr int64_t kUsualThreads = 256;

/// Such a block may have 128 registers for each thread.
constexpr int64_t kMostThreads = 512;

// The registers of a thread for the elements that it holds: where several blocks should fit a multiprocessor, and where
// the row would otherwise be read twice.
constexpr int64_t kUsualRegisters = 48;
constexpr int64_t kMostRegisters = 64;

// Loops over what a thread holds are unrolled.
constexpr int64_t kUsualElements = 32;
constexpr int64_t kMostPacks = 16;

/// About as many as a large GPU runs at once. It is no property of the device, so that all sum in one order.
constexpr int64_t kResidentBlocks = 528;
constexpr int64_t kMostBlocks = 1 << 16;

// A shorter piece is not worth a block, and a longer one would have each thread add up too many terms in turn.
constexpr int64_t kShortestPiece = 1 << 13;
constexpr int64_t kLongestPiece = 1 << 20;

int64_t bytes_of(DType dtype) { return static_cast<int64_t>(size_of(dtype)); }

RowInput input_for(const View& view, RowRole role, const RowSpace& space) {
  const int axes = view.shape().rank() - (role == RowRole::Row ? 0 : 1);
  const MergedAxes rows(view.shape(), axes_in_order(axes), {view.strides});
  RowInput input{.dtype = view.dtype(), .extents = rows.extents, .strides = rows.strides[0]};
  if (role == RowRole::Row) return input;
  input.step = space.width <= 1 ? 1 : view.strides[axes];
  if (input.step == 0) return input;
  input.access = Access::Strided;
  input.streams = role == RowRole::Full && (space.rows == 1 || std::ranges::any_of(input.strides, std::identity()));
  return input;
}

/// Whether each row starts on a pack, and has room for its last one.
bool lies_in_packs(const View& view, int64_t width, int64_t lanes) {
  const int last = view.shape().rank() - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (view.shape()[axis] > 1 && view.strides[axis] % lanes != 0) return false;
  }
  return view.offset % lanes == 0 && view.shape()[last] >= ceil_div(width, lanes) * lanes;
}

/// What a thread keeps for each element of a row.
struct Load {
  Load(const RowProgram& program, const std::vector<RowInput>& inputs)
      : column_sums(std::ranges::count(program.outputs, RowRole::Column, &RowProgram::Output::role)),
        stored_bytes(column_sums * bytes_of(program.space.dtype)),
        converted_bytes(stored_bytes) {
    for (const RowInput& input : inputs) {
      stored_bytes += input.streams ? bytes_of(input.dtype) : 0;
      converted_bytes += input.streams ? std::max(bytes_of(input.dtype), bytes_of(program.space.dtype)) : 0;
    }
    converted_bytes = std::max(converted_bytes, bytes_of(program.space.dtype));
  }

  int64_t column_sums;
  int64_t stored_bytes;
  int64_t converted_bytes;
};

}  // namespace

RowForm::RowForm(const RowProgram& program, std::span<const View> input_views, std::span<const View> output_views) {
  for (size_t i = 0; i < input_views.size(); ++i)
    inputs.push_back(input_for(input_views[i], program.inputs[i], program.space));
  for (const View& output : output_views) outputs.push_back(output.type);
  choose_lanes(program, input_views, output_views);
  choose_threads(program);
  find_levels(program);
}

// As many as make 16 bytes of the narrowest operand, or as its rows allow.
void RowForm::choose_lanes(const RowProgram& program, std::span<const View> input_views,
                           std::span<const View> output_views) {
  std::vector<const View*> packed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].streams && inputs[i].step == 1) packed.push_back(&input_views[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (program.outputs[i].role == RowRole::Full) packed.push_back(&output_views[i]);
  }
  int64_t narrowest = bytes_of(program.space.dtype);
  for (const View* view : packed) {
    if (is_floating(view->dtype())) narrowest = std::min(narrowest, bytes_of(view->dtype()));
  }
  const auto suits = [&](const View* view) {
    return lies_in_packs(*view, program.space.width, lanes) && view->shape().back() % lanes == 0;
  };
  const int64_t bytes = Load(program, inputs).converted_bytes;
  lanes = static_cast<int>(16 / narrowest);
  while (lanes > 1 && (lanes * bytes > 4 * kMostRegisters || !std::ranges::all_of(packed, suits))) lanes /= 2;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].step == 1 && lies_in_packs(input_views[i], program.space.width, lanes))
      inputs[i].access = Access::Packed;
  }
}

void RowForm::choose_threads(const RowProgram& program) {
  const int64_t rows = program.space.rows;
  const int64_t width = program.space.width;
  const Load load(program, inputs);
  const int64_t all_packs = ceil_div(width, lanes);
  const int64_t elements = std::min(4 * kUsualRegisters / load.converted_bytes, kUsualElements);
  const int64_t needed = ceil_div(all_packs, std::clamp<int64_t>(elements / lanes, 1, kMostPacks));
  const auto within_warp = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(all_packs, kWarp))));
  threads = static_cast<int>(needed <= kWarp ? within_warp : std::min(ceil_div(needed, kWarp) * kWarp, kMostThreads));
  rows_per_block = static_cast<int>(std::max<int64_t>(kUsualThreads / threads, 1));
  const int64_t share = ceil_div(all_packs, threads);
  tight = needed > kMostThreads;
  if (tight) {
    const int64_t to_fill = rows > kResidentBlocks / 8 ? 1 : kResidentBlocks / std::max<int64_t>(rows, 1);
    const int64_t to_fit = width >= 4 * kShortestPiece ? width / kShortestPiece : 1;
    pieces =
        std::clamp(std::min(to_fill, to_fit), std::min(ceil_div(width, kLongestPiece), kMostThreads), kMostThreads);
    // A register holds no less than a pack.
    const int64_t registers = share * std::max<int64_t>(lanes * load.stored_bytes, load.converted_bytes) / 4;
    tight = pieces == 1 && share <= kMostPacks && registers <= kMostRegisters;
  }
  packs = tight || needed <= kMostThreads ? static_cast<int>(share) : 0;
  blocks = std::min(ceil_div(rows, rows_per_block), kMostBlocks);
  if (load.column_sums > 0) blocks = std::min(ceil_div(blocks, 2), kResidentBlocks / (threads > kUsualThreads ? 2 : 1));
}

void RowForm::find_levels(const RowProgram& program) {
  for (const RowNode& node : program.nodes) {
    bool changes = node.kind == RowNode::Kind::Chosen ||
                   (node.kind == RowNode::Kind::Input && inputs[static_cast<size_t>(node.detail)].step != 0);
    int level = 0;
    for (const int operand : node.operands) {
      if (operand < 0) continue;
      changes = changes || varies[static_cast<size_t>(operand)];
      level = std::max(level, levels[static_cast<size_t>(operand)]);
    }
    if (node.reduces()) {
      const bool follows_maximum = node.operands[1] >= 0 && !holds_rows();
      level = follows_maximum ? levels[static_cast<size_t>(node.operands[1])] : level + 1;
      reducing_passes = std::max(reducing_passes, level);
    }
    varies.push_back(changes && !node.reduces());
    levels.push_back(level);
  }
  storing_pass = std::max(reducing_passes - 1, 0);
  for (const auto& [node, role] : program.outputs) {
    if (role != RowRole::Row) storing_pass = std::max(storing_pass, levels[static_cast<size_t>(node)]);
  }
}

std::vector<bool> RowForm::nodes_of_pass(const RowProgram& program, int number) const {
  std::vector<bool> needed(program.nodes.size());
  const auto need = [&](int node) {
    if (node >= 0 && varies[static_cast<size_t>(node)]) needed[static_cast<size_t>(node)] = true;
  };
  for (const auto& [node, role] : program.outputs) {
    if (role != RowRole::Row && number == storing_pass) need(node);
  }
  for (size_t i = needed.size(); i-- > 0;) {
    const RowNode& node = program.nodes[i];
    if (needed[i]) std::ranges::for_each(node.operands, need);
    if (node.reduces() && levels[i] == number + 1 && (node.operands[1] < 0 || holds_rows())) need(node.operands[0]);
  }
  return needed;
}

}  // namespace hetu::gpu_kernels
