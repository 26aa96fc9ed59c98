#include "ps/wire/transport.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/un.h>

#include <algorithm>
#include <cmath>

#include "hetu/core/timeout.h"
#include "ps/wire/zeromq.h"

namespace hetu::ps {
namespace {

using Security = JobSettings::Security;
using zmq::library;
using zmq::Option;

constexpr std::string_view kUnixScheme = "ipc://@";
constexpr std::string_view kTcpScheme = "tcp://";

/// Up to this size a message is read, so that its sender can be told that it is too large. Above, the connection ends.
constexpr int64_t kMaxFrameBytes = 2 * kMaxMessageBytes;

void check(bool succeeded, std::string_view action) {
  if (!succeeded) fail(ErrorKind::Communication, "cannot {}: {}", action, library().strerror(errno));
}

template <class Call>
int despite_signals(const Call& call) {
  int result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

void* open_socket(void* context, zmq::Type type) {
  void* socket = library().socket(context, type);
  check(socket != nullptr, "open a socket");
  return socket;
}

template <class T>
void set(void* socket, Option option, const T& value) {
  std::span<const std::byte> bytes;
  if constexpr (std::is_arithmetic_v<T>) bytes = std::as_bytes(std::span(&value, 1));
  else bytes = std::as_bytes(std::span(value));
  check(library().setsockopt(socket, option, bytes.data(), bytes.size()) == 0, "set up a socket");
}

int get(void* socket, Option option) {
  int value = 0;
  size_t size = sizeof value;
  despite_signals([&] { return library().getsockopt(socket, option, &value, &size); });
  return value;
}

class Frame {
 public:
  Frame() { library().msg_init(&frame_); }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { library().msg_close(&frame_); }

  bool receive(void* socket, int flags) {
    return despite_signals([&] { return library().msg_recv(&frame_, socket, flags); }) >= 0;
  }

  bool send(Writer& message, void* socket) {
    const auto release = [](void* data, void*) { std::free(data); };
    if (library().msg_init_data(&frame_, message.release(), message.size(), release, nullptr) != 0) {
      throw std::bad_alloc();
    }
    return despite_signals([&] { return library().msg_send(&frame_, socket, zmq::kDontWait); }) >= 0;
  }

  bool more() const { return library().msg_more(&frame_) != 0; }
  std::string_view text() {
    return {static_cast<const char*>(library().msg_data(&frame_)), library().msg_size(&frame_)};
  }

 private:
  zmq::Frame frame_{};
};

bool send_text(void* socket, std::string_view text, int flags) {
  return despite_signals([&] { return library().send(socket, text.data(), text.size(), flags); }) >= 0;
}

/// A key's 32 bytes in the printable form that ZeroMQ takes, with a final zero.
std::string printable_key(std::string_view bytes) {
  std::string text(41, '\0');
  if (bytes.size() == 32) library().z85_encode(text.data(), reinterpret_cast<const uint8_t*>(bytes.data()), 32);
  return text;
}

/// CURVE proves that a client has the secret key of its public one. Asked through ZAP, this admits only the job's.
void keep_door(void* socket, const std::string& public_key) {
  for (Frame frame; frame.receive(socket, 0);) {
    std::vector<std::string> parts{std::string(frame.text())};
    while (frame.more() && frame.receive(socket, 0)) parts.emplace_back(frame.text());
    parts.resize(7);
    const bool admitted = parts[5] == "CURVE" && printable_key(parts[6]) == public_key;
    for (const std::string& part : {parts[0], parts[1], std::string(admitted ? "200" : "400"), {}, {}}) {
      send_text(socket, part, zmq::kSendMore);
    }
    send_text(socket, "", 0);
  }
  library().close(socket);
}

bool unix_socket_answers(std::string_view name) {
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) return false;
  ucred owner{};
  socklen_t owner_size = sizeof owner;
  check(getsockopt(probe.get(), SOL_SOCKET, SO_PEERCRED, &owner, &owner_size) == 0, "tell who owns a socket");
  require(owner.uid == geteuid(), ErrorKind::Communication,
          "the socket {} belongs to another user, number {}. Choose another DMLC_PS_ROOT_PORT", name, owner.uid);
  return true;
}

bool tcp_socket_answers(const std::string& place) {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const size_t colon = place.find(':');
  const sockaddr_in address = internet_address(place.substr(0, colon), std::stoi(place.substr(colon + 1)));
  const timeval patience{.tv_sec = 1};
  setsockopt(probe.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

Network::Network(JobSettings job) : job(std::move(job)), context_(library().ctx_new()) {
  check(context_ != nullptr, "start ZeroMQ");
  if (this->job.security != Security::Curve) return;
  secret_key_ = public_key_ = printable_key(this->job.secret);
  check(library().curve_public(public_key_.data(), secret_key_.c_str()) == 0, "use CURVE");
  void* door = open_socket(context_, zmq::Type::Reply);
  set(door, Option::Linger, 0);
  check(library().bind(door, "inproc://zeromq.zap.01") == 0, "guard the job's sockets");
  doorkeeper_ = std::thread(keep_door, door, public_key_);
}

Network::~Network() {
  library().ctx_shutdown(context_);
  if (doorkeeper_.joinable()) doorkeeper_.join();
  despite_signals([&] { return library().ctx_term(context_); });
}

Doorbell::Doorbell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}
void Doorbell::ring() const { eventfd_write(descriptor_.get(), 1); }

bool Socket::answers(const std::string& endpoint) {
  if (endpoint.starts_with(kUnixScheme)) return unix_socket_answers(endpoint.substr(kUnixScheme.size()));
  return tcp_socket_answers(endpoint.substr(kTcpScheme.size()));
}

void Socket::await(std::span<Socket* const> sockets, double seconds) {
  const int bell = sockets.front()->bell_.descriptor_.get();
  std::vector<pollfd> watched{{bell, POLLIN}};
  for (Socket* socket : sockets) {
    const std::scoped_lock lock(socket->mutex_);
    if ((socket->events() & zmq::kReadable) != 0) return;
    watched.push_back({socket->descriptor_, POLLIN});
  }
  poll(watched.data(), watched.size(), static_cast<int>(std::ceil(std::max(seconds, 0.0) * 1000)));
  eventfd_t rings = 0;
  if (watched[0].revents != 0) eventfd_read(bell, &rings);
}

Socket::Socket(const Network& network, Side side, const std::string& endpoint, const Doorbell& bell)
    : side_(side),
      bell_(bell),
      handle_(open_socket(network.context_, side == Side::Listen ? zmq::Type::Router : zmq::Type::Dealer)) {
  try {
    for (const Option option : {Option::Linger, Option::SendLimit, Option::ReceiveLimit}) set(handle_, option, 0);
    set(handle_, Option::MaxMessageSize, kMaxFrameBytes);
    set(handle_, Option::ReconnectInterval, -1);
    // Heartbeats pass through the scheduler, so the kernel must notice when only a direct route is cut.
    const int seconds = static_cast<int>(std::clamp(job_timeout(), 1.0, 30000.0));
    set(handle_, Option::KeepAlive, 1);
    for (const Option option : {Option::KeepAliveIdle, Option::KeepAliveInterval})
      set(handle_, option, seconds / 4 + 1);
    set(handle_, Option::MaxRetransmitTime, seconds * 1000);
    secure(network);
    if (side == Side::Listen) {
      set(handle_, Option::RouterMandatory, 1);
      set(handle_, Option::Backlog, 4 * kMaxMembers);
    }
    const std::string action = message("{} {}", side == Side::Listen ? "listen on" : "connect to", endpoint);
    check((side == Side::Listen ? library().bind : library().connect)(handle_, endpoint.c_str()) == 0, action);
    descriptor_ = get(handle_, Option::Descriptor);
  } catch (...) {
    close();
    throw;
  }
}

void Socket::secure(const Network& network) {
  if (network.job.security == Security::OwnUser && side_ == Side::Listen) set(handle_, Option::AdmittedUser, geteuid());
  if (network.job.security != Security::Curve) return;
  set(handle_, Option::CurveSecretKey, network.secret_key_);
  if (side_ == Side::Listen) {
    set(handle_, Option::CurveServer, 1);
    set(handle_, Option::ZapDomain, std::string_view("hetu"));
  } else {
    set(handle_, Option::CurvePublicKey, network.public_key_);
    set(handle_, Option::CurveServerKey, network.public_key_);
  }
}

std::string Socket::endpoint() {
  const std::scoped_lock lock(mutex_);
  char text[256] = "";
  size_t size = sizeof text;
  check(library().getsockopt(handle_, Option::LastEndpoint, text, &size) == 0, "tell where a socket listens");
  return text;
}

int Socket::events() { return handle_ != nullptr ? get(handle_, Option::Events) : 0; }

bool Socket::send(Writer&& message, const std::string& peer) {
  const std::scoped_lock lock(mutex_);
  if (handle_ == nullptr) return false;
  const bool sent = (side_ == Side::Connect || send_text(handle_, peer, zmq::kSendMore | zmq::kDontWait)) &&
                    Frame().send(message, handle_);
  // Using a socket may consume the signal that its receiver sleeps on.
  if ((events() & zmq::kReadable) != 0) bell_.ring();
  return sent;
}

std::optional<Message> Socket::receive() {
  const std::scoped_lock lock(mutex_);
  auto frame = std::make_shared<Frame>();
  if (handle_ == nullptr || !frame->receive(handle_, zmq::kDontWait)) return {};
  Message message;
  if (side_ == Side::Listen) {
    message.peer = frame->text();
    frame->receive(handle_, zmq::kDontWait);
  }
  // Ours are one frame. Any other arrives empty, and so malformed.
  const bool single = !frame->more();
  while (frame->more() && frame->receive(handle_, zmq::kDontWait)) {
  }
  if (!single) return message;

  message.bytes = std::as_bytes(std::span(frame->text()));
  message.owner = frame;
  // Small messages lie anywhere in a shared buffer.
  if (reinterpret_cast<uintptr_t>(message.bytes.data()) % kBlockAlignment != 0) {
    auto copy = std::make_shared<std::vector<std::byte>>(message.bytes.begin(), message.bytes.end());
    message.bytes = *copy;
    message.owner = std::move(copy);
  }
  return message;
}

bool Socket::connected() {
  const std::scoped_lock lock(mutex_);
  const int state = events();
  if ((state & zmq::kReadable) != 0) bell_.ring();
  return (state & zmq::kWritable) != 0;
}

void Socket::close() {
  const std::scoped_lock lock(mutex_);
  if (handle_ != nullptr) library().close(handle_);
  handle_ = nullptr;
  descriptor_ = -1;
}

}  // namespace hetu::ps
