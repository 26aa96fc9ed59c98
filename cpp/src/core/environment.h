#pragma once

#include <cstdlib>
#include <string_view>

namespace hetu {

/// Empty if it is not set.
inline std::string_view environment_variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

}  // namespace hetu
