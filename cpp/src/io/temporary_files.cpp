#include "io/temporary_files.h"

#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <fstream>
#include <random>

#include "hetu/core/error.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".hetu-";
constexpr std::string_view kSuffix = ".tmp";
constexpr std::chrono::hours kLongestPause{24};

/// How the names begin among the processes whose ids mean the same as ours: those of one boot and one namespace.
std::string local_prefix() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const fs::path ids = fs::read_symlink("/proc/self/ns/pid", error);
  const size_t digest = boot.empty() || error ? std::random_device()() : std::hash<std::string>()(boot + ids.string());
  return message("{}{}-", kPrefix, digest);
}

// Only a name that we could have given is ever deleted.
bool is_temporary_file(std::string_view name) {
  if (!name.starts_with(kPrefix) || !name.ends_with(kSuffix)) return false;
  return name.find_first_not_of("0123456789-", kPrefix.size()) == name.size() - kSuffix.size();
}

bool writer_has_ended(std::string_view name) {
  const std::string prefix = local_prefix();
  pid_t writer = 0;
  if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), writer);
  // The signal 0 is not sent: it only asks whether there is such a process.
  return writer > 0 && ::kill(writer, 0) != 0 && errno == ESRCH;
}

bool is_stale(const fs::path& path) {
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  return !error && written < fs::file_time_type::clock::now() - kLongestPause;
}

}  // namespace

fs::path new_temporary_file(const fs::path& folder) {
  std::random_device entropy;
  return folder / message("{}{}-{}{}{}", local_prefix(), ::getpid(), entropy(), entropy(), kSuffix);
}

void remove_abandoned_files(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_temporary_file(name) && (writer_has_ended(name) || is_stale(entry->path()))) ::unlink(entry->path().c_str());
  }
}

}  // namespace hetu
