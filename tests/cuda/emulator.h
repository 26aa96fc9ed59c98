// Lets a host compiler build CUDA kernels. Blocks run one after another, and the threads of one are fibers that take
// turns at each barrier and shuffle. Every generated kernel includes this, so it includes next to nothing itself.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

namespace emulator {

struct Extent {
  unsigned x;
  unsigned y;
};

void run_grid(Extent grid, Extent threads, void (*thread)(const void* context), const void* context);

template <class Thread>
void launch(Extent grid, Extent block, const Thread& thread) {
  run_grid(grid, block, [](const void* context) { (*static_cast<const Thread*>(context))(); }, &thread);
}

}  // namespace emulator

extern emulator::Extent gridDim;
extern emulator::Extent blockDim;
extern emulator::Extent blockIdx;
extern emulator::Extent threadIdx;

/// Both abort the process if a thread that should take part never does.
void __syncthreads();
double __shfl_xor_sync(unsigned mask, double value, int distance);

inline unsigned long long atomicCAS(unsigned long long* address, unsigned long long expected,
                                    unsigned long long value) {
  const unsigned long long old = *address;
  if (old == expected) *address = value;
  return old;
}
// NOLINTEND(bugprone-reserved-identifier)
