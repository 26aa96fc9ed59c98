#pragma once

#include <cstdio>

#include "backend/server_client.h"
#include "core/parallel.h"

namespace hetu {

/// Calls `last_push` when the worker starts to finish or this is destroyed, whichever comes first. As its owner's last
/// member it can use all the others. With `at_barriers` the program's barriers call it too.
class ShutdownHook {
 public:
  ShutdownHook(std::shared_ptr<ServerClient> client, std::function<void()> last_push, bool at_barriers = false)
      : client_(std::move(client)), last_push_(std::make_shared<const std::function<void()>>(std::move(last_push))) {
    client_->before_finish(last_push_, at_barriers);
  }
  ShutdownHook(const ShutdownHook&) = delete;
  ShutdownHook& operator=(const ShutdownHook&) = delete;

  ~ShutdownHook() {
    try {
      // What a forked child has pending is its parent's to push.
      if (generation_ == fork_generation() && !client_->ended()) (*last_push_)();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "hetu: the last updates did not reach the servers: %s\n", error.what());
    }
  }

 private:
  std::shared_ptr<ServerClient> client_;
  std::shared_ptr<const std::function<void()>> last_push_;
  int generation_ = fork_generation();
};

}  // namespace hetu
