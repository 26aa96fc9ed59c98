#include "train/optimizer_settings.h"

#include <algorithm>
#include <cmath>

namespace hetu {
namespace {

constexpr double kNotByHand = -1;

std::string rate_entry(size_t number) { return message("hetu/learning_rate.{}", number); }
std::string own_state_entry(size_t number) { return rate_entry(number) + ".state"; }
std::string bare_state_entry(size_t number) { return message("hetu/schedule.{}", number); }

template <class T>
std::vector<T> list_in(const Tensor& entry, DType dtype) {
  require(entry.dtype() == dtype && entry.shape().rank() == 1, ErrorKind::Io, "it is {}", entry.type());
  const Tensor on_host = entry.to(cpu());
  const auto* first = static_cast<const T*>(on_host.data());
  return {first, first + on_host.elements()};
}

}  // namespace

std::shared_ptr<Scheduler> RateSource::current() const {
  const std::scoped_lock lock(mutex_);
  return by_hand_ ? by_hand_ : schedule_;
}

std::shared_ptr<Scheduler> RateSource::schedule() const {
  const std::scoped_lock lock(mutex_);
  return schedule_;
}

std::shared_ptr<FixedScheduler> RateSource::by_hand() const {
  const std::scoped_lock lock(mutex_);
  return by_hand_;
}

double RateSource::rate_for_run() {
  std::unique_lock lock(mutex_);
  unused_ = false;
  const std::shared_ptr<Scheduler> schedule = by_hand_ ? by_hand_ : schedule_;
  lock.unlock();  // the user's schedule may wait for Python
  return schedule->get();
}

void RateSource::set_schedule(std::shared_ptr<Scheduler> schedule) {
  const std::scoped_lock lock(mutex_);
  schedule_.swap(schedule);
  by_hand_.reset();
}

void RateSource::set_by_hand(double rate) {
  auto fixed = std::make_shared<FixedScheduler>(rate);
  const std::scoped_lock lock(mutex_);
  by_hand_ = std::move(fixed);
  unused_ = true;
}

// A rate that was assigned just before a load is meant for what follows it.
void RateSource::resume_by_hand(std::optional<double> saved) {
  const std::scoped_lock lock(mutex_);
  if (!saved && unused_) return;
  by_hand_ = saved ? std::make_shared<FixedScheduler>(*saved) : nullptr;
  unused_ = false;
}

StateDict SavedRates::entries_of(const std::vector<Node>& nodes) {
  StateDict entries;
  for (size_t number = 0; number < nodes.size(); ++number) {
    const RateSource& rate = settings_of(nodes[number].data()).rate;
    const auto schedule = rate.schedule();
    const auto by_hand = rate.by_hand();
    std::vector<double> numbers = schedule->progress();
    numbers.insert(numbers.begin(), by_hand ? by_hand->get() : kNotByHand);
    entries[rate_entry(number)] = Tensor::from(numbers, {std::ssize(numbers)});
    if (std::string own = schedule->own_state(); !own.empty()) {
      entries[own_state_entry(number)] = Tensor::wrap(own.data(), {std::ssize(own)}, DType::UInt8).copy_to(cpu());
    }
  }
  return entries;
}

SavedRates::SavedRates(const std::vector<Node>& nodes, const Take& take, std::string_view source) {
  for (size_t number = 0; number < nodes.size(); ++number) {
    const Tensor entry = take(rate_entry(number));
    const Tensor bare = entry.defined() ? Tensor() : take(bare_state_entry(number));
    const Tensor own = take(own_state_entry(number));
    require(entry.defined() || bare.defined(), ErrorKind::Io,
            "{}: \"{}\" is missing. The program has {} training nodes and groups with a rate of their own", source,
            rate_entry(number), nodes.size());
    Saved& saved = saved_.emplace_back(Saved{nodes[number]});
    try {
      const auto numbers = list_in<double>(entry.defined() ? entry : bare, DType::Float64);
      require(bare.defined() ? numbers.size() == Scheduler::State().size() : !numbers.empty(), ErrorKind::Io,
              "it has {} numbers", numbers.size());
      require(std::isfinite(numbers[0]) && (numbers[0] >= 0 || (entry.defined() && numbers[0] == kNotByHand)),
              ErrorKind::Io, "its rate is {}", numbers[0]);
      if (bare.defined()) {
        std::ranges::copy(numbers, saved.bare_state.emplace().begin());
        continue;
      }
      saved.progress.assign(numbers.begin() + 1, numbers.end());
      Scheduler::check_progress(saved.progress);
      if (numbers[0] != kNotByHand) saved.by_hand = numbers[0];
      if (!own.defined()) continue;
      const auto bytes = list_in<char>(own, DType::UInt8);
      saved.own_state.assign(bytes.begin(), bytes.end());
    } catch (const Error& error) {
      fail(ErrorKind::Io, "{}: \"{}\" is damaged: {}", source,
           bare.defined() ? bare_state_entry(number) : rate_entry(number), error.what());
    }
  }
}

void SavedRates::resume() const {
  for (const Saved& saved : saved_) {
    if (!saved.own_state.empty()) settings_of(saved.node.data()).rate.schedule()->load_own_state(saved.own_state);
  }
  for (const Saved& saved : saved_) {
    RateSource& rate = settings_of(saved.node.data()).rate;
    if (saved.bare_state) rate.schedule()->resume_state(*saved.bare_state);
    const bool same = !saved.bare_state && rate.schedule()->resume(saved.progress);
    rate.resume_by_hand(same ? saved.by_hand : std::nullopt);
  }
}

}  // namespace hetu
