// What the launcher, if there is one, says of the job.
#pragma once

#include "backend/own_host.h"
#include "backend/transport.h"

namespace hetu::comm {

/// What it calls this process, or 0.
int launched_rank();

/// Loads MPI, but does not start it. Throws, with the command that would do, if the launcher cannot start its ranks.
Transport& transport_for_launcher();

/// Throws likewise unless the launcher started as many ranks as MPI finds.
void require_launched_size(int size);

}  // namespace hetu::comm
