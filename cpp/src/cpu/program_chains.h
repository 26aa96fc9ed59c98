#pragma once

#include <optional>

#include "backend/program.h"
#include "cpu/simd/program_routines.h"

namespace hetu::cpu_kernels {

/// A program's operations, in an order that keeps results in the accumulator. Values are numbered as in a `Program`.
struct ProgramChains {
  struct Link {
    std::optional<Elementwise> function;  ///< None for a load of an input.
    std::array<int, 3> operands;
    simd::Form form = simd::Form::First;
    bool absorbed = false;  ///< Whether it is a product that the next link's code computes.
  };

  std::vector<Link> links;
  std::vector<int> outputs;
};

/// `narrow` says which inputs must be converted.
ProgramChains chains_of(const Program& program, const simd::ProgramRoutines& routines, const std::vector<bool>& narrow);

}  // namespace hetu::cpu_kernels
