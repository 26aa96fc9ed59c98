// What a kernel tells explanations of the memory that it moves.
#pragma once

#include "backend/kernel_support.h"
#include "core/dry_run.h"

namespace hetu {

/// Of the elements that a view reaches, so that a broadcast counts once.
size_t distinct_bytes(const View& view);

/// Replaces the count of the operands' bytes.
Prepared moving(size_t bytes, Prepared kernel);

/// Adds to it: for another pass over an operand, or for writes and reads of the workspace.
Prepared also_moving(size_t bytes, Prepared kernel);

/// Takes the place of a library's kernel in a dry run, and cannot be launched.
Prepared planned_kernel(size_t workspace_bytes = 0);

}  // namespace hetu
