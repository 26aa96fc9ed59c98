// CUDA source for a program that ends in reductions over any axes. Sizes and strides are parameters.
#pragma once

#include <string>

#include "backend/program.h"
#include "reductions/totals.h"

namespace hetu::gpu_kernels {

inline constexpr unsigned kReductionThreads = 256;

/// What a generated kernel is specific to.
///
/// A thread stays at one place of the kept axes, and walks over the reduced ones. It takes `lanes` neighbours of the
/// innermost axis at a time, and extents and strides count such packs. A block's x runs along that axis. The grid's x
/// covers the kept places, and its y deals the reduced ones out to chunks; with several, it leaves `Partials`.
///
/// The parameter is 8-byte words: the counts of kept places, of reduced places and of totals; the kept extents and the
/// reduced ones; for each input, stored output and total an address, the stride between lanes, and the strides of
/// those axes; and for each total the addresses of its variances and of its partials.
struct ReductionForm {
  enum class Access : uint8_t { Packed, Repeated, LaneByLane };

  struct Input {
    DType dtype;
    Access access;
    bool steady;  ///< It is the same at all reduced places, and so is read once.
  };

  struct Stored {
    size_t output;  ///< Of the program.
    DType dtype;
    Access access;
  };

  struct Total {
    size_t output;
    DType dtype;
    Rule rule;
    DType terms;  ///< What each term is rounded to.
  };

  std::vector<Input> inputs;
  std::vector<Stored> stored;
  std::vector<Total> totals;
  bool along_rows = false;  ///< Whether the innermost axis is reduced.
  int lanes = 1;
  int kept_rank = 1;
  int reduced_rank = 1;

  size_t operands() const { return inputs.size() + stored.size() + totals.size(); }
  size_t operand_words() const { return 2 + static_cast<size_t>(kept_rank + reduced_rank); }
  size_t first_operand_word() const { return 3 + static_cast<size_t>(kept_rank + reduced_rank); }
  size_t words() const { return first_operand_word() + operands() * operand_words() + 2 * totals.size(); }
};

std::string reduction_source(const Program& program, const ReductionForm& form);

}  // namespace hetu::gpu_kernels
