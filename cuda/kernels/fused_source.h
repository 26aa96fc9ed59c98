// CUDA source for an elementwise program. Sizes, strides and constants are parameters, so one kernel serves many plans.
#pragma once

#include <string>

#include "backend/program.h"

namespace hetu::gpu_kernels {

/// What a generated kernel is specific to.
///
/// Its parameter is 8-byte words, which `Parameters` in the source names. Operands are numbered inputs first.
struct FusedForm {
  enum class Access : uint8_t {
    Uniform,
    Contiguous,
    Strided,
    Drawn,  ///< Random numbers. Its address is the seed's, and its strides lead to places in the sequence.
  };

  struct Operand {
    DType dtype;
    Access access = Access::Contiguous;

    bool has_strides() const { return access == Access::Strided || access == Access::Drawn; }
  };

  std::vector<Operand> operands;
  int rank = 1;
  int items = 1;              ///< Sets of tensors in one launch. Only a lone one has strides.
  bool long_indices = false;  ///< Whether 32 bits are too few for its counts and offsets.

  /// The elements that a thread takes at once: 16 bytes of the narrowest operand, but at most 32 of the widest.
  int64_t lanes() const;

  size_t common_words(const Program& program) const;
  size_t item_words() const { return operands.size() + 2; }
  size_t words(const Program& program) const {
    return common_words(program) + static_cast<size_t>(items) * item_words();
  }
};

std::string fused_source(const Program& program, const FusedForm& form);

}  // namespace hetu::gpu_kernels
