#include "ps/wire/waiting.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "hetu/ps/roles.h"

namespace hetu {
namespace {

constexpr double kDefaultTimeout = 300;
constexpr double kMinBeats = 8;

thread_local void (*interrupt_check)() = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

namespace ps {

void notify_user(const std::string& text) { std::fprintf(stderr, "hetu: %s\n", text.c_str()); }

bool is_interruptible() { return interrupt_check != nullptr; }

void check_for_interrupt() {
  if (is_interruptible()) interrupt_check();
}

bool Pulse::beats() {
  if (seconds_to_beat() > 0) return false;
  since_beat_ = {};
  return true;
}

int64_t Pulse::beats_in_timeout() const { return static_cast<int64_t>(std::max(kMinBeats, std::ceil(timeout))); }

double agreed_timeout(double a, double b) {
  if (a == kDefaultTimeout) return b;
  return b == kDefaultTimeout ? a : std::min(a, b);
}

void WaitNotice::update(const std::string& text, double patience) {
  if (text != text_) {
    text_ = text;
    said_ = false;
    since_change_ = {};
  }
  if (said_ || text.empty() || since_change_.seconds() < patience) return;
  notify_user(text);
  said_ = true;
}

}  // namespace ps
}  // namespace hetu
