// A worker's direct access to tensors on the parameter servers.
#pragma once

#include <filesystem>
#include <optional>

#include "hetu/core/tensor.h"

namespace hetu {

/// Transfers are asynchronous until `wait`, and those of one tensor keep their order. What is pushed is copied at once.
/// Arrays are on the CPU, and only their counts of elements matter. Any thread may call any method.
class WorkerCommunicator {
 public:
  enum class Kind : uint8_t { Dense, Table, VersionedTable };
  enum class Init : uint8_t { Constant, Uniform, Normal, TruncatedNormal };
  enum class Rule : uint8_t { Sgd, Momentum, Nesterov, AdaGrad, Adam };

  /// A float32 matrix.
  struct TensorOptions {
    Kind kind = Kind::Dense;
    int64_t length = 0;
    int64_t width = 1;
    Init init = Init::Constant;
    double a = 0;  ///< The constant, the lower limit or the mean.
    double b = 0;  ///< The upper limit or the deviation.
    uint64_t seed = 0;

    /// For gradients that a graph pushes. The arguments are the rate, then the momentum; or the accumulator's start and
    /// eps; or both betas and epsilon.
    Rule rule = Rule::Sgd;
    std::vector<double> arguments = {0.01};
  };

  /// The whole tensor, or with `ids` a row for each. Ids may have any dtype, and those that repeat travel once.
  struct Rows {
    Tensor values;
    Tensor ids;
  };

  /// Of this worker's messages.
  struct Traffic {
    int64_t messages = 0;  ///< Those that it sent.
    int64_t bytes_sent = 0;
    int64_t bytes_received = 0;
    int64_t rows_pushed = 0;
    int64_t rows_pulled = 0;
  };

  /// That of this process's worker. It calls `worker_init` if there is none.
  static std::shared_ptr<WorkerCommunicator> get();
  ~WorkerCommunicator();

  int rank() const;
  int nrank() const;

  /// Returns once all workers have called it, and the servers have done all that those asked before.
  void barrier();

  /// All workers call it, and it is a barrier. A tensor that the servers have already keeps its values.
  void init_tensor(int64_t id, const TensorOptions& options);

  /// A push adds to the stored values.
  void push(int64_t id, const Rows& pushed) { push_pull(id, pushed, {}); }
  void pull(int64_t id, const Rows& pulled) { push_pull(id, {}, pulled); }
  void push_pull(int64_t id, const std::optional<Rows>& pushed, const std::optional<Rows>& pulled);
  void wait(int64_t id);

  /// Records of `lengths[i]` floats, which lie one after another in the array. A push adds, to zeros at first. Each
  /// returns a query for `wait_data`.
  int64_t push_data(std::span<const int64_t> keys, const Tensor& values, std::span<const int64_t> lengths);
  int64_t pull_data(std::span<const int64_t> keys, const Tensor& out, std::span<const int64_t> lengths);
  void wait_data(int64_t query);

  /// Makes this worker forget a tensor.
  void clear(int64_t id);
  void clear_on_servers(int64_t id);

  /// This worker writes or reads "<id>_<shard>.dat" for each server: raw floats, in equal runs of rows.
  void save_param(int64_t id, const std::filesystem::path& folder);
  void load_param(int64_t id, const std::filesystem::path& folder);

  Traffic traffic() const;

  /// Starts "loads_<rank>.txt" in the folder. `write_loads` adds each tensor's traffic since the last call.
  void start_record(const std::filesystem::path& folder);
  void write_loads();

 private:
  class State;

  explicit WorkerCommunicator(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace hetu
