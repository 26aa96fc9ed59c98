#pragma once

namespace hetu {

/// The seconds that a wait for another process may last: the last that was set, else `HETU_TIMEOUT`, else 300.
double job_timeout();
void set_job_timeout(double seconds);

}  // namespace hetu
