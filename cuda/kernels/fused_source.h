// CUDA source for an elementwise program. Sizes, strides and constants are parameters, so one kernel serves many plans.
#pragma once

#include <string>

#include "backend/program.h"
#include "backend/view.h"

namespace hetu::gpu_kernels {

/// What a generated kernel is specific to.
///
/// Its parameter is 8-byte words: the program's constants and one spare, the address of the fault word and the step's
/// number, then `items` items, of which `blockIdx.y` picks one. An item is the addresses of the inputs and the outputs;
/// the count of elements; how many of those may be moved `lanes` at a time; `rank` extents; and `rank` strides for each
/// strided input, and one spare.
struct FusedForm {
  std::vector<DType> dtypes;  ///< Of the inputs, then of the outputs.
  std::vector<Reading> readings;
  int rank = 1;
  int items = 1;

  /// As many as make 16 bytes of the widest operand.
  int64_t lanes() const;
  size_t item_words() const;
  size_t words(const Program& program) const;
};

std::string fused_source(const Program& program, const FusedForm& form);

}  // namespace hetu::gpu_kernels
