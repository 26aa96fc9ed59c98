// Lays a reduction out over threads and blocks, and launches its generated kernel. The layout depends on the sizes
// alone, and so does the order of the additions.
#include "reductions/reduction.h"

#include <algorithm>
#include <bit>

#include "backend/traffic.h"
#include "core/parallel.h"
#include "kernels/platform.h"
#include "primitives/primitives.h"
#include "primitives/reduction.h"
#include "reductions/reduction_source.h"

namespace hetu::gpu_kernels {
namespace {

using Access = ReductionForm::Access;

constexpr size_t kMostParameterWords = 4095;
constexpr size_t kMostTotals = 64;

/// Of a thread's accumulators, which must stay in registers.
constexpr size_t kMostAccumulators = 32;

constexpr int64_t kWantedBlocks = 1024;
constexpr int64_t kMostChunks = 65535;

// The terms of one thread: enough to outweigh its partial result, and few enough for their sum in float32 to be good.
constexpr int64_t kLeastThreadTerms = 16;
constexpr int64_t kMostThreadTerms = 128;

/// The least power of two that covers `count`, but no more than `most`.
unsigned threads_for(int64_t count, unsigned most) {
  return std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(count, 1, most)));
}

/// The axes of all operands in the order of the largest one's memory, merged where they can be.
struct Axes {
  /// The totals are the last `totals` of `views`.
  static Axes of(const std::vector<View>& views, size_t totals) {
    const std::span<const View> terms = std::span(views).first(views.size() - totals);
    const Shape& shape = views[0].shape();
    std::vector<Shape> strides(views.size());
    std::ranges::transform(views, strides.begin(), &View::strides);
    Shape kept;
    Shape reduced;
    bool along_rows = false;
    for (const int64_t axis : memory_order(*std::ranges::max_element(terms, {}, distinct_bytes))) {
      if (shape[axis] == 1) continue;
      along_rows = views.back().shape()[axis] == 1;
      (along_rows ? reduced : kept).push_back(axis);
      for (size_t i = terms.size(); along_rows && i < views.size(); ++i) strides[i][axis] = 0;
    }
    return {{shape, kept, strides}, {shape, reduced, strides}, along_rows};
  }

  /// Those that end in the innermost axis.
  MergedAxes& inner() { return along_rows ? reduced : kept; }

  MergedAxes kept;
  MergedAxes reduced;
  bool along_rows;
};

class ReductionKernel final : public Kernel {
 public:
  ReductionKernel(const KernelSpec& spec, const Program& program) {
    const std::vector<View> views = sort_operands(spec, program);
    Axes axes = Axes::of(views, form_.totals.size());
    choose_lanes(views, axes.inner().extents.back(), program.dtype);
    pack_parameters(views, axes);
    share_out(axes.kept.extents.elements(), axes.reduced.extents.elements());
    WorkspaceLayout layout;
    partials_layout_ = {program.dtype, grid_.y, views.back().elements()};
    for (const ReductionForm::Total& total : form_.totals) {
      const int64_t words = grid_.y > 1 ? words_of(total.rule) * partials_layout_.chunks * partials_layout_.count : 0;
      partials_.push_back(layout.add<char>(words * static_cast<int64_t>(size_of(program.dtype))));
    }
    workspace_bytes = layout.bytes;
    generated_ = load_generated(reduction_source(program, form_));
  }

  void launch(const Launch& launch) const override {
    std::array<int64_t, kMostParameterWords> words;
    std::ranges::copy(words_, words.begin());
    int64_t* next = words.data() + form_.first_operand_word();
    for (const size_t argument : arguments_) {
      *next = reinterpret_cast<int64_t>(launch.arguments[argument]);
      next += form_.operand_words();
    }
    std::array<Partials, kMostTotals> lists;
    const size_t totals = form_.totals.size();
    for (size_t i = 0; i < totals; ++i) {
      const ReductionForm::Total& total = form_.totals[i];
      const size_t argument = arguments_[arguments_.size() - totals + i];
      lists[i] = {total.rule, partials_[i].in(launch), launch.arguments[argument], total.dtype,
                  total.rule == Rule::Moments ? launch.arguments[argument + 1] : nullptr};
      *next++ = reinterpret_cast<int64_t>(lists[i].variances);
      *next++ = reinterpret_cast<int64_t>(lists[i].partials);
    }
    generated_(*launch.stream, grid_, block_, words.data());
    if (grid_.y > 1) join_partials(*launch.stream, partials_layout_, std::span(lists).first(totals));
  }

 private:
  /// The inputs, the stored outputs and the totals, in that order.
  std::vector<View> sort_operands(const KernelSpec& spec, const Program& program) {
    std::vector<View> views;
    const auto add = [&](size_t argument, const View& view) {
      arguments_.push_back(argument);
      views.push_back(view);
      return view.dtype();
    };
    const size_t inputs = spec.inputs.size();
    for (size_t i = 0; i < inputs; ++i) form_.inputs.push_back({add(i, spec.inputs[i]), Access::Packed, false});
    if (&spec.primitive != &kFusedReduction) {
      const Rule plain = &spec.primitive == &kMax ? Rule::Max : Rule::Sum;
      form_.totals = {
          {0, add(1, spec.outputs[0]), &spec.primitive == &kMoments ? Rule::Moments : plain, program.dtype}};
      return views;
    }
    const auto is_stored = [&](size_t i) { return spec.outputs[i].shape() == spec.inputs[0].shape(); };
    for (size_t i = 0; i < spec.outputs.size(); ++i) {
      if (is_stored(i)) form_.stored.push_back({i, add(inputs + i, spec.outputs[i]), Access::Packed});
    }
    for (size_t i = 0; i < spec.outputs.size(); ++i) {
      if (is_stored(i)) continue;
      const auto has = [&](std::string_view bits) { return (spec.attributes.integer(bits) >> i) % 2 != 0; };
      const DType unless_float16 = has("as_bfloat16") ? DType::BFloat16 : program.dtype;
      form_.totals.push_back({i, add(inputs + i, spec.outputs[i]), has("maxima") ? Rule::Max : Rule::Sum,
                              has("as_float16") ? DType::Float16 : unless_float16});
    }
    return views;
  }

