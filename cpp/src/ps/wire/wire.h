// The messages of a job, as docs/parameter-server.md describes them.
#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "hetu/core/error.h"

namespace hetu::ps {

inline constexpr uint8_t kWireVersion = 1;
inline constexpr size_t kMaxMessageBytes = size_t{64} << 20;
inline constexpr size_t kMaxTextBytes = size_t{64} << 10;
inline constexpr size_t kHeaderBytes = 16;

/// Of a block's start within its message.
inline constexpr size_t kBlockAlignment = 8;

enum class Kind : uint8_t { Error, Join, Welcome, Beat, Rest, Finish, Left, End, Hello, Request, Reply, Meet };

/// Builds a message. `Reader` has the same methods, so that one function can define a layout for both.
class Writer {
 public:
  explicit Writer(Kind kind, uint64_t number = 0);

  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  Writer& integer(T value, T /*most*/ = {}) {
    return varint(static_cast<uint64_t>(value));
  }

  /// For what may be negative.
  Writer& key(int64_t value) { return varint(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63)); }
  Writer& real(double value);
  Writer& text(std::string_view value);
  Writer& list(std::span<const int64_t> values);
  /// A block of any 64-bit integers.
  Writer& words(std::span<const int64_t> values);

  /// Room for the caller to fill before it writes on.
  std::byte* block(size_t bytes);

  void set_number(uint64_t number);
  size_t size() const { return size_; }

  /// The bytes, which `std::free` frees.
  std::byte* release() { return data_.release(); }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  Writer& varint(uint64_t value);
  std::byte* room(size_t bytes);
  void append(const void* data, size_t bytes);

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

/// Takes a message apart. It trusts nothing, and throws at the first flaw.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes);

  /// That of a message which may be too flawed to read, or else 0.
  static uint64_t number_of(std::span<const std::byte> bytes);

  Kind kind() const { return kind_; }
  size_t left() const { return bytes_.size() - position_; }

  template <class T>
  Reader& integer(T& value, T most) {
    value = static_cast<T>(varint(static_cast<uint64_t>(most)));
    return *this;
  }

  Reader& key(int64_t& value);
  Reader& real(double& value);
  Reader& text(std::string& value);
  Reader& list(std::vector<int64_t>& values);  ///< None is negative.
  Reader& words(std::vector<int64_t>& values);
  std::span<const std::byte> block();

  /// What a message of `Kind::Error` holds.
  Error error();

 private:
  uint64_t varint(uint64_t most);
  std::span<const std::byte> take(size_t bytes);

  std::span<const std::byte> bytes_;
  size_t position_ = kHeaderBytes;
  Kind kind_{};
};

Writer error_message(const Error& error, uint64_t number = 0);

/// The exception that is being handled, as an `Error`.
Error current_error();

template <class... Arguments>
void expect(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) fail(ErrorKind::Communication, "malformed message: {}", message(pattern, arguments...));
}

}  // namespace hetu::ps
