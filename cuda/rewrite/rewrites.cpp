#include "rewrite/rewrites.h"

#include "rewrite/products.h"

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
      {"pad_products", Rewrite::Stage::AfterCasts, pad_products},
      {"widen_products", Rewrite::Stage::AfterCasts, widen_products},
  };
  return kRewrites;
}

}  // namespace hetu::cuda
