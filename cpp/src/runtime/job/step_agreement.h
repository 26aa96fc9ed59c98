// Equal gradients keep replicas equal only if all apply them at one learning rate, and dealt-out rows are each seen
// once only if all are at one position. The messages that announce a step's collectives carry both.
#pragma once

#include "hetu/core/communicator.h"
#include "runtime/data_cursor.h"
#include "runtime/job/feed_types.h"
#include "runtime/job/job.h"

namespace hetu {

class StepAgreement {
 public:
  /// While it lasts, a collective ends the job if its members have other rates or positions.
  class [[nodiscard]] Scope {
   public:
    explicit Scope(std::span<const Communicator> groups) : groups_(groups) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::span<const Communicator> groups_;
  };

  /// One that compares nothing.
  StepAgreement() = default;

  /// For a list that trains. `involved` are the workers of this replica that run it.
  StepAgreement(const Job& job, const std::vector<FedNode>& slots, const ProcessGroup& involved);

  /// Makes the workers' plateau schedules equal, which may change `rates`. Those are by slot.
  Scope begin(std::span<double> rates, const DataCursor& cursor) const;

 private:
  std::vector<std::pair<size_t, const NodeData*>> rate_slots_;
  std::optional<Communicator> all_;
  std::vector<Communicator> groups_;
};

}  // namespace hetu
