#pragma once

namespace hetu::cuda {

/// Lets collectives on this GPU use NCCL, if the back end was built with it.
void register_nccl(int device);

}  // namespace hetu::cuda
