// MPICH and its relatives ask their launcher for each other's addresses, in the protocol PMI-1. Where the launcher does
// not speak that, a thread of the rank itself answers, from what the ranks exchange at their rendezvous.
#pragma once

#include "backend/rendezvous.h"

namespace hetu::comm {

/// Sets the variables by which MPI finds that thread. The rendezvous must last as long as the process.
void serve_pmi(Rendezvous& rendezvous, const Launcher& launcher);

}  // namespace hetu::comm
