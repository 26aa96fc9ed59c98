#pragma once

#include <cstdint>
#include <optional>

namespace hetu {

/// What `set_random_seed` was last given, if anything.
std::optional<uint64_t> chosen_seed();

}  // namespace hetu
