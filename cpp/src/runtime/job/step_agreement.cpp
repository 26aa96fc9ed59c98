#include "runtime/job/step_agreement.h"

#include <algorithm>

#include "backend/meeting.h"
#include "io/checksum.h"
#include "train/optimizer_settings.h"
#include "train/plateau_progress.h"

namespace hetu {

StepAgreement::Scope::~Scope() {
  for (const Communicator& group : groups_) set_step_terms(group, {});
}

StepAgreement::StepAgreement(const Job& job, const std::vector<FedNode>& slots, const ProcessGroup& involved) {
  // HetPipe's replicas do not keep in step.
  if (!job.divided() || job.options.pipeline == Pipeline::HetPipe) return;
  const Topology& topology = *job.topology;
  const auto has_copies = [&](const Node& input) {
    return input.trainable() && !topology.is_per_rank(input.data()) && !topology.on_servers(input.data());
  };
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const NodeData* node = slots[slot].node;
    if (node->op.traits.optimizes && std::ranges::any_of(node->inputs, has_copies))
      rate_slots_.emplace_back(slot, node);
  }
  if (rate_slots_.empty()) return;
  ProcessGroup all;
  for (const int rank : involved) std::ranges::copy(topology.workers.peers(rank), std::back_inserter(all));
  std::ranges::sort(all);
  all_ = Communicator::group(all);
  for (const ProcessGroup& group : {topology.workers.peers(topology.workers.rank()), involved}) {
    if (group.size() > 1) groups_.push_back(Communicator::group(group));
  }
}

StepAgreement::Scope StepAgreement::begin(std::span<double> rates, const DataCursor& cursor) const {
  if (!all_) return Scope({});
  Checksum digest;
  for (const auto& [slot, node] : rate_slots_) {
    const std::shared_ptr<Scheduler> schedule = settings_of(*node).schedule();
    if (auto* plateau = dynamic_cast<ReduceOnPlateauScheduler*>(schedule.get())) {
      const std::string what = "an exchange of its plateau schedule (every replica must have the same learning rates)";
      follow_first_copy(*plateau, gather_numbers(*all_, what, plateau->progress()));
      rates[slot] = plateau->get();
    }
    digest.add(&rates[slot], sizeof(double));
  }
  StepTerms terms{.in_step = true, .first_rate = rates[rate_slots_.front().first], .rates_digest = digest.value};
  if (cursor.batching.replicas > 1) {
    terms.epoch = cursor.point.epoch;
    terms.samples = cursor.point.samples;
  }
  for (const Communicator& group : groups_) set_step_terms(group, terms);
  return Scope(groups_);
}

}  // namespace hetu
