#include "hetu/runtime/state.h"

#include "hetu/runtime/executor.h"
#include "ops/variable.h"
#include "runtime/variable_store.h"

namespace hetu {

State::State(const std::vector<Node>& nodes, const ExecutorOptions& options) {
  const std::vector<Node> order = topological_order(nodes);
  store_ = std::make_shared<VariableStore>(Job(order, options));
  std::vector<Node> variables = order;
  std::erase_if(variables, [](const Node& node) { return !is_variable(node.data()); });
  const StateLock::Hold hold(store_->lock, StateLock::Access::Read);
  store_->adopt(variables, true);
  store_->keep(variables, {});
  store_->note_uses(nodes);
  store_->replicas.find_divided_data();
}

std::optional<WorkerRole> State::role() const { return store_->job.role; }

std::optional<Parallel> State::parallel() const {
  const Job& job = store_->job;
  if (!job.options.parallel) return std::nullopt;
  if (job.is_settled()) return job.topology->arrangement()->strategy.degrees;
  if (job.options.parallel->is_automatic) return std::nullopt;
  return Strategy(*job.options.parallel, job.topology->workers.size()).degrees;
}

bool State::holds(const Node& variable) const { return store_->find({variable.id(), 0}).defined(); }
Device State::device() const { return store_->default_device(); }

uint64_t State::seed() const {
  const StateLock::Hold hold(store_->lock, StateLock::Access::Read);
  return store_->seed();
}

double State::loss_scale() const {
  const StateLock::Hold hold(store_->lock, StateLock::Access::Read);
  return store_->loss_scale();
}

Tensor State::live_value(const Node& variable) const {
  Tensor tensor = is_variable(variable.data()) ? store_->find({variable.id(), 0}) : Tensor();
  require(tensor.defined(), ErrorKind::Value, "{} is no variable that this executor holds", variable.data());
  require(store_->job.is_settled(), ErrorKind::Value,
          "{} has no place for good before the first run that trains. Use state_dict or load_state_dict",
          variable.data());
  store_->expose({variable.id(), 0});
  store_->replicas.before_write({variable.id(), 0}, ReplicaCheck::Watch::Trainable);
  return tensor;
}

}  // namespace hetu
