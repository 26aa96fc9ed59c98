#pragma once

#include <functional>
#include <optional>

#include "hetu/core/communicator.h"

namespace hetu {

class ServerClient;
class VariableStore;

/// The workers that save or load one state together: through MPI, or through the servers in a job without it.
class Peers {
 public:
  /// This process alone.
  Peers() = default;

  /// Those of the store's job, less any that have finished with its servers. All of them call it, for one `purpose`.
  Peers(const VariableStore& store, std::string_view purpose);

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  /// Runs `work`, waits until every peer has, and returns what each got. If it threw on any, it throws on all.
  std::vector<std::string> gather(const std::function<std::string()>& work) const;
  void together(const std::function<void()>& work) const;

  /// Only for stores that MPI divides.
  void broadcast(const Tensor& tensor, int root) const;

 private:
  std::vector<std::string> exchange(const std::string& text) const;

  std::string purpose_;
  std::optional<Communicator> communicator_;
  ServerClient* client_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace hetu
