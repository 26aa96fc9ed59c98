#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hetu/parallel/parallel.h"

namespace hetu {

/// What a run would do. The counts are those of a steady run: they leave out the steps that run only after weights
/// have changed, and take in every branch, and one pass of each `while_loop`.
struct Explanation {
  /// Of one step, or of all that have the same primitive and kernel.
  struct Cost {
    std::string primitive;
    std::string kernel;
    int64_t steps = 1;
    size_t bytes = 0;       ///< Read and written.
    size_t cast_bytes = 0;  ///< The part of those that only converts between dtypes.
    double flops = 0;
  };

  std::vector<std::string> steps;
  std::vector<Cost> costs;             ///< One for each step.
  std::vector<Cost> totals;            ///< By primitive and kernel, with the most bytes first.
  std::vector<std::string> fallbacks;  ///< The steps, also of loops, that do not get a GPU library's kernel, and why.
  size_t arena_bytes = 0;
  size_t peak_bytes = 0;  ///< The arena, and the state, feeds and results that the run uses, on all devices.
  size_t bytes_moved = 0;
  size_t cast_bytes = 0;
  size_t bytes_sent = 0;  ///< By this process to others.
  double flops = 0;       ///< Of the dense products and convolutions.
  int64_t launches = 0;   ///< Of CUDA graphs, and of the GPU's steps outside them.
  int64_t waits = 0;      ///< Of the host for a GPU.

  /// Under `Distribution::parallel`: the one in use, and an estimate of this worker's time, waits included.
  std::optional<Parallel> parallel;
  double seconds = 0;

  /// What had to be assumed of a device that was not asked; else empty.
  std::string assumptions;

  /// Pairs of steps, of which the second reads or adds to what the first wrote.
  std::vector<std::pair<size_t, size_t>> edges;

  /// The counts, and the steps.
  std::string str() const;

  /// The counts, and a table of `totals`.
  std::string summary() const;
};

}  // namespace hetu
