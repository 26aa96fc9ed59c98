#include "rewrite/rewrites.h"

<<<<<<< HEAD
<<<<<<< HEAD
#include "rewrite/fold_draws.h"
#include "rewrite/join_squares.h"
=======
#include "rewrite/images.h"
>>>>>>> wip-images
=======
#include "rewrite/products.h"
>>>>>>> wip-libraries

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
<<<<<<< HEAD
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
=======
      {"pad_products", Rewrite::Stage::AfterCasts, pad_products},
      {"widen_products", Rewrite::Stage::AfterCasts, widen_products},
>>>>>>> wip-libraries
  };
  return kRewrites;
}

}  // namespace hetu::cuda
