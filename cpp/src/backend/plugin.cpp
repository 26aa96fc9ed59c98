#include "backend/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "backend/plugin_loader.h"
#include "core/driver.h"
#include "hetu/core/error.h"

namespace hetu {

std::filesystem::path plugin_beside_library(const char* name) {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&plugin_beside_library), &library);
  return std::filesystem::path(library.dli_fname).replace_filename(name);
}

std::string start_plugin(const std::filesystem::path& path, std::string_view absent, std::string_view unloadable) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return std::string(absent);
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* start = plugin != nullptr ? dlsym(plugin, "hetu_plugin_start") : nullptr;
  if (start == nullptr) return message(unloadable, dlerror());
  const char* refusal = reinterpret_cast<decltype(&hetu_plugin_start)>(start)(HETU_BUILD_ID);
  return refusal != nullptr ? refusal : "";
}

namespace {

std::string start_cuda_plugin() {
  const char* chosen = std::getenv("HETU_CUDA_PLUGIN");
  return start_plugin(chosen != nullptr && *chosen != '\0' ? chosen : plugin_beside_library("libhetu_cuda.so"),
                      "this build of Hetu has no CUDA back end. Install one with HETU_CUDA=1 pip install \".[cuda]\"",
                      "the CUDA back end cannot be loaded ({}). The extra [cuda] installs NVIDIA's libraries");
}

[[maybe_unused]] const bool kInstalled = (set_gpu_discovery(start_cuda_plugin), true);

}  // namespace
}  // namespace hetu
