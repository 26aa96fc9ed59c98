#include "hetu/core/timeout.h"

#include <atomic>
#include <cstdlib>

#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr double kDefaultSeconds = 300;

// Over thirty years, which a clock's nanoseconds still hold.
constexpr double kMaxSeconds = 1e9;

std::atomic<double> chosen_seconds{0};

bool is_timeout(double seconds) { return seconds > 0 && seconds <= kMaxSeconds; }

}  // namespace

double job_timeout() {
  if (chosen_seconds > 0) return chosen_seconds;
  const char* text = std::getenv("HETU_TIMEOUT");
  if (text == nullptr || *text == '\0') return kDefaultSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  require(*end == '\0' && is_timeout(seconds), ErrorKind::Value,
          "HETU_TIMEOUT is \"{}\", but must be a number of seconds above 0 and at most {}", text, kMaxSeconds);
  return seconds;
}

void set_job_timeout(double seconds) {
  require(is_timeout(seconds), ErrorKind::Value, "timeout is {}, but must be above 0 and at most {} seconds", seconds,
          kMaxSeconds);
  chosen_seconds = seconds;
}

}  // namespace hetu
