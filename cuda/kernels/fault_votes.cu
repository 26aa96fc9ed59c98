// How the members of a collective tell each other of bad data, with no help from their hosts.
#include "kernels/fault.cuh"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {

void vote_on_fault(Stream& stream, const Fault* fault, int32_t* vote) {
  for_each(stream, 1, [=] __device__(int64_t) { *vote = fault->step != Fault::kNone ? 1 : 0; });
}

void count_votes(Stream& stream, const int32_t* votes, const volatile int32_t* aborted, Fault* fault, int64_t step) {
  const FaultWord word({.fault = fault, .step = step});
  for_each(stream, 1, [=] __device__(int64_t) {
    if ((*votes != 0 || *aborted != 0) && word.claim()) word.describe(0);
  });
}

}  // namespace hetu::gpu_kernels
