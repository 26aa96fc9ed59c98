// What an optimizer shares with its training nodes, and how checkpoints hold their learning rates.
#pragma once

#include <map>
#include <mutex>

#include "graph/operator.h"
#include "hetu/core/state_dict.h"
#include "hetu/train/schedules.h"

namespace hetu {

struct UpdateRule;

/// A learning rate: the program's schedule, and perhaps a number that was assigned in its place during training.
class RateSource {
 public:
  /// The one that counts now.
  std::shared_ptr<Scheduler> current() const;

  /// Null unless a number has taken the schedule's place.
  std::shared_ptr<FixedScheduler> by_hand() const;

  double rate_for_run();

  void set_schedule(std::shared_ptr<Scheduler> schedule);
  void set_by_hand(double rate);

 private:
  friend class SavedRates;

  std::shared_ptr<Scheduler> schedule() const;
  void resume_by_hand(std::optional<double> saved);

  mutable std::mutex mutex_;
  std::shared_ptr<Scheduler> schedule_;
  std::shared_ptr<FixedScheduler> by_hand_;
  bool unused_ = false;  // no run has read `by_hand_` yet
};

/// That of a group of parameters has only a rate.
struct OptimizerSettings : Payload {
  std::shared_ptr<Scheduler> schedule() const { return rate.current(); }

  const UpdateRule* rule = nullptr;
  std::map<std::string_view, double> hyper;
  std::atomic<bool> has_nodes = false;  ///< They have copied `hyper`.
  mutable RateSource rate;
};

inline const OptimizerSettings& settings_of(const NodeData& optimizer) {
  return static_cast<const OptimizerSettings&>(*optimizer.payload);
}

/// The entries that a checkpoint has for the rates of some nodes: see docs/checkpoints.md. The nodes are training nodes
/// and their groups with a rate of their own, in the order in which they were made.
class SavedRates {
 public:
  static StateDict entries_of(const std::vector<Node>& nodes);

  /// Removes the entry of that name from a file, and gives it; undefined if there is none.
  using Take = std::function<Tensor(const std::string& name)>;

  SavedRates() = default;

  /// Checks the entries, and changes nothing. Errors begin with `source`.
  SavedRates(const std::vector<Node>& nodes, const Take& take, std::string_view source);

  /// Only a schedule of the user's can make it throw, and those come first.
  void resume() const;

 private:
  struct Saved {
    Node node;
    std::vector<double> progress;
    std::optional<Scheduler::State> bare_state;  ///< In its place, from a file that says nothing of the schedule.
    std::optional<double> by_hand;
    std::string own_state;
  };

  std::vector<Saved> saved_;
};

}  // namespace hetu
