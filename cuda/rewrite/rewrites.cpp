#include "rewrite/rewrites.h"

namespace hetu::cuda {

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> kRewrites{
  };
  return kRewrites;
}

}  // namespace hetu::cuda
