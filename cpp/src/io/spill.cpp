#include "io/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/environment.h"

namespace hetu {
namespace {

// Each takes a file and a mapping, of which a process has only so many.
constexpr size_t kLeastSpilledBytes = size_t{256} << 10;

// The disk's last tenth is left to checkpoints and other programs.
constexpr size_t kSparedShareOfDisk = 10;

bool has_room_on_disk(int file, size_t bytes) {
  struct statfs system{};
  rlimit limit{};
  if (fstatfs(file, &system) != 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes) return false;
  const auto block = static_cast<size_t>(system.f_bsize);
  return system.f_type != TMPFS_MAGIC &&
         system.f_bavail * block >= bytes + system.f_blocks * block / kSparedShareOfDisk;
}

}  // namespace

Tensor spill(const Tensor& tensor) {
  const size_t bytes = tensor.bytes();
  if (bytes < kLeastSpilledBytes) return {};
  const std::string folder(environment_variable("TMPDIR"));
  const int descriptor = open(folder.empty() ? "/tmp" : folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return {};
  bool whole = has_room_on_disk(descriptor, bytes);
  for (size_t done = 0; whole && done < bytes;) {
    const ssize_t written = write(descriptor, static_cast<const char*>(tensor.data()) + done, bytes - done);
    whole = written > 0;
    done += static_cast<size_t>(written);
  }
  void* data = whole ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  close(descriptor);
  if (data == MAP_FAILED) return {};
  return Tensor::wrap(data, tensor.shape(), tensor.dtype(), cpu(),
                      std::shared_ptr<void>(data, [bytes](void* mapped) { munmap(mapped, bytes); }));
}

void drop_pages(const Tensor& spilled) { madvise(spilled.data(), spilled.bytes(), MADV_DONTNEED); }

}  // namespace hetu
