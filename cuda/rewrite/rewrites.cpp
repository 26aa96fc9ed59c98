#include "rewrite/rewrites.h"

#include "rewrite/fold_draws.h"
#include "rewrite/images.h"
#include "rewrite/products.h"

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  using enum Rewrite::Stage;
  static const std::vector<Rewrite> kRewrites{
      {"trim_images", BeforeMatmulFusion, trim_images},
      {"fuse_bags", BeforeMatmulFusion, fuse_bags},
      {"transpose_pieces", BeforeMatmulFusion, transpose_pieces},
      {"join_squares", AfterMatmulFusion, join_squares},
      {"pad_channels", AfterCasts, pad_channels},
      {"pad_products", AfterCasts, pad_products},
      {"widen_products", AfterCasts, widen_products},
      {"fold_draws", AfterCasts, fold_draws},
      {"fuse_row_programs", AfterCasts, fuse_row_programs},
      {"join_tables", AfterCasts, join_tables},
  };
  return kRewrites;
}

}  // namespace hetu::cuda
