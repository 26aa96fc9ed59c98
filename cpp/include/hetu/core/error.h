#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace hetu {

enum class ErrorKind : uint8_t {
  Value,          ///< An argument or a feed is missing or out of its domain.
  Shape,          ///< Operands do not fit each other.
  Type,           ///< The wrong kind of object or element.
  Index,          ///< An id or position is out of range.
  Memory,         ///< An allocation cannot be met.
  Io,             ///< A file cannot be read or written, or is damaged.
  Device,         ///< A device is absent or failed.
  Timeout,        ///< Another process did not answer in time.
  Communication,  ///< Another process died, refused a request, or disagrees with this one.
};

/// What Hetu throws for bad input. The call that threw has changed nothing.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

  /// The same error, with `subject` and a colon before its message.
  Error about(std::string_view subject) const;

 private:
  ErrorKind kind_;
};

/// One argument of `message`: a string, a number, or anything with a `str()`.
struct Text {
  Text(std::string text) : value(std::move(text)) {}
  Text(std::string_view text) : value(text) {}
  Text(const char* text) : value(text) {}
  Text(double number);
  template <std::integral T>
  Text(T number) : value(std::to_string(number)) {}
  template <class T>
    requires requires(const T& item) { item.str(); }
  Text(const T& item) : value(item.str()) {}

  std::string value;
};

std::string fill_braces(std::string_view pattern, std::initializer_list<Text> arguments);

/// Replaces each `{}` in `pattern` with the next argument.
template <class... Arguments>
std::string message(std::string_view pattern, const Arguments&... arguments) {
  return fill_braces(pattern, {Text(arguments)...});
}

/// `describe(item)` of each of `items`, with commas between.
template <class Items, class Describe>
std::string comma_separated(const Items& items, const Describe& describe) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + Text(describe(item)).value;
  return text;
}

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, std::string_view pattern,
                                                 const Arguments&... arguments) {
  throw Error(kind, message(pattern, arguments...));
}

template <class... Arguments>
void require(bool holds, ErrorKind kind, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) fail(kind, pattern, arguments...);
}

}  // namespace hetu