  /// As many as make 16 bytes of the narrowest operand that is not repeated, if they divide `extent`.
  void choose_lanes(const std::vector<View>& views, int64_t extent, DType dtype) {
    size_t narrowest = size_of(dtype);
    for (const View& view : std::span(views).first(views.size() - form_.totals.size())) {
      if (distinct_bytes(view) == view.type.bytes()) narrowest = std::min(narrowest, size_of(view.dtype()));
    }
    size_t lanes = std::min(16 / narrowest, 32 / size_of(dtype));
    while (lanes > 1 && (extent % static_cast<int64_t>(lanes) != 0 || lanes * form_.totals.size() > kMostAccumulators))
      lanes /= 2;
    form_.lanes = static_cast<int>(lanes);
  }

  /// `strides` are those between packs, and `step` is that between lanes. Buffers start on 16 bytes.
  Access access_of(const View& view, int64_t step, std::span<const int64_t> strides) const {
    if (form_.lanes == 1) return Access::Packed;
    if (step == 0) return Access::Repeated;
    const int64_t unit = std::min<int64_t>(form_.lanes, 16 / static_cast<int64_t>(size_of(view.dtype())));
    const auto is_aligned = [&](int64_t offset) { return offset % unit == 0; };
    const bool packed = step == 1 && is_aligned(view.offset) && std::ranges::all_of(strides, is_aligned);
    return packed ? Access::Packed : Access::LaneByLane;
  }

  /// All but the addresses. It turns the innermost axis into one of packs.
  void pack_parameters(const std::vector<View>& views, Axes& axes) {
    form_.along_rows = axes.along_rows;
    form_.kept_rank = axes.kept.extents.rank();
    form_.reduced_rank = axes.reduced.extents.rank();
    require(form_.words() <= kMostParameterWords, ErrorKind::Device, "a reduction's kernel has too many operands");
    MergedAxes& inner = axes.inner();
    const int last = inner.extents.rank() - 1;
    inner.extents[last] /= form_.lanes;
    const auto append = [&](const Shape& list) { words_.insert(words_.end(), list.begin(), list.end()); };
    words_ = {axes.kept.extents.elements(), axes.reduced.extents.elements(), views.back().elements()};
    append(axes.kept.extents);
    append(axes.reduced.extents);
    const size_t inputs = form_.inputs.size();
    for (size_t i = 0; i < views.size(); ++i) {
      const int64_t step = inner.strides[i][last];
      inner.strides[i][last] *= form_.lanes;
      words_.insert(words_.end(), {0, step});
      append(axes.kept.strides[i]);
      append(axes.reduced.strides[i]);
      const Access access = access_of(views[i], step, std::span(words_).last(form_.operand_words() - 2));
      if (i < inputs) {
        form_.inputs[i].access = access;
        form_.inputs[i].steady =
            views[i].elements() > 0 && axes.reduced.strides[i] == Shape::filled(form_.reduced_rank, 0);
      } else if (i < inputs + form_.stored.size()) {
        form_.stored[i - inputs].access = access;
      } else if (!has_layout(views[i], Layout::Compact)) {
        throw std::logic_error("the totals of a reduction have gaps");
      }
    }
  }

  void share_out(int64_t kept, int64_t reduced) {
    constexpr unsigned kWarp = 32;
    // A short row has a warp, or part of one. Down columns, a block is 256 bytes wide unless they are short.
    const unsigned most_along_row = reduced >= 4 * int64_t{kReductionThreads} ? kReductionThreads : kWarp;
    const unsigned shares = form_.along_rows ? threads_for(reduced, most_along_row)
                                             : threads_for(reduced / 4, kReductionThreads / threads_for(kept, 16));
    const unsigned places = std::max(threads_for(kept, kReductionThreads / shares), kWarp / shares);
    block_ = form_.along_rows ? Extent{shares, places} : Extent{places, shares};
    const int64_t tiles = ceil_div(kept, places);
    const int64_t wanted = std::min(kWantedBlocks / tiles, reduced / (shares * kLeastThreadTerms));
    const int64_t chunks = std::max(wanted, ceil_div(reduced, shares * kMostThreadTerms));
    grid_ = {static_cast<unsigned>(tiles), static_cast<unsigned>(std::clamp<int64_t>(chunks, 1, kMostChunks))};
  }

  ReductionForm form_;
  std::vector<size_t> arguments_;  // of the operands
  std::vector<int64_t> words_;
  Extent grid_;
  Extent block_;
  PartialsLayout partials_layout_{};
  std::vector<WorkspaceLayout::Array<char>> partials_;
  Generated generated_;
};

}  // namespace

Prepared prepare_reduction(const KernelSpec& spec) {
  const DType dtype = spec.inputs[0].dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const Program plain{.dtype = dtype, .inputs = 1, .outputs = {0}};
  Prepared kernel =
      std::make_unique<ReductionKernel>(spec, &spec.primitive == &kFusedReduction ? *spec.program : plain);
  const size_t partials = kernel->workspace_bytes;
  return named("a generated kernel", also_moving(2 * partials, std::move(kernel)));
}

}  // namespace hetu::gpu_kernels
