#pragma once

#include "backend/kernel_support.h"
#include "compile/passes.h"

namespace hetu {

/// The tasks that a joined one stands for.
std::vector<Task> members_of(const Task& joined);

/// The kernel of a joined task, whose `threads` take the members' kernels in turn. Those are made for one thread.
Prepared side_by_side(const Task& joined, std::vector<Prepared> kernels, int threads);

}  // namespace hetu
