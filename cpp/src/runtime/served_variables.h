// The variables of one store that the parameter servers hold.
#pragma once

#include "hetu/runtime/distribution.h"
#include "runtime/remote_tensor.h"
#include "runtime/server_link.h"
#include "train/remote_variables.h"

namespace hetu {

class ServedVariables : public RemoteVariables {
 public:
  /// Whether the servers hold a trainable variable. It is a table if a node looks rows up in it.
  using Choice = std::function<bool(const NodeData& variable, bool table)>;

  ServedVariables(std::shared_ptr<ServerClient> client, const Distribution& distribution, Choice choice);

  ServerClient& client() const { return *client_; }
  ServerLink& link() { return link_; }

  /// Worker 0's. All workers call it.
  uint64_t shared_seed(uint64_t own) const;

  /// Has the servers make those variables of `fresh`, the part of `order` that is new to the store, which are theirs,
  /// and learn the optimizers. The first variable of `fresh` has the number `number`. All workers call it.
  void adopt(const std::vector<Node>& order, const std::vector<Node>& fresh, uint64_t seed, uint64_t number);

  bool holds(const NodeData& variable) const override { return tensor({variable.id, 0}) != nullptr; }

  /// Null unless the servers hold that state.
  std::shared_ptr<RemoteTensor> tensor(StateKey key) const;

  /// Returns once the servers have all of this worker's updates, so that their tensors can be read or written.
  void settle() { link_.settle(); }

  /// Drops this worker's copies of the servers' values, after those have been overwritten.
  void forget() { link_.forget(); }

 private:
  void declare(const std::vector<Node>& order, const std::vector<Node>& fresh, uint64_t seed, uint64_t number);
  void learn_optimizer(const NodeData& training);
  void add(StateKey key, const TensorType& type, int64_t served_key, int state);

  std::shared_ptr<ServerClient> client_;
  Choice choice_;
  ServerLink link_;
  mutable std::mutex mutex_;
  std::map<StateKey, std::shared_ptr<RemoteTensor>> tensors_;
};

}  // namespace hetu
