#pragma once

namespace hetu {

/// For a process that is about to exit while other threads may still be running graphs. OpenBLAS and oneDNN free their
/// memory at exit, so this waits for the calls into them that are under way. Other threads then sleep at their next.
void prepare_for_exit();

}  // namespace hetu
