// What the kernels need of CUDA's runtime, whose headers would clash with the tests' emulator.
#pragma once

#include <functional>
#include <string>

#include "hetu/core/stream.h"

namespace hetu::gpu_kernels {

struct Extent {
  unsigned x = 1;
  unsigned y = 1;
};

/// The stream's cudaStream_t.
void* native_stream(Stream& stream);

/// Throws if the launch just made was refused.
void check_launch();

void clear(Stream& stream, void* data, size_t bytes);

/// Launches the kernel `fused` of a generated source. Its one parameter is copied from `parameters`.
using Generated = std::function<void(Stream& stream, Extent grid, Extent block, void* parameters)>;

Generated load_generated(const std::string& source);

/// A stable sort of ids, which have `bits` significant bits, that carries each one's position along.
struct IdSort {
  int64_t count;
  int bits;

  size_t workspace_bytes() const;
  void run(Stream& stream, void* workspace, size_t bytes, const int64_t* ids, const int64_t* positions,
           int64_t* sorted_ids, int64_t* sorted_positions) const;
};

}  // namespace hetu::gpu_kernels
