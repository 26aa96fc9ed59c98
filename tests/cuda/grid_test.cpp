// The emulator of kernels must catch what it is there to catch.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <vector>

// After CUDA's headers.
#include "grid.h"

namespace {

template <class Thread>
void run_kernel(emulator::Extent grid, emulator::Extent block, const Thread& thread) {
  emulator::launch(cudaStreamPerThread, grid, block, thread);
  ASSERT_EQ(cudaGetLastError(), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(cudaStreamPerThread), cudaSuccess);
}

TEST(GridTest, ShufflesExchangeWithinEachWarp) {
  std::vector<double> sums(128);
  run_kernel({2, 1}, {32, 2}, [&] {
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
  run_kernel({1, 1}, {64, 1}, [&] {
    shared[threadIdx.x] = threadIdx.x + 1;
    if (synchronize) __syncthreads();
    result[threadIdx.x] = shared[63 - threadIdx.x];
  });
  return result;
}

TEST(GridTest, AMissingBarrierShows) {
  const std::vector<unsigned> right = reverse_in_shared_memory(true);
  for (unsigned thread = 0; thread < 64; ++thread) EXPECT_EQ(right[thread], 64 - thread);
  EXPECT_NE(reverse_in_shared_memory(false), right);
}

TEST(GridTest, AGridPastTheLimitsIsRefused) {
  emulator::launch(cudaStreamPerThread, {1, 65536}, {32, 1}, [] {});
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
}

TEST(GridDeathTest, ABarrierThatSomeThreadsSkipAborts) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto kernel = [] {
    if (threadIdx.x < 40) __syncthreads();
  };
  EXPECT_DEATH(run_kernel({1, 1}, {64, 1}, kernel), "deadlock");
}

TEST(GridDeathTest, AnOverrunIsReported) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  std::vector<float> values(50);
  float* data = values.data();
  EXPECT_DEATH(run_kernel({1, 1}, {64, 1}, [=] { data[threadIdx.x] = 1; }), "heap-buffer-overflow");
}

}  // namespace
