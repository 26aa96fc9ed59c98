#include "ps/wire/zeromq.h"

#include <dlfcn.h>

#include "backend/plugin_loader.h"
#include "hetu/core/error.h"

namespace hetu::ps::zmq {
namespace {

Library load() {
  // A bare name is sought on the caller's RUNPATH, and under a sanitizer the caller is not this library.
  const std::filesystem::path bundled = plugin_beside_library(HETU_ZEROMQ_NAME);
  std::error_code ignored;
  void* handle =
      dlopen(std::filesystem::exists(bundled, ignored) ? bundled.c_str() : HETU_ZEROMQ_NAME, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(ErrorKind::Communication,
         "parameter servers need ZeroMQ ({}). Install it (Debian: libzmq5), or build Hetu with pip, which brings it",
         dlerror());
  }
  Library loaded{};
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    require(function != nullptr, ErrorKind::Communication, "{} has no {}: Hetu needs ZeroMQ 4.3", HETU_ZEROMQ_NAME,
            name);
  };
#define HETU_FIND(name) find(loaded.name, "zmq_" #name)
  HETU_FIND(ctx_new), HETU_FIND(ctx_shutdown), HETU_FIND(ctx_term);
  HETU_FIND(socket), HETU_FIND(close), HETU_FIND(setsockopt), HETU_FIND(getsockopt);
  HETU_FIND(bind), HETU_FIND(connect), HETU_FIND(send);
  HETU_FIND(msg_init), HETU_FIND(msg_init_data), HETU_FIND(msg_send), HETU_FIND(msg_recv), HETU_FIND(msg_close);
  HETU_FIND(msg_data), HETU_FIND(msg_size), HETU_FIND(msg_more);
  HETU_FIND(z85_encode), HETU_FIND(curve_public), HETU_FIND(strerror);
#undef HETU_FIND
  return loaded;
}

}  // namespace

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

}  // namespace hetu::ps::zmq
