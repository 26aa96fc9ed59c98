#pragma once

#include <filesystem>
#include <string>

namespace hetu {

std::filesystem::path plugin_beside_library(const char* name);

/// Loads and starts a plugin, and returns why it cannot be used, or "". `unloadable` has a `{}` for the loader's error.
std::string start_plugin(const std::filesystem::path& path, std::string_view absent, std::string_view unloadable);

}  // namespace hetu
