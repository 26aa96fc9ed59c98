// The little that we use of ZeroMQ's stable C interface. The wheel that brings the library has no header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hetu::ps::zmq {

struct Frame {
  alignas(void*) unsigned char opaque[64];
};

enum class Type : int { Reply = 4, Dealer = 5, Router = 6 };  // NOLINT(performance-enum-size): as the library has it

enum class Option : int {  // NOLINT(performance-enum-size)
  Descriptor = 14,
  Events = 15,
  Linger = 17,
  ReconnectInterval = 18,
  Backlog = 19,
  MaxMessageSize = 22,
  SendLimit = 23,
  ReceiveLimit = 24,
  LastEndpoint = 32,
  RouterMandatory = 33,
  KeepAlive = 34,
  KeepAliveIdle = 36,
  KeepAliveInterval = 37,
  CurveServer = 47,
  CurvePublicKey = 48,
  CurveSecretKey = 49,
  CurveServerKey = 50,
  ZapDomain = 55,
  AdmittedUser = 59,
  MaxRetransmitTime = 80,
};

inline constexpr int kDontWait = 1;
inline constexpr int kSendMore = 2;
inline constexpr int kReadable = 1;
inline constexpr int kWritable = 2;

/// Each is the function whose name starts with "zmq_".
struct Library {
  void* (*ctx_new)();
  int (*ctx_shutdown)(void* context);
  int (*ctx_term)(void* context);
  void* (*socket)(void* context, Type type);
  int (*close)(void* socket);
  int (*setsockopt)(void* socket, Option option, const void* value, size_t size);
  int (*getsockopt)(void* socket, Option option, void* value, size_t* size);
  int (*bind)(void* socket, const char* endpoint);
  int (*connect)(void* socket, const char* endpoint);
  int (*send)(void* socket, const void* data, size_t size, int flags);
  int (*msg_init)(Frame* frame);
  int (*msg_init_data)(Frame* frame, void* data, size_t size, void (*release)(void* data, void* hint), void* hint);
  int (*msg_send)(Frame* frame, void* socket, int flags);
  int (*msg_recv)(Frame* frame, void* socket, int flags);
  int (*msg_close)(Frame* frame);
  void* (*msg_data)(Frame* frame);
  size_t (*msg_size)(const Frame* frame);
  int (*msg_more)(const Frame* frame);
  char* (*z85_encode)(char* text, const uint8_t* data, size_t size);
  int (*curve_public)(char* public_text, const char* secret_text);
  const char* (*strerror)(int code);
};

/// Opens the library on first use, so that other programs do not pay for it.
const Library& library();

}  // namespace hetu::ps::zmq
