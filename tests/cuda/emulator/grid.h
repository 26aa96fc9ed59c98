// Lets a host compiler build CUDA kernels. Blocks run one after another, and the threads of one are fibers that take
// turns at each barrier and shuffle. Every generated kernel includes this, so it includes next to nothing itself.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#ifndef __global__  // Files that include CUDA's own headers hold no kernel.
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#endif

namespace emulator {

struct Extent {
  unsigned x;
  unsigned y;
};

/// Queues a kernel with a copy of its context, as CUDA copies a kernel's parameters.
void enqueue_grid(void* stream, Extent grid, Extent threads, void (*thread)(const void* context), const void* context,
                  unsigned long bytes);

/// What `<<<grid, block, 0, stream>>>` does: a refusal is left for cudaGetLastError.
template <class Thread>
void launch(void* stream, Extent grid, Extent block, const Thread& thread) {
  static_assert(__is_trivially_copyable(Thread));
  const auto run = [](const void* context) { (*static_cast<const Thread*>(context))(); };
  enqueue_grid(stream, grid, block, run, &thread, sizeof thread);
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
