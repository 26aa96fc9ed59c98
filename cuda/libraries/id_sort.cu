#include <cub/device/device_radix_sort.cuh>

#include "core/dry_run.h"
#include "driver/status.h"
#include "kernels/platform.h"

namespace hetu::gpu_kernels {
namespace {

// Only unsigned keys may be sorted by their low bits alone. Those of -1, which is no row, come after every id.
void sort_pairs(const IdSort& sort, void* workspace, size_t& bytes, const int64_t* ids, const int64_t* positions,
                int64_t* sorted_ids, int64_t* sorted_positions, cudaStream_t stream) {
  hetu::cuda::check(cub::DeviceRadixSort::SortPairs(workspace, bytes, reinterpret_cast<const uint64_t*>(ids),
                                                    reinterpret_cast<uint64_t*>(sorted_ids), positions,
                                                    sorted_positions, sort.count, 0, sort.bits, stream),
                    "sort ids");
}

}  // namespace

size_t IdSort::workspace_bytes() const {
  // CUB would ask the device. It takes a second copy of both lists, and some counters.
  if (is_dry_run()) return static_cast<size_t>(count) * (2 * sizeof(int64_t) + 1) + (size_t{64} << 10);
  size_t bytes = 0;
  sort_pairs(*this, nullptr, bytes, nullptr, nullptr, nullptr, nullptr, nullptr);
  return bytes;
}

void IdSort::run(Stream& stream, void* workspace, size_t bytes, const int64_t* ids, const int64_t* positions,
                 int64_t* sorted_ids, int64_t* sorted_positions) const {
  sort_pairs(*this, workspace, bytes, ids, positions, sorted_ids, sorted_positions,
             static_cast<cudaStream_t>(native_stream(stream)));
}

}  // namespace hetu::gpu_kernels
