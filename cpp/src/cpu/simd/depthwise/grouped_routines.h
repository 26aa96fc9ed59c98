// Depthwise and grouped convolution of channels-last images.
//
// A vector holds a block of the target's channels. What those read of a patch of the source is first copied to planes,
// which hides padding, strides, dilation, groups and half precision: each tap then multiplies consecutive vectors.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// The most pixels of a row whose vectors stay in registers.
inline constexpr int kGroupedTile = 14;
inline constexpr int kNeighbouringTaps = 3;

/// One direction of the images. At its step `i`, phase `p` writes the target's pixel `i * phases + p`, and each of the
/// phase's taps reads the source's pixel `i * stride + offset`. Phases serve dilation, and the gradient of
/// strided data.
struct GroupedAxis {
  /// Pixels that lie a stride apart in the source, and side by side in a plane.
  struct Run {
    int64_t offset;
    int64_t place;
    int64_t extra;  ///< How many more pixels it has than the patch has steps.
  };

  int64_t source, target, stride, phases;
  const int64_t* first_taps;  ///< Of each phase, and then the count of all.
  const int64_t* offsets;     ///< Of each tap, rising within a phase.
  const Run* runs;
  int64_t run_count;
  int64_t length;  ///< Of a plane.
};

/// Where a tap finds its first vector in the planes, and its weights in a block's. Both count floats.
struct GroupedTap {
  int64_t pixel;
  int64_t weight;
  bool leads;  ///< Whether it is the first of `kNeighbouringTaps` whose vectors follow each other.
};

struct GroupedConvolution {
  GroupedAxis y, x;
  int64_t groups;
  int64_t depth;    ///< The source's channels in a group.
  int64_t outputs;  ///< The target's.
  int64_t area;     ///< Of the kernel.
  bool transposed;  ///< Whether the source's channels are the filter's first axis.

  /// A block is several groups, or a part of one. Several need a plane for each channel of a group, in which each lane
  /// has its own group's. For one, a plane holds a vector of channels as they are, and a tap repeats one lane.
  int64_t groups_per_block, blocks_per_group;
  int64_t planes;

  const GroupedTap* taps;  ///< By horizontal phase, vertical tap, channel of a group and horizontal tap.
};

struct GroupedPatch {
  int64_t image;
  Span ys, xs;  ///< Steps.
  Span blocks;
};

struct GroupedOperands {
  StoredFloats source, target;
  float* planes;  ///< Scratch, which holds rows of pixels by row, then by plane.
  float* line;    ///< Scratch: a vector for each horizontal step of a patch.
};

struct GroupedRoutines {
  int64_t lanes;

  /// The weights of a block are a vector for each channel of a group and each tap.
  void (*pack_filter)(const GroupedConvolution& conv, float* weights, StoredFloats filter, Span blocks);

  /// Writes the sum of the rows of `totals`, each of which has all weights, by way of the scratch `weights`.
  void (*unpack_filter)(const GroupedConvolution& conv, float* weights, double* totals, Rows rows, StoredFloats filter,
                        Span blocks);

  /// Starts to bring a patch into the cache.
  void (*fetch)(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch);

  /// Writes a patch of the target. Meanwhile it fetches the `next` one, which may have no blocks, into the cache.
  void (*convolve)(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch,
                   const GroupedPatch& next, float* weights);

  /// Reads a gradient from the target, and adds to that of the weights. `sums` is scratch for those of one block.
  void (*correlate)(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch,
                    const GroupedPatch& next, float* sums, double* totals);
};

HETU_SIMD_TABLE(GroupedRoutines, grouped_routines)

}  // namespace hetu::simd
