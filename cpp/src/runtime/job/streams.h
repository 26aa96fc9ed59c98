// Replicas whose streams of batches differ in length go on together until the longest ends.
#pragma once

#include "runtime/cached_plan.h"

namespace hetu {

/// What the replicas tell each other before each training run of one group.
class StreamAgreement {
 public:
  explicit StreamAgreement(const Job& job);
  StreamAgreement(const StreamAgreement&) = delete;
  StreamAgreement& operator=(const StreamAgreement&) = delete;
  ~StreamAgreement();

  /// See `Executor::any_replica_has_batch`. The answer holds until `note_run`, so a run that was refused can be tried
  /// again.
  bool agree(const std::vector<Node>& fetches, const std::vector<Feed>& feeds, const std::vector<Node>& ran_out);

  /// Makes the plan for the agreed run weigh this replica's batch.
  void apply(PlanOptions& options) const;

  /// `feeds`, and zeros for the streams that have never had a batch here. None if there are no such streams.
  std::optional<std::vector<Feed>> completed(const std::vector<Feed>& feeds) const;

  void note_run() { agreed_ = false; }

 private:
  class Progress;

  std::vector<std::string> gather(const std::string& own) const;
  void make_zeros(const std::vector<Node>& placeholders, const std::string& types);

  const Job& job_;
  bool started_ = false;
  bool agreed_ = false;
  std::optional<double> share_;
  std::vector<int64_t> stand_ins_;
  std::vector<Feed> zeros_;
  std::unique_ptr<Progress> progress_;  // if the workers do not wait for each other
};

}  // namespace hetu
