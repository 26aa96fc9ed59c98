#pragma once

namespace hetu {

/// Spans a call into a library that tears itself down at exit. `prepare_for_exit` waits for its end.
class LibraryCall {
 public:
  LibraryCall();
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();
};

}  // namespace hetu
