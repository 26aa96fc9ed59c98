// How MPI starts under each launcher.
#pragma once

#include "backend/own_host.h"
#include "backend/rendezvous.h"
#include "backend/transport.h"

namespace hetu::comm {

/// The launcher as it was before this process joined its job, which sets some variables of its own.
Launcher launcher_of_job();

/// Whether this process has only inherited the variables of a rank that started it.
bool is_subprocess_of_rank();

/// Loads MPI, but does not start it. Throws, with the command that would do, if it cannot run under this launcher.
Transport& transport_for(const Launcher& launcher);

/// Does what must precede the start of MPI. Null if the launcher introduces the ranks to each other itself.
Rendezvous* prepare_start(const Launcher& launcher, const Transport& transport);

/// Throws unless the launcher started as many ranks as MPI finds.
void require_launched_size(const Launcher& launcher, int size);

/// Only a clean end would remove MPICH's files in /dev/shm, and a requeued Slurm job hangs on those of its first
/// attempt. Once the host's ranks have all mapped them, or never will, they need no name.
void unlink_shared_memory();

}  // namespace hetu::comm
