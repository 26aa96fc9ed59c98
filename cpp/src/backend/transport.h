// What moves data between processes: MPI for host memory, and a device's own library, such as NCCL, for its memory.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "hetu/core/communicator.h"

namespace hetu {
class Stream;
struct Fault;
}  // namespace hetu

namespace hetu::comm {

enum class Pattern : uint8_t { AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, AllToAll };

/// One rank's part in a collective. Where `input` and `output` are of one size they may be the same, but for AllToAll.
struct Exchange {
  Pattern pattern = Pattern::AllReduce;
  DType dtype = DType::UInt8;  ///< To be reduced, not bool; on the host, no half type either.
  const void* input = nullptr;
  void* output = nullptr;
  int64_t count = 0;                   ///< The elements of the smaller of the two.
  ReduceOp reduction = ReduceOp::Sum;  ///< Not Mean.
  int root = 0;

  /// For AllToAll: the elements for each rank and from each, which lie one after another.
  std::span<const int64_t> sent;
  std::span<const int64_t> received;
  bool is_even = false;  ///< All members know that all those counts are equal.
};

/// Work in progress. It may advance only while it is asked about, and is dropped unfinished only if the job has failed.
class Request {
 public:
  virtual ~Request() = default;
  virtual bool done() = 0;
};

/// The collectives of one group on one library. Its members have agreed on each. Destroying a
/// device's channel may block until they destroy theirs.
class Channel {
 public:
  virtual ~Channel() = default;
  virtual std::unique_ptr<Request> start(const Exchange& exchange) = 0;
};

/// A channel that can also work on the caller's stream.
class DeviceChannel : public Channel {
 public:
  /// Once it has run, `step` is recorded in `fault` if any member's was set before, or if the channel was aborted.
  virtual void queue(const Exchange& exchange, Stream& stream, Fault* fault, int64_t step) = 0;

  /// Throws if the library has met an error in the background.
  virtual void require_sound() = 0;

  /// Makes what is queued end without the other members. Any thread may call it, and more than once.
  virtual void abort() noexcept = 0;
};

struct Note {
  int sender = 0;
  std::string bytes;
};

/// The job's processes. Any thread may call it. Ranks are the world's.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual std::string name() const = 0;

  /// By another library of this process, such as mpi4py.
  virtual bool is_started() const = 0;

  /// These three block until the others have called them too. The first and the last come from one thread. Whoever has
  /// started MPI finishes it. If another library does, `before_finish` is called while MPI still works.
  virtual void start(void (*before_finish)()) = 0;
  virtual std::unique_ptr<Channel> open(std::span<const int> ranks, uint64_t key) = 0;
  virtual void finish() = 0;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Notes are small, and those of one sender arrive in order.
  virtual std::unique_ptr<Request> post(std::string bytes, int peer) = 0;
  virtual std::optional<Note> next_note() = 0;

  /// A message is matched by its sender and number. Sending is done once the receiver has asked for it.
  virtual std::unique_ptr<Request> send(const void* data, size_t bytes, int peer, uint64_t number) = 0;
  virtual std::unique_ptr<Request> receive(void* data, size_t bytes, int peer, uint64_t number) = 0;
};

/// Collectives on a device's own memory. They serve a group whose members are all on different devices.
class DeviceLibrary {
 public:
  virtual ~DeviceLibrary() = default;

  virtual std::string name() const = 0;

  /// Not zero, and the same in all processes that share the device.
  virtual uint64_t identity() const = 0;

  /// Why an exchange must go through the host instead, if it must. All members get the same answer.
  virtual std::optional<std::string> refusal(const Exchange& exchange) const = 0;

  /// What the first member makes, and all of them pass to `open`. Its size never varies.
  virtual size_t token_bytes() const = 0;
  virtual void make_token(void* token) = 0;

  /// Blocks until the others have called it too.
  virtual std::unique_ptr<DeviceChannel> open(const void* token, int rank, int size) = 0;

  /// Queues the writing of zeros.
  virtual void clear(Stream& stream, void* data, size_t bytes) const = 0;
};

/// Call it along with `register_gpu`.
void register_device_library(int gpu_index, DeviceLibrary* library);

/// Null for the CPU, and for a GPU whose back end has none.
DeviceLibrary* device_library(Device device);

/// For the MPI plugin's entry point.
void register_transport(Transport* transport);

/// The library's name, or why there is none.
std::string describe_transport();
std::string describe_device_library();

}  // namespace hetu::comm
