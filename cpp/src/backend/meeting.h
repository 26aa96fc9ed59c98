// Meetings of a job's ranks that saving and loading need.
#pragma once

#include <string>
#include <vector>

#include "hetu/core/communicator.h"

namespace hetu {

/// Whether this process has joined other ranks. Asking does not join them.
bool has_joined_job();

/// A barrier at which all members must bring the same `what`. Otherwise the job ends with an error that quotes it.
void meet(const Communicator& group, const std::string& what);

struct RollCall {
  bool all_came = false;           ///< The same on all that came.
  std::vector<std::string> texts;  ///< By rank: what it brought to the last roll call that it came to.
};

/// Finds out whether all ranks of the job make this call, without failing if they do not. It ends when they have, when
/// one waits for something else or has left, or after `patience` seconds.
RollCall roll_call(const std::string& text, double patience);

}  // namespace hetu
