#pragma once

#include <algorithm>
#include <vector>

#include "backend/convolution_problem.h"
#include "core/parallel.h"
#include "cpu/simd/depthwise/grouped_routines.h"

namespace hetu::cpu_kernels {

/// Cuts a grouped convolution into blocks and patches, and holds the tables that its routines read.
class GroupedLayout {
 public:
  /// Patches shrink, within limits, until there are `wanted_areas`.
  GroupedLayout(const Convolution& problem, int64_t lanes, int64_t wanted_areas);
  GroupedLayout(const GroupedLayout&) = delete;
  GroupedLayout& operator=(const GroupedLayout&) = delete;
  ~GroupedLayout() = default;

  const simd::GroupedConvolution& convolution() const { return conv_; }
  int64_t blocks() const { return ceil_div(conv_.groups, conv_.groups_per_block) * conv_.blocks_per_group; }

  /// The most blocks that a patch should have.
  int64_t blocks_per_patch() const { return blocks_per_patch_; }

  /// The rectangles of pixels that patches have, counted through the batch.
  int64_t areas() const { return images_ * y_.pieces() * x_.pieces(); }
  simd::GroupedPatch patch(int64_t area, Range blocks) const;

  // Sizes of scratch, in vectors.
  int64_t planes_size() const { return conv_.y.length * conv_.planes * conv_.x.length; }
  int64_t line_size() const { return x_.piece; }

 private:
  struct Axis {
    struct Tap {
      int64_t phase, offset, number, place;
    };

    Axis(const Convolution& problem, int direction);

    /// Cuts the steps into even pieces of at most `most`.
    void cut(int64_t most, int64_t multiple = 1);

    /// Gives the taps their places in the planes of a piece.
    void lay_out();

    int64_t pixels_of_step() const { return std::max(view.stride, view.phases); }

    int64_t steps() const { return ceil_div(view.target, view.phases); }
    int64_t pieces() const { return ceil_div(steps(), piece); }
    simd::Span span(int64_t number) const { return {number * piece, std::min((number + 1) * piece, steps())}; }

    simd::GroupedAxis view{};
    int64_t piece = 1;
    std::vector<Tap> taps;
    std::vector<int64_t> first_taps;
    std::vector<int64_t> offsets;
    std::vector<simd::GroupedAxis::Run> runs;
  };

  void list_taps(int64_t kernel_width, int64_t lanes);

  int64_t images_;
  Axis y_;
  Axis x_;
  int64_t blocks_per_patch_ = 1;
  std::vector<simd::GroupedTap> taps_;
  simd::GroupedConvolution conv_{};
};

}  // namespace hetu::cpu_kernels
