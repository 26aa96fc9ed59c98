// Shares out the patches of a grouped convolution.
#include "cpu/kernels/depthwise/grouped_convolution.h"

#include <algorithm>

#include "core/team.h"
#include "cpu/kernels/depthwise/grouped_layout.h"
#include "cpu/kernels/stored_arguments.h"

namespace hetu::cpu_kernels {
namespace {

/// Smaller images are likely to be in a cache already.
constexpr int64_t kFewestToFetch = 1 << 20;

/// The pixels that make it worth keeping and adding one more sum for each weight.
constexpr int64_t kPixelsPerSum = 256;

class GroupedConvolutionKernel final : public Kernel {
 public:
  explicit GroupedConvolutionKernel(const KernelSpec& spec)
      : problem_(spec),
        fetches_(problem_.x.shape.elements() + problem_.y.shape.elements() >= kFewestToFetch),
        // Only a part's later patches are fetched while it computes.
        layout_(problem_, routines_.lanes, fetches_ ? 4 * int64_t{spec.threads} : 1),
        conv_(layout_.convolution()),
        arguments_(spec),
        block_weights_(conv_.depth * conv_.area * routines_.lanes) {
    const int64_t blocks = layout_.blocks();
    const int64_t products = problem_.y.shape.elements() * problem_.filter.shape.slice(1).elements();
    parts_ = parts_for(products, 8 * kGrain, spec.threads);
    chunks_ = static_cast<int>(ceil_div(blocks, layout_.blocks_per_patch()));
    WorkspaceLayout workspace;
    if (problem_.unknown == Convolution::Unknown::Filter) {
      const int64_t pixels = problem_.y.shape.elements() / problem_.y.shape[1];
      sharers_ = parts_for(std::min(pixels / kPixelsPerSum, layout_.areas()), 1, parts_);
      const int columns = parts_for(blocks, 1, parts_ / sharers_);
      parts_ = sharers_ * columns;
      chunks_ = static_cast<int>(ceil_div(chunks_, columns));
      totals_ = workspace.add<double>(blocks * block_weights_, sharers_);
      sums_ = workspace.add<float>(block_weights_, parts_);
    } else if (parts_ > 1) {
      // More chunks of channels add no work, as smaller areas would.
      const int64_t wanted = ceil_div(2 * int64_t{parts_}, layout_.areas());
      chunks_ = std::max(chunks_, static_cast<int>(std::min(wanted, blocks)));
    }
    weights_ = workspace.add<float>(blocks * block_weights_);
    planes_ = workspace.add<float>(layout_.planes_size() * routines_.lanes, parts_);
    line_ = workspace.add<float>(layout_.line_size() * routines_.lanes, parts_);
    workspace_bytes = workspace.bytes;
  }

  void launch(const Launch& launch) const override {
    if (problem_.unknown == Convolution::Unknown::Filter) correlate(launch);
    else convolve(launch);
  }

 private:
  simd::StoredFloats stored(const Launch& launch, const Convolution::Role& role) const {
    return arguments_.get(launch, role.argument);
  }

  simd::GroupedOperands operands(const Launch& launch, int part) const {
    return {stored(launch, conv_.transposed ? problem_.y : problem_.x),
            stored(launch, conv_.transposed ? problem_.x : problem_.y), planes_.in(launch, part),
            line_.in(launch, part)};
  }

  /// Items count through the areas, and within each through the chunks of `blocks`.
  simd::GroupedPatch patch(int64_t item, Range blocks) const {
    const Range chunk = share_of(blocks.size(), static_cast<int>(item % chunks_), chunks_);
    return layout_.patch(item / chunks_, {blocks.begin + chunk.begin, blocks.begin + chunk.end});
  }

  simd::GroupedPatch patch_after(int64_t item, Range items, Range blocks) const {
    return fetches_ && item + 1 < items.end ? patch(item + 1, blocks) : simd::GroupedPatch{};
  }

  int parts_for_weights() const { return parts_for(layout_.blocks() * block_weights_ * sharers_, kGrain, parts_); }

  void convolve(const Launch& launch) const {
    const Range blocks{0, layout_.blocks()};
    float* weights = weights_.in(launch);
    parallel_for(blocks.end, parts_for_weights(), [&](Range some) {
      routines_.pack_filter(conv_, weights, stored(launch, problem_.filter), {some.begin, some.end});
    });
    parallel_for(layout_.areas() * chunks_, parts_, [&](Range items) {
      offer_items(items.size(), [&](int64_t number, int part) {
        const int64_t item = items.begin + number;
        if (fetches_ && number == 0) routines_.fetch(conv_, operands(launch, part), patch(item, blocks));
        routines_.convolve(conv_, operands(launch, part), patch(item, blocks), patch_after(item, items, blocks),
                           weights);
      });
    });
  }

  void correlate(const Launch& launch) const {
    parallel_parts(parts_, [&](int part) {
      const int sharer = part % sharers_;
      const Range blocks = share_of(layout_.blocks(), part / sharers_, parts_ / sharers_);
      const Range items = share_of(layout_.areas() * chunks_, sharer, sharers_);
      double* totals = totals_.in(launch, sharer);
      std::fill(totals + blocks.begin * block_weights_, totals + blocks.end * block_weights_, 0);
      for (int64_t item = items.begin; item < items.end; ++item) {
        const simd::GroupedPatch now = patch(item, blocks);
        if (now.blocks.begin == now.blocks.end) continue;
        if (fetches_ && item == items.begin) routines_.fetch(conv_, operands(launch, part), now);
        routines_.correlate(conv_, operands(launch, part), now, patch_after(item, items, blocks),
                            sums_.in(launch, part), totals);
      }
    });
    parallel_for(layout_.blocks(), parts_for_weights(), [&](Range blocks) {
      routines_.unpack_filter(conv_, weights_.in(launch), totals_.in(launch),
                              {static_cast<int64_t>(sharers_), static_cast<int64_t>(totals_.stride / sizeof(double))},
                              stored(launch, problem_.filter), {blocks.begin, blocks.end});
    });
  }

  const simd::GroupedRoutines& routines_ = simd::grouped_routines();
  Convolution problem_;
  bool fetches_;
  GroupedLayout layout_;
  const simd::GroupedConvolution& conv_;
  StoredArguments arguments_;
  int64_t block_weights_;
  int parts_ = 1;
  int chunks_ = 1;
  int sharers_ = 1;  // the parts that have the same blocks of a filter's gradient, and different pixels
  WorkspaceLayout::Array<float> weights_;
  WorkspaceLayout::Array<float> planes_;
  WorkspaceLayout::Array<float> line_;
  WorkspaceLayout::Array<float> sums_;
  WorkspaceLayout::Array<double> totals_;
};

}  // namespace

Prepared prepare_grouped_convolution(const KernelSpec& spec) {
  return std::make_unique<GroupedConvolutionKernel>(spec);
}

}  // namespace hetu::cpu_kernels
