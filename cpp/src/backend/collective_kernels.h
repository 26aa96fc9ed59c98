// The primitives of primitives/distributed/communication.h are the same for every device, so no back end lists them.
#pragma once

#include "backend/backend.h"

namespace hetu {

/// A kernel for the host that blocks until the data, on the device of `source`, has moved.
std::unique_ptr<Kernel> prepare_communication(const KernelSpec& spec, const Instruction& source);

}  // namespace hetu
