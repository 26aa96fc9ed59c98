// Where a job's ranks find each other if their launcher only tells each its rank, as torchrun and plain srun do.
#pragma once

#include <memory>
#include <vector>

#include "core/launcher.h"
#include "hetu/core/error.h"

namespace hetu {

/// It also notices a rank that dies on another host, which no launcher may be there to do. Every wait has a deadline.
class Rendezvous {
 public:
  /// Returns once all ranks have come.
  static std::unique_ptr<Rendezvous> join(const Launcher& launcher);

  virtual ~Rendezvous() = default;

  /// The same on all ranks, and new for each job.
  virtual std::string token() const = 0;

  /// Each rank's text.
  virtual std::vector<std::string> all_gather(const std::string& text) = 0;

  virtual std::optional<Error> failure() const = 0;

  /// Returns once all ranks have called it.
  virtual void leave() = 0;
};

}  // namespace hetu
