#pragma once

#include "compile/passes.h"

namespace hetu {

/// Fills in what a task's kernel has left unsaid of its traffic, and returns all bytes that it reads and writes.
size_t settle_traffic(const Task& task, const Schedule& schedule, KernelTraffic& traffic);

}  // namespace hetu
