#include "driver/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "core/environment.h"
#include "io/file.h"

namespace hetu::cuda {
namespace {

void check(nvrtcResult status, std::string_view action) {
  require(status == NVRTC_SUCCESS, ErrorKind::Device, "NVRTC could not {}: {}", action, nvrtcGetErrorString(status));
}

struct Target {
  std::string option;
  bool is_machine_code = true;
};

Target target_for(int capability) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "count its targets");
  std::vector<int> known(static_cast<size_t>(count));
  check(nvrtcGetSupportedArchs(known.data()), "list its targets");
  std::erase_if(known, [&](int target) { return target > capability; });
  require(!known.empty(), ErrorKind::Device, "NVRTC has no target for compute capability {}", capability);
  const int best = std::ranges::max(known);
  return {message("--gpu-architecture={}_{}", best == capability ? "sm" : "compute", best), best == capability};
}

std::string run_compiler(const std::string& source, const Target& target) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "fused.cu", 0, nullptr, nullptr), "start");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const auto output = [&](auto size_of_it, auto read) {
    size_t size = 0;
    check(size_of_it(program, &size), "size its output");
    std::string bytes(size, '\0');
    check(read(program, bytes.data()), "hand over its output");
    return bytes;
  };
  const std::array options{target.option.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) check(status, "compile a kernel. " + output(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  return target.is_machine_code ? output(nvrtcGetCUBINSize, nvrtcGetCUBIN) : output(nvrtcGetPTXSize, nvrtcGetPTX);
}

std::optional<std::filesystem::path> cache_folder() {
  const auto variable = [](const char* name) { return std::filesystem::path(environment_variable(name)); };
  if (const auto chosen = variable("HETU_CACHE_DIR"); !chosen.empty()) return chosen / "kernels";
  if (const auto caches = variable("XDG_CACHE_HOME"); !caches.empty()) return caches / "hetu" / "kernels";
  if (const auto home = variable("HOME"); !home.empty()) return home / ".cache" / "hetu" / "kernels";
  return std::nullopt;
}

size_t digest(const std::string& bytes) { return std::hash<std::string>{}(bytes); }

// A file is the whole key, the code's digest and the code. One that is damaged, or is another key's, is a miss.
std::optional<std::string> read_cached(const std::filesystem::path& path, const std::string& key) try {
  InputFile file(path);
  size_t expected = 0;
  if (file.read_text(key.size()) != key) return std::nullopt;
  file.read(&expected, sizeof expected);
  std::string code = file.read_text(file.bytes_left());
  return digest(code) == expected ? std::optional(std::move(code)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void write_cached(const std::filesystem::path& path, const std::string& key, const std::string& code) try {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  AtomicFile file(path);
  const size_t sum = digest(code);
  file.write(key.data(), key.size());
  file.write(&sum, sizeof sum);
  file.write(code.data(), code.size());
  file.close();
  file.publish();
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): without a cache, the next process only compiles again
}

}  // namespace

std::string compile_kernel(const std::string& source, int capability) {
  const Target target = target_for(capability);
  const std::optional<std::filesystem::path> folder = cache_folder();
  if (!folder) return run_compiler(source, target);
  const std::string key = message("NVRTC {} {}\n{}", compiler_version(), target.option, source);
  const std::filesystem::path path = *folder / std::to_string(digest(key));
  if (std::optional<std::string> cached = read_cached(path, key)) return *std::move(cached);
  std::string code = run_compiler(source, target);
  write_cached(path, key, code);
  return code;
}

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "tell its version");
  return message("{}.{}", major, minor);
}

}  // namespace hetu::cuda
