#include "rewrite/rewrites.h"

<<<<<<< HEAD
#include "rewrite/fold_draws.h"
#include "rewrite/join_squares.h"
=======
#include "rewrite/images.h"
>>>>>>> wip-images

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
<<<<<<< HEAD
<<<<<<< HEAD
      {"join_squares", Rewrite::Stage::AfterMatmulFusion, join_squares},
      {"fold_draws", Rewrite::Stage::AfterCasts, fold_draws},
=======
      {"trim_images", Rewrite::Stage::BeforeMatmulFusion, trim_images},
      {"pad_channels", Rewrite::Stage::AfterCasts, pad_channels},
>>>>>>> wip-images
=======
      {"fuse_row_programs", Rewrite::Stage::AfterCasts, fuse_row_programs},
>>>>>>> wip-rows
  };
  return kRewrites;
}

}  // namespace hetu::cuda
