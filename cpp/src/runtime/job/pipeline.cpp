#include "runtime/job/pipeline.h"

#include <algorithm>

#include "hetu/core/communicator.h"
#include "runtime/servers/served_variables.h"

namespace hetu {
namespace {

class ScheduleRun {
 public:
  ScheduleRun(std::vector<MicroBatch>& batches, RunContext& context, VariableStore& store, void (*poll)())
      : batches_(batches), context_(context), store_(store), poll_(poll), count_(static_cast<double>(batches.size())) {
    for (const MicroBatch& batch : batches) {
      const PipelinePlan& plan = *batch.plan->pipeline;
      tensors_.emplace_back(plan.result_count + plan.handovers.size());
    }
    for (const PhaseGraphs::Handover& handover : plan_of(0).handovers) {
      if (handover.mean) sums_.push_back(Tensor::full(handover.type.shape, 0, handover.type.dtype, handover.device));
    }
  }

  void run(Pipeline schedule) {
    const size_t count = batches_.size();
    const size_t depth = schedule == Pipeline::GPipe ? count : static_cast<size_t>(plan_of(0).depth);
    const HetPipe* het_pipe = schedule == Pipeline::HetPipe ? &store_.servers()->het_pipe(store_) : nullptr;
    const size_t stages = store_.job.topology->workers.own_replica().size();
    size_t started = 0;
    for (size_t batch = 0; batch < count; ++batch) {
      while (started < std::min(batch + depth, count)) run_phase(Phase::Forward, started++);
      run_phase(Phase::Backward, batch);
      if (updates_at_once(schedule) || (schedule == Pipeline::OneFOneB && batch + 1 == count))
        run_phase(Phase::Update, batch);
      if (het_pipe != nullptr && ((batch + 1) % stages == 0 || batch + 1 == count)) {
        store_.derived.note_writes_of_all();
        het_pipe->exchange();
      }
      if (schedule != Pipeline::GPipe) tensors_[batch].resize(plan_of(batch).result_count);
    }
    for (size_t batch = 0; schedule == Pipeline::GPipe && batch < count; ++batch) run_phase(Phase::Update, batch);
  }

  std::vector<Result> results(size_t batch) {
    // What only the one update of a run computes is every micro-batch's.
    std::vector<Tensor>& tensors = tensors_[batch];
    for (size_t slot = 0; slot < plan_of(batch).result_count; ++slot) {
      if (!tensors[slot].defined()) tensors[slot] = tensors_.back()[slot].copy_to(tensors_.back()[slot].device());
    }
    return collect_results(batches_[batch].plan->forms, tensors);
  }

 private:
  const PipelinePlan& plan_of(size_t batch) const { return *batches_[batch].plan->pipeline; }

  void run_phase(Phase phase, size_t batch) {
    const PipelinePlan& plan = plan_of(batch);
    const auto index = static_cast<size_t>(phase);
    std::vector<Tensor*> places;
    for (Tensor& tensor : tensors_[batch]) places.push_back(&tensor);
    std::vector<void*>& addresses = context_.feeds.addresses = batches_[batch].feeds.addresses;
    addresses.push_back(&count_);
    auto sum = sums_.begin();
    for (size_t i = 0; i < plan.handovers.size(); ++i) {
      Tensor*& place = places[plan.result_count + i];
      if (plan.handovers[i].mean) place = &*sum++;
      addresses.push_back(place->data());
    }
    const std::vector<Result> made = context_.replay(plan.phases[index], store_.derived, poll_);
    for (size_t i = 0; i < made.size(); ++i) *places[plan.results[index][i]] = made[i].tensor;
    if (phase != Phase::Backward) return;
    // Activations are dropped as soon as can be.
    for (size_t i = 0; i < plan.handovers.size(); ++i) {
      if (!plan.handovers[i].updates) *places[plan.result_count + i] = {};
    }
  }

  std::vector<MicroBatch>& batches_;
  RunContext& context_;
  VariableStore& store_;
  void (*poll_)();
  double count_;
  std::vector<std::vector<Tensor>> tensors_;  // by micro-batch: its results, then its handovers
  std::vector<Tensor> sums_;
};

}  // namespace

std::vector<std::vector<Result>> run_schedule(Pipeline schedule, std::vector<MicroBatch>& batches, RunContext& context,
                                              VariableStore& store, void (*poll)()) {
  // Even after a phase that talks to nobody, this worker would be some micro-batches apart from the others.
  try {
    ScheduleRun run(batches, context, store, poll);
    run.run(schedule);
    std::vector<std::vector<Result>> results;
    results.reserve(batches.size());
    for (size_t batch = 0; batch < batches.size(); ++batch) results.push_back(run.results(batch));
    return results;
  } catch (const Error& error) {
    if (store.job.divided()) fail_job(error.what());
    throw;
  } catch (...) {
    if (store.job.divided()) fail_job("its pipeline was interrupted, or a function that it called failed");
    throw;
  }
}

}  // namespace hetu
