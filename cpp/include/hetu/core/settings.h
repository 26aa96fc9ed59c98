#pragma once

#include <cstdint>
#include <string_view>

namespace hetu {

std::string_view version();

/// The threads that a CPU kernel may use: at first `OMP_NUM_THREADS`, else the cores of the process's affinity
/// mask, up to its container's CPU quota. Always 1 in a forked child.
int num_threads();
void set_num_threads(int threads);

/// Sets the seed of the executors that are made later without one of their own.
void set_random_seed(uint64_t seed);

/// That seed; until one is set, a new random number at each call.
uint64_t default_seed();

}  // namespace hetu
