// The variables of one store that the parameter servers hold.
#pragma once

#include "hetu/runtime/distribution.h"
#include "runtime/servers/het_pipe.h"
#include "runtime/servers/remote_tensor.h"
#include "runtime/servers/server_link.h"
#include "train/remote_variables.h"

namespace hetu {

class Topology;

class ServedVariables : public RemoteVariables {
 public:
  ServedVariables(std::shared_ptr<ServerClient> client, const Distribution& distribution, const Topology& topology);

  ServerClient& client() const { return *client_; }
  ServerLink& link() { return link_; }

  /// Worker 0's. All workers call it.
  uint64_t shared_seed(uint64_t own) const;

  /// Has the servers make those variables which are theirs among `fresh`, the nodes that are new to the store, and
  /// learn the optimizers. `number_of` keys a variable's random values. All workers call it.
  void adopt(const std::vector<Node>& fresh, uint64_t seed, const std::function<uint64_t(const NodeData&)>& number_of);

  bool holds(const NodeData& variable) const override { return tensor({variable.id, 0}) != nullptr; }

  bool holds_table(const NodeData& variable) const override;

  /// For the two states in which a `gradient_sums` node would sum a table of theirs, what this worker keeps instead.
  RowSums* accumulation(StateKey key) const;

  /// Null unless the servers hold that state.
  std::shared_ptr<RemoteTensor> tensor(StateKey key) const;

  /// Returns once the servers have all of this worker's updates, so that their tensors can be read or written.
  void settle() { link_.settle(); }

  /// Drops this worker's copies of the servers' values, after a load. All workers call it.
  void forget();

  /// Made at the first call, which all workers make.
  const HetPipe& het_pipe(const VariableStore& store);

 private:
  void declare(const std::vector<Node>& fresh, uint64_t seed,
               const std::function<uint64_t(const NodeData&)>& number_of);
  void learn_optimizer(const NodeData& training);
  void add(StateKey key, const TensorType& type, int64_t served_key, int state);

  std::shared_ptr<ServerClient> client_;
  const Topology& topology_;
  bool averages_;
  ServerLink link_;
  std::optional<HetPipe> het_pipe_;
  mutable std::mutex mutex_;
  std::map<StateKey, std::shared_ptr<RemoteTensor>> tensors_;
  std::map<StateKey, RowSums*> accumulations_;
};

}  // namespace hetu
