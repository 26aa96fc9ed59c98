// HetPipe: each replica of a pipeline trains its own weights, and the servers add up how far those have moved.
#pragma once

#include "backend/server_client.h"

namespace hetu {

class VariableStore;

class HetPipe {
 public:
  /// Gives the servers the store's trainable variables. All workers call it. Each change counts `scale` times.
  HetPipe(std::shared_ptr<ServerClient> client, const VariableStore& store, double scale);
  HetPipe(const HetPipe&) = delete;
  HetPipe& operator=(const HetPipe&) = delete;
  ~HetPipe();

  /// Pushes the changes of this worker's variables since it last did, and overwrites them with the servers' values.
  void exchange() const;

  /// Overwrites the servers' values with the first replica's. All workers call it.
  void restart() const;

 private:
  struct Weight {
    int64_t key;
    Tensor local;
    Tensor pulled;  ///< On the host.
  };

  std::shared_ptr<ServerClient> client_;
  double scale_;
  bool first_replica_;
  std::vector<int64_t> keys_;    // of all stages
  std::vector<Weight> weights_;  // of this one
};

}  // namespace hetu
