#pragma once

#include "core/driver.h"

namespace hetu::cuda {

/// Times streams with events, which the GPU stamps itself. A host function would stall the stream that it measures.
std::unique_ptr<Stopwatch> start_stopwatch(int device);

}  // namespace hetu::cuda
