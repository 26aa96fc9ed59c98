// CUDA source for a row program. Sizes, strides and most constants are parameters, so one kernel serves many plans.
#pragma once

#include <string>

#include "rows/row_form.h"

namespace hetu::gpu_kernels {

/// The kernel's parameter is 8-byte words: the addresses of the inputs, of the outputs (for a sum of columns, of its
/// partial sums) and of the pieces' totals; the pass of this launch, if rows are cut in pieces; and `fixed_words`.
struct RowSource {
  RowSource(const RowProgram& program, const RowForm& form);

  std::string text;
  std::vector<int64_t> fixed_words;
};

}  // namespace hetu::gpu_kernels
