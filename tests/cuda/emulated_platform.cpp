// What the kernels need from CUDA, on the host. Generated sources go to the host's compiler, and to NVRTC if it is
// there.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "emulator.h"
#include "hetu/core/error.h"
#include "kernels/platform.h"

#ifdef HETU_HAS_NVRTC
#include "driver/compiler.h"
#endif

namespace hetu::gpu_kernels {
namespace {

using Entry = void (*)(const void* parameters);

void run_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  }
  require(status == 0, ErrorKind::Device, "the host's compiler refused a generated kernel");
}

Entry compile_for_host(const std::string& source) {
  const std::string text = message(
      "#include <math.h>\n{}\nextern \"C\" void entry(const void* p) { fused(*static_cast<const Parameters*>(p)); }\n",
      source);
  const std::filesystem::path library =
      std::filesystem::path(HETU_EMULATOR_CACHE) / message("{}.so", std::hash<std::string>{}(text));
  if (!std::filesystem::exists(library)) {
    std::filesystem::create_directories(library.parent_path());
    const std::string own = message("{}.{}", library.string(), getpid());
    std::ofstream(own + ".cpp") << text;
    // The C header of the mathematics is all that a kernel needs, and much quicker to read than the C++ one.
    run_program({"env", "-u", "LD_PRELOAD", HETU_HOST_COMPILER, "-std=c++17", "-nostdinc++", "-O0", "-shared", "-fPIC",
                 "-fsanitize=address,alignment", "-fsanitize-undefined-trap-on-error", "-include", HETU_EMULATOR_HEADER,
                 own + ".cpp", HETU_EMULATOR_LIBRARY, "-o", own});
    std::filesystem::remove(own + ".cpp");
    std::filesystem::rename(own, library);
  }
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ErrorKind::Device, "cannot load a generated kernel: {}", dlerror());
  return reinterpret_cast<Entry>(dlsym(handle, "entry"));
}

std::mutex compiling;

}  // namespace

void clear(Stream& /*stream*/, void* data, size_t bytes) { std::memset(data, 0, bytes); }

// NVRTC sees each source when it is planned, and the slower host compiler only those that run.
Generated load_generated(const std::string& source) {
  static auto* const entries = new std::map<std::string, Entry>;
  const std::scoped_lock lock(compiling);
#ifdef HETU_HAS_NVRTC
  if (!entries->contains(source)) cuda::compile_kernel(source, 90);
#endif
  auto& item = *entries->try_emplace(source).first;
  return [&item](Stream& /*stream*/, Extent grid, Extent block, void* parameters) {
    {
      const std::scoped_lock compile_once(compiling);
      if (item.second == nullptr) item.second = compile_for_host(item.first);
    }
    emulator::run_grid({grid.x, grid.y}, {block.x, block.y}, item.second, parameters);
  };
}

size_t IdSort::workspace_bytes() const { return static_cast<size_t>(count) * sizeof(int64_t); }

// Like the radix sort that it stands for, it sees only the low bits.
void IdSort::run(Stream& /*stream*/, void* workspace, size_t /*bytes*/, const int64_t* ids, const int64_t* positions,
                 int64_t* sorted_ids, int64_t* sorted_positions) const {
  auto* order = static_cast<int64_t*>(workspace);
  std::iota(order, order + count, 0);
  const int64_t mask = (int64_t{1} << bits) - 1;
  std::stable_sort(order, order + count, [&](int64_t a, int64_t b) { return (ids[a] & mask) < (ids[b] & mask); });
  for (int64_t i = 0; i < count; ++i) {
    sorted_ids[i] = ids[order[i]];
    sorted_positions[i] = positions[order[i]];
  }
}

}  // namespace hetu::gpu_kernels
