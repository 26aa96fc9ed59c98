#include "backend/waiting.h"

#include <algorithm>
#include <thread>

#include "hetu/core/communicator.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

using namespace std::chrono_literals;

// Ranks that do equal work reach a collective within about this of each other, and waking takes 50 µs and more.
constexpr auto kEagerness = 2ms;
constexpr auto kEagernessPerByte = 2ns;

// Asking takes longer than this only while data moves, as when a late peer has come at last. More will follow.
constexpr auto kIdleAnswer = 50us;
constexpr auto kEagernessWhileMoving = 500us;
constexpr size_t kBulkyBytes = 1 << 20;

constexpr auto kShortestNap = 100us;
constexpr auto kLongestNap = 5ms;
constexpr auto kPollInterval = 50ms;

thread_local Demand* own_demand = nullptr;
std::atomic<void (*)()> wait_poll{nullptr};

}  // namespace

void work_on_demand(Demand* demand) { own_demand = demand; }
void set_wait_poll(void (*poll)()) { wait_poll = poll; }

Backoff::Backoff(size_t bytes) : eagerness_(kEagerness + kEagernessPerByte * bytes), is_bulky_(bytes >= kBulkyBytes) {}

void Backoff::pause() {
  const Clock::time_point now = Clock::now();
  if (is_bulky_ && now - resumed_ > kIdleAnswer) moving_until_ = now + kEagernessWhileMoving;
  Demand* const demand = own_demand;
  if (demand != nullptr) {
    require(!demand->cancelled, ErrorKind::Communication, "the run was stopped");
  } else if (void (*const poll)() = wait_poll; poll != nullptr && now - polled_ > kPollInterval) {
    polled_ = now;
    poll();
  }
  // A nap of this share of the time so far delays the answer by no more than that share.
  const auto nap = std::clamp<Clock::duration>((now - start_) / 32, kShortestNap, kLongestNap);
  if (demand != nullptr && !demand->urgent) {
    std::unique_lock lock(demand->mutex);
    demand->changed.wait_for(lock, 2 * nap, [&] { return demand->urgent || demand->cancelled; });
    eager_since_ = Clock::now();
  } else if (now - eager_since_ < eagerness_ || now < moving_until_) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(nap);
  }
  resumed_ = Clock::now();
}

}  // namespace hetu
