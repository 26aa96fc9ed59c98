#pragma once

#include <span>
#include <vector>

#include "hetu/core/communicator.h"

namespace hetu {

/// For each of a group's allreduces of these sizes in bytes, whether a bucket ends with it.
std::vector<bool> bucket_ends(const Communicator& group, std::span<const size_t> sizes);

}  // namespace hetu
