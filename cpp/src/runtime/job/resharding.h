// Changes how a tensor that outlives runs lies over the workers.
#pragma once

#include "graph/operator.h"
#include "parallel/sharding.h"
#include "parallel/workers.h"

namespace hetu {

/// The shard at `place` of a whole tensor on the host.
Tensor shard_of(const Tensor& whole, const Sharding& sharding, int place);

/// This worker's shard by `to`, from that by `from`; either is undefined where it has none. All that have one call it.
Tensor reshard(const Tensor& shard, const TensorType& whole, const Sharding& from, const Sharding& to,
               const Workers& workers, const Origin& origin);

}  // namespace hetu
