#include "hetu/core/error.h"

#include <array>
#include <charconv>

namespace hetu {

Error Error::about(std::string_view subject) const { return {kind_, message("{}: {}", subject, what())}; }

Text::Text(double number) {
  std::array<char, 32> digits{};
  value.assign(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

std::string fill_braces(std::string_view pattern, std::initializer_list<Text> arguments) {
  std::string result;
  for (const Text& argument : arguments) {
    const size_t place = pattern.find("{}");
    if (place == std::string_view::npos) break;
    result.append(pattern.substr(0, place)).append(argument.value);
    pattern.remove_prefix(place + 2);
  }
  return result.append(pattern);
}

}  // namespace hetu
