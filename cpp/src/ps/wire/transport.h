// Sockets that admit only a job's own processes.
#pragma once

#include <mutex>
#include <thread>

#include "ps/wire/descriptor.h"
#include "ps/wire/job_settings.h"
#include "ps/wire/wire.h"

namespace hetu::ps {

/// What one role's sockets share. It must outlive them.
class Network {
 public:
  explicit Network(JobSettings job);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  const JobSettings job;

 private:
  friend class Socket;

  std::string secret_key_;
  std::string public_key_;
  void* context_;
  std::thread doorkeeper_;
};

struct Message {
  std::string peer;                  ///< Names the connection, on a socket that listens.
  std::span<const std::byte> bytes;  ///< They start at a multiple of `kBlockAlignment`.
  std::shared_ptr<const void> owner;
};

/// Wakes the thread that sleeps in `Socket::await`.
class Doorbell {
 public:
  Doorbell();
  void ring() const;

 private:
  friend class Socket;

  Descriptor descriptor_;
};

/// Any thread may send, and one receives. A connection that breaks is never made again, so messages arrive in order and
/// at most once, and none arrives after one that was lost.
class Socket {
 public:
  enum class Side : uint8_t { Listen, Connect };

  /// Whether something listens there. Throws if that is another user's process.
  static bool answers(const std::string& endpoint);

  /// Sleeps until one of the sockets, which share a bell, has a message, or that rings, or the time is up.
  static void await(std::span<Socket* const> sockets, double seconds);

  Socket(const Network& network, Side side, const std::string& endpoint, const Doorbell& bell);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(); }

  /// With the port that was chosen.
  std::string endpoint();

  /// Queues the message without a copy, and never waits. False if the peer is gone.
  bool send(Writer&& message, const std::string& peer = {});
  std::optional<Message> receive();

  void await(double seconds) { await({{this}}, seconds); }
  bool connected();

  /// Drops what has not left yet.
  void close();

 private:
  void secure(const Network& network);
  int events();

  Side side_;
  const Doorbell& bell_;
  std::mutex mutex_;
  void* handle_;
  int descriptor_ = -1;
};

}  // namespace hetu::ps
