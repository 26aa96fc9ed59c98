#pragma once

#include "hetu/graph/node.h"
#include "hetu/runtime/distribution.h"

namespace hetu {

class VariableStore;
struct ExecutorOptions;

/// What executors work on: variables, optimizers' moments, the seed, and this process's part in a job. Copies share it.
class State {
 public:
  /// Creates the variables that `nodes` need, where those nodes want them. Of the options it takes `device`, `seed`
  /// and `distribution`.
  State(const std::vector<Node>& nodes, const ExecutorOptions& options);

  /// None for a process that works alone.
  std::optional<WorkerRole> role() const;

  /// The one in use, with all its degrees. None without the option, and until an automatic one has been chosen.
  std::optional<Parallel> parallel() const;

  /// Whether this process has the variable, or a shard of it.
  bool holds(const Node& variable) const;
  /// What state dicts and checkpoints call a variable.
  std::string name_of(const Node& variable) const;
  /// How many keys of a dynamic table have a row, here or on the servers.
  int64_t row_count(const Node& table) const;

  Device device() const;
  uint64_t seed() const;

  /// What the next backward pass starts from: 1 unless `Precision` scales the loss.
  double loss_scale() const;

  /// The very memory of a variable, which runs read and update. From then on, packed weights are not kept between runs.
  Tensor live_value(const Node& variable) const;

  /// For the library's own use.
  VariableStore& store() const { return *store_; }

 private:
  std::shared_ptr<VariableStore> store_;
};

}  // namespace hetu
