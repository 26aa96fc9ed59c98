#include "hetu/train/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "hetu/core/error.h"
#include "train/plateau_progress.h"

namespace hetu {
namespace {

double not_negative(std::string_view name, double value) {
  require(std::isfinite(value) && value >= 0, ErrorKind::Value, "{} is {}, but must be finite and not negative", name,
          value);
  return value;
}

// Files hold a kind as its place in this list.
constexpr std::array<std::string_view, 7> kKinds{"", "fixed", "step", "multi_step", "exponential", "cosine", "plateau"};

// The places in `Scheduler::progress`.
constexpr size_t kKind = 0;
constexpr size_t kFirstOfState = 1;
constexpr size_t kCalls = 2;
constexpr size_t kDecays = 6;
constexpr size_t kFirstRate = 7;
constexpr size_t kArguments = 8;

double number_of_kind(std::string_view kind) {
  const auto* const found = std::ranges::find(kKinds, kind);
  return found == kKinds.end() ? 0 : static_cast<double>(found - kKinds.begin());
}

// Only the cosine and the plateau schedule have a best value. A constant and an exponential one count no calls.
bool has_best(const Scheduler::State& state) { return state[2] != 0; }
bool is_only_a_rate(const Scheduler::State& state) { return state[1] == 0 && !has_best(state); }

}  // namespace

Scheduler::Scheduler(double learning_rate)
    : first_rate_(not_negative("the learning rate", learning_rate)), rate_(learning_rate) {}

void Scheduler::set(double learning_rate) { rate_ = not_negative("the learning rate", learning_rate); }

void Scheduler::restore(const State& state) {
  rate_ = state[0];
  calls_ = state[1];
  best_ = state[2];
  bad_calls_ = state[3];
  cooldown_left_ = state[4];
}

void Scheduler::rebuild(const State& state) {
  restore(state);
  first_rate_ = NAN;
}

std::vector<double> Scheduler::progress() const {
  const Recipe own = recipe();
  std::vector<double> numbers{number_of_kind(own.kind), rate_,   calls_,     best_, bad_calls_,
                              cooldown_left_,           decays_, first_rate_};
  numbers.insert(numbers.end(), own.arguments.begin(), own.arguments.end());
  return numbers;
}

void Scheduler::check_progress(std::span<const double> progress) {
  require(progress.size() >= kArguments, ErrorKind::Value, "a schedule's progress has {} numbers, but needs {} or more",
          progress.size(), kArguments);
  not_negative("the learning rate", progress[kFirstOfState]);
  not_negative("the count of calls", progress[kCalls]);
  not_negative("the count of decays", progress[kDecays]);
  if (!std::isnan(progress[kFirstRate])) not_negative("the first learning rate", progress[kFirstRate]);
}

bool Scheduler::resume(std::span<const double> progress) {
  check_progress(progress);
  const Recipe own = recipe();
  if (progress[kKind] != number_of_kind(own.kind)) return false;
  State state{};
  std::ranges::copy(progress.subspan(kFirstOfState, state.size()), state.begin());
  restore(state);
  decays_ = progress[kDecays];
  const double first_rate = progress[kFirstRate];
  if (std::isnan(first_rate_)) first_rate_ = first_rate;
  const std::span<const double> arguments = progress.subspan(kArguments);
  const bool same =
      (std::isnan(first_rate) || first_rate == first_rate_) && std::ranges::equal(arguments, own.arguments);
  if (!same) follow_own_curve(arguments);
  return same;
}

void Scheduler::decay(double factor, double ending) {
  ++decays_;
  if (rate_ > ending) rate_ = std::max(rate_ * factor, ending);
}

void Scheduler::replay_decays(double count, double factor, double ending) {
  decays_ = count;
  if (std::isnan(first_rate_)) return;
  rate_ = first_rate_ > ending ? std::max(first_rate_ * std::pow(factor, count), ending) : first_rate_;
}

void Scheduler::restore_decayed(const State& state, double factor) {
  restore(state);
  const double count = std::round(std::log(state[0] / first_rate_) / std::log(factor));
  decays_ = std::isfinite(count) && count > 0 ? count : 0;
}

void FixedScheduler::resume_state(const State& state) {
  if (is_only_a_rate(state)) restore(state);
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

void StepScheduler::resume_state(const State& state) {
  if (!has_best(state)) restore_decayed(state, gamma_);
}

void StepScheduler::follow_own_curve(std::span<const double> /*arguments*/) {
  replay_decays(std::floor(std::max(calls_ - 1, 0.0) / static_cast<double>(step_size_)), gamma_, ending_);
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

void MultiStepScheduler::resume_state(const State& state) {
  if (!has_best(state)) restore_decayed(state, gamma_);
}

void MultiStepScheduler::follow_own_curve(std::span<const double> /*arguments*/) {
  const auto passed = [&](int64_t milestone) { return static_cast<double>(milestone) < calls_; };
  replay_decays(static_cast<double>(std::ranges::count_if(milestones_, passed)), gamma_, 0);
}

ExponentialScheduler::ExponentialScheduler(double learning_rate, double gamma, double ending)
    : Scheduler(learning_rate), gamma_(not_negative("gamma", gamma)), ending_(not_negative("ending", ending)) {}

double ExponentialScheduler::step() {
  const double rate = get();
  decay(gamma_, ending_);
  return rate;
}

void ExponentialScheduler::resume_state(const State& state) {
  if (is_only_a_rate(state)) restore_decayed(state, gamma_);
}

void ExponentialScheduler::follow_own_curve(std::span<const double> /*arguments*/) {
  replay_decays(decays_, gamma_, ending_);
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

// A rate off the curve, with no factor to explain it, stems from another curve.
void CosineScheduler::resume_state(const State& state) {
  const State before = this->state();
  restore(state);
  if (calls_ >= 0 && std::abs(get() - best_ * planned_rate()) <= 1e-9 * get() && (has_best(state) || calls_ > 0))
    return;
  if (best_ == 1 && calls_ >= 0) follow_own_curve({});
  else restore(before);
}

void CosineScheduler::follow_own_curve(std::span<const double> /*arguments*/) {
  best_ = 1;
  set(planned_rate());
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

bool ReduceOnPlateauScheduler::improves(double value) const {
  const double threshold = options_.threshold;
  if (options_.maximize) return value > (options_.relative ? best_ * (threshold + 1) : best_ + threshold);
  return value < (options_.relative ? best_ * (1 - threshold) : best_ - threshold);
}

double ReduceOnPlateauScheduler::step(double value) {
  // A stored best value may be a NaN, which nothing would beat.
  if (calls_++ == 0 || std::isnan(best_)) best_ = options_.maximize ? -HUGE_VAL : HUGE_VAL;
  if (improves(value)) {
    best_ = value;
    bad_calls_ = 0;
  } else {
    ++bad_calls_;
  }
  if (cooldown_left_ > 0) {
    --cooldown_left_;
    bad_calls_ = 0;
  }
  if (bad_calls_ > static_cast<double>(options_.patience)) {
    decay(options_.factor, options_.ending);
    bad_calls_ = 0;
    cooldown_left_ = static_cast<double>(options_.cooldown);
  }
  return get();
}

// A rate of 0 is where a cosine ends.
void ReduceOnPlateauScheduler::resume_state(const State& state) {
  if (state[0] > 0 || state[2] != 1) restore_decayed(state, options_.factor);
}

void ReduceOnPlateauScheduler::follow_own_curve(std::span<const double> arguments) {
  replay_decays(decays_, options_.factor, options_.ending);
  cooldown_left_ = std::min(cooldown_left_, static_cast<double>(options_.cooldown));
  // The best value of the other mode is the worst of this one.
  if (!arguments.empty() && (arguments[0] != 0) != options_.maximize) calls_ = bad_calls_ = 0;
}

void follow_first_copy(ReduceOnPlateauScheduler& schedule, std::span<const double> all) {
  const std::vector<double> progress = schedule.progress();
  const std::span<const double> own = progress;
  std::span<const double> first = all.first(own.size());
  for (size_t start = 0; start < all.size(); start += own.size()) {
    if (all[start + kCalls] > first[kCalls]) first = all.subspan(start, own.size());
  }
  const auto [behind, ahead] = own[kDecays] < first[kDecays] ? std::pair(own, first) : std::pair(first, own);
  const double factor = own[kArguments + 1];
  const double ending = own.back();
  double rate = behind[kFirstOfState];
  if (rate > ending) rate = std::max(rate * std::pow(factor, ahead[kDecays] - behind[kDecays]), ending);
  if (own[kFirstOfState] == first[kFirstOfState] || std::abs(rate - ahead[kFirstOfState]) <= 1e-12 * rate)
    schedule.resume(first);
}

}  // namespace hetu
