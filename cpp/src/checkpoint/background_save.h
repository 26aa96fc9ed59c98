#pragma once

#include <functional>

namespace hetu {

/// Starts `write` on another thread, once the one before it has ended. `wait_for_checkpoint` throws what it throws.
/// A forked child calls it at once instead, since such a process usually ends without running its exit handlers.
void save_in_background(std::function<void()> write);

}  // namespace hetu
