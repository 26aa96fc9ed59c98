#include "rewrite/rewrites.h"

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
      {"fuse_row_programs", Rewrite::Stage::AfterCasts, fuse_row_programs},
  };
  return kRewrites;
}

}  // namespace hetu::cuda
