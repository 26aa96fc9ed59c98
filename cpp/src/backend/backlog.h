#pragma once

namespace hetu {

/// Waits while this process is so far ahead of its receivers that its messages might fill the memory.
void await_backlog();

}  // namespace hetu
