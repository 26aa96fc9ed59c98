// How the work of a primitive can be cut up. Under mixed precision a CPU takes operands in half precision, and computes
// in float32 on one slice of them at a time.
#pragma once

#include "backend/backend.h"

namespace hetu {

struct Slicing {
  static constexpr int kWhole = -1;

  explicit Slicing(const KernelSpec& spec);

  std::vector<int> axes;  ///< Of each input, then of each output.
  bool sums = false;      ///< Whether the outputs, all whole, are the sums of those of the slices.
};

}  // namespace hetu
