#pragma once

namespace hetu {

/// Whether the nodes that this thread makes now belong to a branch or a loop.
bool scope_is_open();

}  // namespace hetu
