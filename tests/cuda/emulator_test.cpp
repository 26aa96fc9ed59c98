// The emulator must catch what it is there to catch.
#include "emulator.h"

#include <gtest/gtest.h>

#include <vector>

namespace {

TEST(EmulatorTest, ShufflesExchangeWithinEachWarp) {
  std::vector<double> sums(128);
  emulator::launch({2, 1}, {32, 2}, [&] {
    const unsigned thread = (blockIdx.x * 2 + threadIdx.y) * 32 + threadIdx.x;
    double sum = thread;
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffU, sum, distance);
    sums[thread] = sum;
  });
  for (size_t thread = 0; thread < sums.size(); ++thread) EXPECT_EQ(sums[thread], 496 + 32 * (thread - thread % 32));
}

std::vector<unsigned> reverse_in_shared_memory(bool synchronize) {
  std::vector<unsigned> result(64);
  std::vector<unsigned> shared(64);
  emulator::launch({1, 1}, {64, 1}, [&] {
    shared[threadIdx.x] = threadIdx.x + 1;
    if (synchronize) __syncthreads();
    result[threadIdx.x] = shared[63 - threadIdx.x];
  });
  return result;
}

TEST(EmulatorTest, AMissingBarrierShows) {
  const std::vector<unsigned> right = reverse_in_shared_memory(true);
  for (unsigned thread = 0; thread < 64; ++thread) EXPECT_EQ(right[thread], 64 - thread);
  EXPECT_NE(reverse_in_shared_memory(false), right);
}

TEST(EmulatorDeathTest, ABarrierThatSomeThreadsSkipAborts) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto kernel = [] {
    if (threadIdx.x < 40) __syncthreads();
  };
  EXPECT_DEATH(emulator::launch({1, 1}, {64, 1}, kernel), "deadlock");
}

TEST(EmulatorDeathTest, AnOverrunIsReported) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  std::vector<float> values(50);
  float* data = values.data();
  EXPECT_DEATH(emulator::launch({1, 1}, {64, 1}, [=] { data[threadIdx.x] = 1; }), "heap-buffer-overflow");
}

}  // namespace
