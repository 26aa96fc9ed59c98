#pragma once

#include <csignal>
#include <vector>

namespace hetu {

/// While it exists, its signals are only counted, so that a program can end at a point of its choice.
/// Several may watch one signal. A forked child, and a second SIGINT, get the handler that was there before.
class SignalWatch {
 public:
  explicit SignalWatch(const std::vector<int>& signals);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  /// Raises a signal again if it came and was never answered.
  ~SignalWatch();

  bool received() const;

  /// Says that the program acts on what has come.
  void answer() { answered_ = true; }

 private:
  struct Watched {
    int signal;
    int count_at_start;
  };

  std::vector<Watched> watched_;
  bool answered_ = false;
};

}  // namespace hetu
