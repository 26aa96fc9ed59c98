#include "hetu/core/settings.h"

#include <atomic>
#include <random>

#include "core/seed.h"

namespace hetu {
namespace {

std::atomic<uint64_t> last_seed{0};
std::atomic<bool> seed_is_chosen{false};

}  // namespace

std::string_view version() { return HETU_VERSION; }

void set_random_seed(uint64_t seed) {
  last_seed = seed;
  seed_is_chosen = true;
}

std::optional<uint64_t> chosen_seed() { return seed_is_chosen ? std::optional(last_seed.load()) : std::nullopt; }

uint64_t default_seed() {
  if (seed_is_chosen) return last_seed;
  std::random_device entropy;
  return (uint64_t{entropy()} << 32) | entropy();
}

}  // namespace hetu
