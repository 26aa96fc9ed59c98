#include "hetu/core/settings.h"

#include <atomic>
#include <random>

namespace hetu {
namespace {

std::atomic<uint64_t> chosen_seed{0};
std::atomic<bool> seed_is_chosen{false};

}  // namespace

std::string_view version() { return HETU_VERSION; }

void set_random_seed(uint64_t seed) {
  chosen_seed = seed;
  seed_is_chosen = true;
}

uint64_t default_seed() {
  if (seed_is_chosen) return chosen_seed;
  std::random_device entropy;
  return (uint64_t{entropy()} << 32) | entropy();
}

}  // namespace hetu
