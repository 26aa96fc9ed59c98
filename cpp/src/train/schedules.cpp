#include "hetu/train/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "hetu/core/error.h"

namespace hetu {
namespace {

double not_negative(std::string_view name, double value) {
  require(std::isfinite(value) && value >= 0, ErrorKind::Value, "{} is {}, but must be finite and not negative", name,
          value);
  return value;
}

}  // namespace

Scheduler::Scheduler(double learning_rate) : rate_(not_negative("the learning rate", learning_rate)) {}

void Scheduler::set(double learning_rate) { rate_ = not_negative("the learning rate", learning_rate); }

void Scheduler::restore(const State& state) {
  rate_ = state[0];
  calls_ = state[1];
  best_ = state[2];
  bad_calls_ = state[3];
  cooldown_left_ = state[4];
}

void Scheduler::decay(double factor, double ending) {
  if (rate_ > ending) rate_ = std::max(rate_ * factor, ending);
}

StepScheduler::StepScheduler(double learning_rate, int64_t step_size, double gamma, double ending)
    : Scheduler(learning_rate),
      step_size_(step_size),
      gamma_(not_negative("gamma", gamma)),
      ending_(not_negative("ending", ending)) {
  require(step_size > 0, ErrorKind::Value, "step_size is {}, but must be at least 1", step_size);
}

double StepScheduler::step() {
  if (calls_ > 0 && std::fmod(calls_, static_cast<double>(step_size_)) == 0) decay(gamma_, ending_);
  ++calls_;
  return get();
}

MultiStepScheduler::MultiStepScheduler(double learning_rate, std::vector<int64_t> milestones, double gamma)
    : Scheduler(learning_rate), milestones_(std::move(milestones)), gamma_(not_negative("gamma", gamma)) {
  for (const int64_t milestone : milestones_) not_negative("a milestone", static_cast<double>(milestone));
}

double MultiStepScheduler::step() {
  for (const int64_t milestone : milestones_) {
    if (static_cast<double>(milestone) == calls_) decay(gamma_, 0);
  }
  ++calls_;
  return get();
}

Scheduler::Recipe MultiStepScheduler::recipe() const {
  Recipe recipe{"multi_step", {gamma_}};
  for (const int64_t milestone : milestones_) recipe.arguments.push_back(static_cast<double>(milestone));
  return recipe;
}

ExponentialScheduler::ExponentialScheduler(double learning_rate, double gamma, double ending)
    : Scheduler(learning_rate), gamma_(not_negative("gamma", gamma)), ending_(not_negative("ending", ending)) {}

double ExponentialScheduler::step() {
  const double rate = get();
  decay(gamma_, ending_);
  return rate;
}

CosineScheduler::CosineScheduler(double learning_rate, int64_t total_steps, int64_t warmup_steps, double ending)
    : Scheduler(learning_rate),
      peak_(learning_rate),
      total_steps_(static_cast<double>(total_steps)),
      warmup_steps_(not_negative("warmup_steps", static_cast<double>(warmup_steps))),
      ending_(not_negative("ending", ending)) {
  require(total_steps > warmup_steps, ErrorKind::Value, "total_steps is {}, but must be above warmup_steps, {}",
          total_steps, warmup_steps);
  require(ending <= learning_rate, ErrorKind::Value, "ending is {}, but must be at most the learning rate, {}", ending,
          learning_rate);
  best_ = 1;
  set(planned_rate());
}

double CosineScheduler::planned_rate() const {
  if (calls_ < warmup_steps_) return peak_ * (calls_ + 1) / warmup_steps_;
  const double progress = std::min((calls_ - warmup_steps_) / (total_steps_ - warmup_steps_), 1.0);
  return ending_ + (peak_ - ending_) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

// A rate that was set scales the rest of the curve. `best_` holds that factor, so that it is saved.
double CosineScheduler::step() {
  const double rate = get();
  const double planned = planned_rate();
  if (planned > 0 && rate != best_ * planned) best_ = rate / planned;
  ++calls_;
  if (planned > 0) set(best_ * planned_rate());
  return rate;
}

ReduceOnPlateauScheduler::ReduceOnPlateauScheduler(double learning_rate, const PlateauOptions& options)
    : Scheduler(learning_rate), options_(options) {
  not_negative("factor", options.factor);
  not_negative("patience", static_cast<double>(options.patience));
  not_negative("threshold", options.threshold);
  not_negative("cooldown", static_cast<double>(options.cooldown));
  not_negative("ending", options.ending);
}

Scheduler::Recipe ReduceOnPlateauScheduler::recipe() const {
  const auto& [maximize, factor, patience, threshold, relative, cooldown, ending] = options_;
  const auto number = [](auto value) { return static_cast<double>(value); };
  return {"plateau",
          {number(maximize), factor, number(patience), threshold, number(relative), number(cooldown), ending}};
}

double ReduceOnPlateauScheduler::step(double value) {
  if (calls_++ == 0) {
    best_ = value;
    return get();
  }
  const double a = options_.maximize ? value : best_;
  const double b = options_.maximize ? best_ : value;
  if (cooldown_left_ > 0) {
    --cooldown_left_;
  } else if (!(a < (options_.relative ? (1 - options_.threshold) * b : b - options_.threshold))) {
    bad_calls_ = 0;
  } else if (++bad_calls_ > static_cast<double>(options_.patience)) {
    decay(options_.factor, options_.ending);
    bad_calls_ = 0;
    cooldown_left_ = static_cast<double>(options_.cooldown);
  }
  best_ = options_.maximize ? std::fmax(best_, value) : std::fmin(best_, value);
  return get();
}

}  // namespace hetu
