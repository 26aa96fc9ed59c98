// Streams on the CPU: a worker thread each. A forked child has no such threads and works on the caller's.
#pragma once

#include "hetu/core/stream.h"

namespace hetu {

std::unique_ptr<Stream> create_host_stream();
std::unique_ptr<Event> create_host_event();

}  // namespace hetu
