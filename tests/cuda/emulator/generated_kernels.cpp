// Kernels that are compiled at run time. The real NVRTC compiles each source, which is made to carry its own text. The
// stand-in for the loader finds that in the machine code, and gives it to the host's compiler.
#include <dlfcn.h>
#include <elf.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "handles.h"
#include "streams.h"

// After CUDA's headers.
#include "grid.h"

using namespace emulator;
using hetu::message;

namespace {

constexpr std::string_view kMark = "// The source, for the emulator:";

struct Kernel {
  std::string source;
  std::string name;
  void (*entry)(const void* parameter) = nullptr;
  size_t parameter_bytes = 0;
};

using Libraries = Handles<cudaLibrary_t, std::string>;
using Kernels = Handles<cudaKernel_t, Kernel>;

bool run_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  }
  return status == 0;
}

/// Takes a kernel with one parameter.
void compile_for_host(Kernel& kernel) {
  const std::string text = message(R"(#include <math.h>
{}
template <class P> P parameter_of(void (*)(P));
using Parameter = decltype(parameter_of({}));
extern "C" void entry(const void* p) { {}(*static_cast<const Parameter*>(p)); }
extern "C" const unsigned long parameter_bytes = sizeof(Parameter);
)",
                                   kernel.source, kernel.name, kernel.name);
  const auto library = std::filesystem::path(HETU_EMULATOR_CACHE) / message("{}.so", std::hash<std::string>{}(text));
  if (!std::filesystem::exists(library)) {
    std::filesystem::create_directories(library.parent_path());
    const std::string own = message("{}.{}", library.string(), getpid());
    std::ofstream(own + ".cpp") << text;
    // The C header of the mathematics is all that a kernel needs, and much quicker to read than the C++ one.
    expect(run_program({"env", "-u", "LD_PRELOAD", HETU_HOST_COMPILER, "-std=c++17", "-nostdinc++", "-O0", "-shared",
                        "-fPIC", "-fsanitize=address,alignment", "-fsanitize-undefined-trap-on-error", "-include",
                        HETU_EMULATOR_HEADER, own + ".cpp", HETU_EMULATOR_LIBRARY, "-o", own}),
           "the host's compiler refused a generated kernel");
    std::filesystem::remove(own + ".cpp");
    std::filesystem::rename(own, library);
  }
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) violation(dlerror());
  kernel.entry = reinterpret_cast<void (*)(const void*)>(dlsym(handle, "entry"));
  kernel.parameter_bytes = *static_cast<const size_t*>(dlsym(handle, "parameter_bytes"));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* header_names) {
  const std::string text = message(
      "{}\nextern \"C\" { __device__ char emulated_source[] = R\"source({}\n{})source\"; }\n", source, kMark, source);
  return HETU_REAL("libnvrtc.so.13", nvrtcCreateProgram)(program, text.c_str(), name, count, headers, header_names);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*options*/, void** /*values*/,
                                unsigned /*count*/, cudaLibraryOption* /*library_options*/, void** /*library_values*/,
                                unsigned /*library_count*/) {
  const Call call;
  const auto* bytes = static_cast<const char*>(code);
  if (std::strncmp(bytes, "\177ELF", 4) != 0) return report(cudaErrorInvalidKernelImage);
  // Its sections lie before the table that lists them.
  const auto size = static_cast<size_t>(static_cast<const Elf64_Ehdr*>(code)->e_shoff);
  const size_t place = std::string_view(bytes, size).find(kMark);
  expect(place != std::string_view::npos, "a real GPU's kernel was cached. Give the emulator its own HETU_CACHE_DIR");
  *library = Libraries::create(bytes + place);
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  const Call call;
  const std::string& source = Libraries::get(library);
  if (source.find(message(" {}(", name), source.find("extern \"C\" __global__ void ")) == std::string::npos)
    return report(cudaErrorSymbolNotFound);
  *kernel = Kernels::create({source, name});
  return cudaSuccess;
}

// NVRTC sees each source when it is planned, and the slower host compiler only those that run.
cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  const Kernel& kernel = [&]() -> const Kernel& {
    const Call call("a look-up of a kernel");
    expect(grid.z == 1 && block.z == 1 && shared_bytes == 0, "a third axis and dynamic shared memory are not emulated");
    Kernel& found = Kernels::get(static_cast<cudaKernel_t>(const_cast<void*>(function)));
    if (found.entry == nullptr) compile_for_host(found);
    return found;
  }();
  const cudaError_t before = cudaGetLastError();
  enqueue_grid(stream, {grid.x, grid.y}, {block.x, block.y}, kernel.entry, arguments[0], kernel.parameter_bytes);
  const cudaError_t status = cudaGetLastError();
  report(before);
  return report(status);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
