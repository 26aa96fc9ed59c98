// libFuzzer's entry points. A fuzzer writes its seeds to the folder `corpus`, if there is one where it runs.
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "fuzzer.h"
#include "hetu/core/error.h"
#include "hetu/core/settings.h"

namespace hetu::fuzz {

namespace fs = std::filesystem;

namespace {

void write_file(const fs::path& path, std::string_view bytes) {
  check((std::ofstream(path, std::ios::binary) << bytes).flush().good(), "cannot write " + path.string());
}

}  // namespace

const fs::path& scratch_folder() {
  static const fs::path folder = fs::temp_directory_path() / message("hetu-fuzz-{}", ::getpid());
  return folder;
}

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

fs::path write_scratch(const std::string& name, std::string_view bytes) {
  fs::path path = scratch_folder() / name;
  write_file(path, bytes);
  return path;
}

void check(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << what << '\n';
  std::abort();
}

}  // namespace hetu::fuzz

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace hetu::fuzz;
  hetu::set_num_threads(1);
  fs::create_directory(scratch_folder());
  std::atexit([] { fs::remove_all(scratch_folder()); });
  int number = 0;
  for (const std::string& seed : seeds()) {
    try_input(seed);
    if (fs::is_directory("corpus")) write_file(hetu::message("corpus/seed-{}", number++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    hetu::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  } catch (const hetu::Error& error) {
    hetu::fuzz::check(*error.what() != '\0', "an error has no message");
  }
  return 0;
}
