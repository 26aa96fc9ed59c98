#include "cpu/kernels/normalization/channel_work.h"

#include <numeric>

namespace hetu::cpu_kernels {
namespace {

/// With fewer, the work for each column would outweigh that on the rows.
constexpr int64_t kFewestRows = 24;

/// A divisor of `pixels` that makes rows of several whole vectors, or else fairly long ones.
int64_t fold_for(int64_t pixels, int64_t channels) {
  constexpr int64_t kLanes = simd::kMaxVectorBytes / sizeof(float);
  int64_t best = 1;
  for (int64_t fold = 1; fold * channels <= 32 * kLanes && fold * kFewestRows <= pixels; ++fold) {
    if (pixels % fold != 0) continue;
    best = fold;
    if (fold * channels >= 8 * kLanes && fold * channels % kLanes == 0) break;
  }
  return best;
}

}  // namespace

ChannelWork::ChannelWork(const KernelSpec& spec, WorkspaceLayout& layout) {
  constexpr int64_t kTile = 1024;
  constexpr int64_t kLine = simd::kMaxVectorBytes / sizeof(double);
  const Shape& shape = spec.inputs[0].shape();
  const bool by_sample = spec.attributes.has("groups");
  const int64_t pixels = shape.slice(2).elements() * (by_sample ? 1 : shape[0]);
  samples = by_sample ? shape[0] : 1;
  channels = shape[1];
  groups = by_sample ? spec.attributes.integer("groups") : channels;
  group_size = channels / groups;
  fold = fold_for(pixels, channels);
  rows = pixels / fold;
  width = fold * channels;
  tile_rows = ceil_div(kTile, width);

  // Samples are cut until the threads get equal shares, or at least four pieces each.
  const int64_t wanted = parts_for(shape.elements(), kGrain, spec.threads);
  const int64_t cuts =
      std::min(wanted / std::gcd(samples, wanted), ceil_div(4 * wanted, std::max<int64_t>(samples, 1)));
  pieces_ = static_cast<int>(std::max<int64_t>(std::min(cuts, rows / kFewestRows), 1));
  parts = static_cast<int>(std::clamp<int64_t>(samples * pieces_, 1, wanted));
  concluding_parts_ = parts_for(samples * pieces_ * width, kGrain / 8, parts);
  for (int piece = 0; piece < pieces_; ++piece)
    piece_rows_.push_back(static_cast<double>(share_of(rows, piece, pieces_).size()));
  sums_stride_ = ceil_div(2 * width, kLine) * kLine;
  sums_ = layout.add<double>(sums_stride_ * (pieces_ == 1 ? parts : samples * pieces_));
}

}  // namespace hetu::cpu_kernels
