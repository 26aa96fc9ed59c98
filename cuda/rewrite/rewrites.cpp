#include "rewrite/rewrites.h"

#include "rewrite/fold_draws.h"
#include "rewrite/join_squares.h"

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
      {"join_squares", Rewrite::Stage::AfterMatmulFusion, join_squares},
      {"fold_draws", Rewrite::Stage::AfterCasts, fold_draws},
  };
  return kRewrites;
}

}  // namespace hetu::cuda
