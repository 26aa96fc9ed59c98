// Learning-rate schedules. An optimizer only reads `get`; the program calls `step`, which returns a rate.
// A rate that has fallen to `ending` stays there.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hetu {

class Scheduler {
 public:
  /// The rate, then the schedule's counters.
  using State = std::array<double, 5>;

  /// What a model file holds beside the state. A schedule of the user's has no kind.
  struct Recipe {
    std::string_view kind;
    std::vector<double> arguments;
  };

  explicit Scheduler(double learning_rate);
  virtual ~Scheduler() = default;

  virtual double get() const { return rate_; }
  virtual Recipe recipe() const { return {}; }

  /// Makes the schedule go on from this rate.
  void set(double learning_rate);

  State state() const { return {rate_, calls_, best_, bad_calls_, cooldown_left_}; }
  void restore(const State& state);

  /// `restore` for a schedule that is rebuilt from a model file, which does not say what rate it began with.
  void rebuild(const State& state);

  /// What a checkpoint holds: the schedule's kind, its state and its settings. See docs/checkpoints.md.
  std::vector<double> progress() const;

  /// Goes on from the `progress` of a schedule. If that had the same kind and settings, this takes its whole state,
  /// with any rate that was set, and returns true. With other settings it goes on along its own curve, from as many
  /// calls. Of another kind it takes nothing.
  bool resume(std::span<const double> progress);
  static void check_progress(std::span<const double> progress);

  /// Likewise for the `state` of a schedule of which nothing else is known, as far as the state shows its kind.
  virtual void resume_state(const State& state) { restore(state); }

  /// A schedule of the user's may add these bytes to a checkpoint. They come back unless they are empty.
  virtual std::string own_state() const { return {}; }
  virtual void load_own_state(const std::string& /*bytes*/) {}

 protected:
  void decay(double factor, double ending);

  /// Sets the rate that `count` calls of `decay` make of the first.
  void replay_decays(double count, double factor, double ending);

  /// Restores `state`, and counts the decays that lead to its rate.
  void restore_decayed(const State& state, double factor);

  /// Sets the rate that this schedule has at the counters of one whose `recipe` had other `arguments` or another rate.
  virtual void follow_own_curve(std::span<const double> /*arguments*/) { replay_decays(0, 1, 0); }

  double calls_ = 0;
  double best_ = 0;
  double bad_calls_ = 0;
  double cooldown_left_ = 0;
  double decays_ = 0;

 private:
  double first_rate_;  // NaN if it is unknown
  std::atomic<double> rate_;
};

class FixedScheduler : public Scheduler {
 public:
  using Scheduler::Scheduler;
  double step() const { return get(); }
  Recipe recipe() const override { return {"fixed", {}}; }
  void resume_state(const State& state) override;
};

/// Call k, from 0, gives learning_rate * gamma ^ (k / step_size).
class StepScheduler : public Scheduler {
 public:
  StepScheduler(double learning_rate, int64_t step_size, double gamma = 0.1, double ending = 1e-8);
  double step();
  Recipe recipe() const override { return {"step", {static_cast<double>(step_size_), gamma_, ending_}}; }
  void resume_state(const State& state) override;

 protected:
  void follow_own_curve(std::span<const double> arguments) override;

 private:
  int64_t step_size_;
  double gamma_;
  double ending_;
};

/// Call k gives learning_rate * gamma ^ (the count of milestones up to k).
class MultiStepScheduler : public Scheduler {
 public:
  MultiStepScheduler(double learning_rate, std::vector<int64_t> milestones, double gamma = 0.1);
  double step();
  Recipe recipe() const override;
  void resume_state(const State& state) override;

 protected:
  void follow_own_curve(std::span<const double> arguments) override;

 private:
  std::vector<int64_t> milestones_;
  double gamma_;
};

/// Call k gives learning_rate * gamma ^ k, and leaves `get` one factor ahead.
class ExponentialScheduler : public Scheduler {
 public:
  explicit ExponentialScheduler(double learning_rate, double gamma = 0.9, double ending = 1e-8);
  double step();
  Recipe recipe() const override { return {"exponential", {gamma_, ending_}}; }
  void resume_state(const State& state) override;

 protected:
  void follow_own_curve(std::span<const double> arguments) override;

 private:
  double gamma_;
  double ending_;
};

/// Rises in `warmup_steps` equal steps to `learning_rate`, then falls along half a cosine wave to `ending`, which call
/// `total_steps` gives. Each call leaves `get` at the next one's rate.
class CosineScheduler : public Scheduler {
 public:
  CosineScheduler(double learning_rate, int64_t total_steps, int64_t warmup_steps = 0, double ending = 0);
  double step();
  Recipe recipe() const override { return {"cosine", {peak_, total_steps_, warmup_steps_, ending_}}; }
  void resume_state(const State& state) override;

 protected:
  void follow_own_curve(std::span<const double> arguments) override;

 private:
  double planned_rate() const;

  double peak_;
  double total_steps_;
  double warmup_steps_;
  double ending_;
};

struct PlateauOptions {
  bool maximize = false;
  double factor = 0.1;
  int64_t patience = 10;
  double threshold = 1e-4;
  bool relative = true;  ///< Whether `threshold` is a share of the best value.
  int64_t cooldown = 0;
  double ending = 1e-8;
};

/// PyTorch's ReduceLROnPlateau: applies `factor` after patience + 1 values in a row that do not beat the best by more
/// than the threshold, and does not count the next `cooldown` values.
class ReduceOnPlateauScheduler : public Scheduler {
 public:
  explicit ReduceOnPlateauScheduler(double learning_rate, const PlateauOptions& options = {});
  double step(double value);
  Recipe recipe() const override;
  void resume_state(const State& state) override;

 protected:
  void follow_own_curve(std::span<const double> arguments) override;

 private:
  bool improves(double value) const;

  PlateauOptions options_;
};

}  // namespace hetu
