// Replicas stay equal because they start equal and take equal steps. This guards the other ways to change a variable.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "graph/basic_primitives.h"

namespace hetu {

class VariableStore;

/// The store's values must be locked during every call.
class ReplicaCheck {
 public:
  explicit ReplicaCheck(const VariableStore& store) : store_(store) {}

  /// Finds the frozen variables that start with other values on other replicas. All workers call it.
  void find_divided_data();

  /// Whether it is one of those, in which a program keeps the data that it has divided by hand.
  bool is_divided_data(StateKey key) const { return divided_data_.contains(key); }

  /// Whether the program or its graph has declared that variable to be each rank's own.
  bool is_per_rank(StateKey key) const;

  /// Under `parallel` the constants among these must be equal on all workers, which all call it.
  void compare_constants(const std::vector<Node>& nodes) const;

  enum class Watch : uint8_t { Trainable, AlsoFrozen };

  /// Call it before anything but a training step may write that state.
  void before_write(StateKey key, Watch watch);

  /// Under `parallel` every worker joins the comparison, even if it has no shard of what is loaded.
  void before_load();

  /// If such writes have changed anything, the other replicas must have changed alike, or the job ends.
  void before_training() {
    if (pending_) compare();
  }

  /// For when all workers have loaded one checkpoint.
  void forget();

 private:
  void compare();
  void compare_copies();  ///< Under `parallel`, where all workers make the same calls.

  const VariableStore& store_;
  std::set<StateKey> divided_data_;
  std::atomic<bool> pending_ = false;
  std::mutex mutex_;
  std::map<StateKey, uint64_t> checksums_;  // from when the replicas were last equal
};

}  // namespace hetu
