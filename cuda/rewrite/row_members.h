// Which instructions can be part of a row program, and the one instruction that several of them make.
#pragma once

#include <optional>

#include "rows/row_program.h"

namespace hetu::cuda {

using gpu_kernels::RowRole;
using gpu_kernels::RowSpace;

struct RowRoles {
  std::vector<RowRole> inputs;
  std::vector<RowRole> outputs;
};

/// The space of an instruction that reduces along rows, and that a row program may therefore start from.
std::optional<RowSpace> space_of_seed(const Instruction& instruction);

/// None if the instruction has no place in a program over `space`.
std::optional<RowRoles> roles_in(const RowSpace& space, const Instruction& instruction);

/// About how many nodes it adds to a program.
size_t nodes_of(const Instruction& member);

/// Whether a program over `space` that holds both `member` and the maker of that input needs no memory between them.
bool passes_within(const RowSpace& space, const Instruction& member, size_t input);

/// Instructions in their order, all of whose edges `passes_within`.
struct RowGroup {
  RowSpace space;
  std::vector<Instruction*> members;
};

/// Whether the group is better off as a `kRowProgram`. `wanted` are the members' outputs that others read.
bool gains_from_fusion(const RowGroup& group, const Values& wanted);

/// Emits that program, and returns what stands for each of `wanted`.
Values emit_row_program(const RowGroup& group, const Values& wanted);

}  // namespace hetu::cuda
