#pragma once

#include <arpa/inet.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "hetu/core/error.h"

namespace hetu::ps {

/// Owns what a system call has just opened.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {
    if (number < 0) fail(ErrorKind::Communication, "cannot open a socket: {}", std::strerror(errno));
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

inline sockaddr_in internet_address(const std::string& digits, int port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(static_cast<uint16_t>(port))};
  inet_pton(AF_INET, digits.c_str(), &address.sin_addr);
  return address;
}

}  // namespace hetu::ps
