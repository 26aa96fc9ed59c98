#pragma once

#include <atomic>
#include <shared_mutex>

#include "ps/wire/operation.h"
#include "tables/changed_rows.h"

namespace hetu::ps {

class DynamicShard;
class ShardOptimizer;

/// For each worker, whether it has finished.
using Finished = std::vector<std::atomic<bool>>;

/// An update failed half way, so that the job cannot go on.
struct LostUpdate : Error {
  explicit LostUpdate(const Error& cause) : Error(cause) {}
};

/// One server's rows of one tensor, with the workers' clocks. Pulls overlap, and other operations take turns.
class Shard {
 public:
  Shard(const ServedTensor& tensor, int server, int servers, const Finished& finished);
  ~Shard();

  /// Throws unless a push, pull or write fits the shard.
  void check(const Operation& op) const;

  void set_rule(const ServedRule& rule);
  void write(const Operation& op);

  // As `KeyedRows` has them.
  void list(const Operation& op, Writer& reply) const;
  void watch();
  void reset(const Operation& op);

  /// These return a worker that they must wait for, and then have done nothing. `message` holds the op's values.
  std::optional<int> push(int worker, Operation& op, const std::shared_ptr<const void>& message);
  std::optional<int> pull(int worker, const Operation& op, Writer& reply) const;

  /// A worker for whose push that of `worker` is still held back.
  std::optional<int> holding_back(int worker) const;

  /// Nobody waits for that worker's steps from now on. Returns whether no worker wants the shard any more.
  bool release(int worker);

  const ServedTensor tensor;

 private:
  struct Piece {
    Operation op;
    std::shared_ptr<const void> message;
  };
  using Pieces = std::vector<Piece>;

  struct Pusher {
    int64_t clock = 0;
    Pieces arriving;
    size_t arriving_bytes = 0;
    Pieces held;  ///< Of the step that `clock` counted last.
    bool released = false;
  };

  const Tensor& state_for(const Operation& op) const;

  bool has_left(size_t worker) const { return pushers_[worker].released || finished_[worker]; }

  /// The first worker that has not left and whose clock is below `clock`.
  std::optional<int> behind(int64_t clock) const;

  void apply_held();
  /// `clock` is that of the worker whose step the pieces end, or 0.
  void apply(const Pieces& pieces, int64_t clock);
  void apply_gradient(std::span<const Operation* const> pushes);
  void count_updates(const Operation& op);
  void pull_newer(const Operation& op, Writer& reply) const;

  const Finished& finished_;
  mutable std::shared_mutex mutex_;
  std::unique_ptr<DynamicShard> dynamic_;
  int64_t first_step_ = 0;  // of that table, at the clock 0
  // The next five are for any other tensor.
  std::optional<ChangedRows> changed_;
  Tensor values_;
  Tensor versions_;  // int64, less `whole_updates_`
  uint64_t whole_updates_ = 0;
  std::unique_ptr<ShardOptimizer> optimizer_;
  std::vector<Pusher> pushers_;
};

}  // namespace hetu::ps
