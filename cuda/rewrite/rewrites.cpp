#include "rewrite/rewrites.h"

#include "rewrite/images.h"

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
      {"trim_images", Rewrite::Stage::BeforeMatmulFusion, trim_images},
      {"pad_channels", Rewrite::Stage::AfterCasts, pad_channels},
  };
  return kRewrites;
}

}  // namespace hetu::cuda
