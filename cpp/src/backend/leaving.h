#pragma once

#include <atomic>

namespace hetu {

/// Set by a worker that has joined parameter servers, and harmless to repeat. A process that exits calls it before it
/// waits for the other ranks, since those may be waiting at the servers for this worker to finish.
inline std::atomic<void (*)(int status)> leave_servers{nullptr};

/// Set likewise. A barrier that the program asks for calls it first, so that whoever evaluates after the barrier sees
/// what this worker has trained.
inline std::atomic<void (*)()> push_before_barrier{nullptr};

}  // namespace hetu
