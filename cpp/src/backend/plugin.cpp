#include "backend/plugin.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "core/driver.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

std::filesystem::path plugin_path() {
  const char* chosen = std::getenv("HETU_CUDA_PLUGIN");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&plugin_path), &library);
  return std::filesystem::path(library.dli_fname).replace_filename("libhetu_cuda.so");
}

std::string start_cuda_plugin() {
  const std::filesystem::path path = plugin_path();
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    return "this build of Hetu has no CUDA back end. Install one with HETU_CUDA=1 pip install \".[cuda]\"";
  }
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* start = plugin != nullptr ? dlsym(plugin, "hetu_plugin_start") : nullptr;
  if (start == nullptr) {
    return message("the CUDA back end cannot be loaded ({}). The extra [cuda] installs NVIDIA's libraries", dlerror());
  }
  const char* refusal = reinterpret_cast<decltype(&hetu_plugin_start)>(start)(HETU_BUILD_ID);
  return refusal != nullptr ? refusal : "";
}

[[maybe_unused]] const bool kInstalled = (set_gpu_discovery(start_cuda_plugin), true);

}  // namespace
}  // namespace hetu
