// The roles of a job with parameter servers, which the DMLC_* variables describe. Where none of those is set, the
// launcher's ranks are the workers, and the first on each host also runs a server.
//
// An `init` returns once every role has joined, and may be repeated. A `finish` returns once every role has finished,
// and does nothing without an `init`. Both throw, naming the cause, if a process dies or stays silent for
// `job_timeout`.
#pragma once

namespace hetu {

void scheduler_init();
void scheduler_finish();

/// The server works on threads of its own until the job ends.
void server_init();
void server_finish();

/// A worker that exits without `worker_finish` finishes then if its status is 0, and otherwise fails the job.
void worker_init();
void worker_finish();

/// While this thread waits for other roles it calls `check` a few times a second. If that throws, so does the wait.
void set_interrupt_check(void (*check)());

}  // namespace hetu
