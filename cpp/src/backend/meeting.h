// Meetings of a job's ranks that saving, loading and training need.
#pragma once

#include <string>
#include <vector>

#include "hetu/core/communicator.h"

namespace hetu {

/// Whether this process has joined other ranks. Asking does not join them.
bool has_joined_job();

/// A barrier at which all members must bring the same `what`. Otherwise the job ends with an error that quotes it.
void meet(const Communicator& group, const std::string& what);

/// Likewise, and gives each member's numbers in turn. All bring equally many.
std::vector<double> gather_numbers(const Communicator& group, const std::string& what, const std::vector<double>& own);

/// What the ranks that take one training step must have in common.
struct StepTerms {
  bool in_step = false;
  double first_rate = 0;
  uint64_t rates_digest = 0;
  int64_t epoch = 0;  ///< With `samples`, the position in loaders that are dealt out.
  int64_t samples = 0;
};

/// From now on the group's collectives end the job if another member is in a step with other terms.
void set_step_terms(const Communicator& group, const StepTerms& terms);

/// What a rank tells the others of a step whose collectives they might record. NCCL demands that all members record
/// together, and replay only what they have recorded together. A group numbers its meetings from 1.
struct SharedStep {
  int64_t collectives = 0;  ///< None if it is not to be recorded.
  int64_t last_run = 0;     ///< The meeting at which this rank last began it.
  int64_t recorded_at = 0;
};

/// How the members of a group carry out a collective on their GPUs. All get the same answer.
enum class Route : uint8_t {
  ThroughHost,
  Queue,
  Record,  ///< All have run this very step together, and so need not meet again for its other collectives.
  Replay,
};

struct RollCall {
  bool all_came = false;           ///< The same on all that came.
  std::vector<std::string> texts;  ///< By rank: what it brought to the last roll call that it came to.
};

/// Finds out whether all ranks of the job make this call, without failing if they do not. It ends when they have, when
/// one waits for something else or has left, or after `patience` seconds.
RollCall roll_call(const std::string& text, double patience);

}  // namespace hetu
