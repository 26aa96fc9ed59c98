#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// A filter's gradient, from (x, gradient), as the float64 sum of what `prepare`'s kernels give for groups of images.
/// A group has at most `most_pixels`, or is one image. Null if `prepare` returns that.
Prepared prepare_in_image_groups(const KernelSpec& spec, int64_t most_pixels, Prepared (*prepare)(const KernelSpec&));

/// For our own kernels, which add their terms in blocks, and so stay accurate for longer than one running sum does.
inline constexpr int64_t kMostPixelsInBlocks = int64_t{1} << 19;

}  // namespace hetu::cpu_kernels
