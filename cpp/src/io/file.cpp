#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "io/checksum.h"

namespace hetu {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  // Asking for the size first also refuses folders, and pipes, which could block for ever.
  std::error_code error;
  size_ = bytes_left_ = std::filesystem::file_size(path_, error);
  expect(!error, "{}", error.message());
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  expect(file_ != nullptr, "{}", last_error());
}

std::shared_ptr<void> InputFile::map() const {
  void* data = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file_.get()), 0);
  expect(data != MAP_FAILED, "it cannot be mapped: {}", last_error());
  return {data, [size = size_](void* mapped) { munmap(mapped, size); }};
}

void InputFile::expect_bytes(size_t bytes) const {
  expect(bytes <= bytes_left_, "it is truncated: {} more bytes are needed, and {} are left", bytes, bytes_left_);
}

void InputFile::read(void* to, size_t bytes) {
  expect_bytes(bytes);
  expect(std::fread(to, 1, bytes, file_.get()) == bytes, "reading it failed");
  bytes_left_ -= bytes;
}

std::string InputFile::read_text(size_t bytes) {
  expect_bytes(bytes);
  std::string text(bytes, '\0');
  read(text.data(), bytes);
  return text;
}

void InputFile::seek(size_t position) {
  expect(position <= size_ && ::fseeko(file_.get(), static_cast<off_t>(position), SEEK_SET) == 0, "reading it failed");
  bytes_left_ = size_ - position;
}

void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = ::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // as many as the kernel follows
  std::error_code error;
  for (int link = 0; link < kMostLinks; ++link) {
    const std::filesystem::path target = std::filesystem::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / target;
  }
  return path;
}

std::filesystem::path hidden_beside(const std::filesystem::path& path, std::string_view suffix) {
  // A digest, since the name itself may be as long as names can be.
  const std::string name = path.filename();
  return path.parent_path() / message(".hetu-{}{}", Checksum().add(name.data(), name.size()).value, suffix);
}

AtomicFile::AtomicFile(std::filesystem::path path, Link link) : path_(std::move(path)) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path_, error);
  require(old.type() != fs::file_type::none, ErrorKind::Io, "cannot save {}: {}", path_.string(), error.message());
  require(!fs::exists(old) || fs::is_regular_file(old), ErrorKind::Io,
          "cannot save {}: it exists, and is no regular file", path_.string());
  if (link == Link::Follow) path_ = behind_links(path_);
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  const int nameless = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (nameless >= 0) file_.reset(::fdopen(nameless, "wb"));
  // NFS has no such files, and without /proc one cannot be given a name.
  if (!file_ || ::access(handle().c_str(), F_OK) != 0) {
    std::random_device entropy;
    temporary_ = folder / message(".hetu-{}-{}.tmp", entropy(), entropy());
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    check(file_ != nullptr);
  }
  // A child that is forked meanwhile would write the buffer a second time when it exits.
  std::setvbuf(file_.get(), nullptr, _IONBF, 0);
  if (fs::exists(old)) ::fchmod(::fileno(file_.get()), static_cast<mode_t>(old.permissions()));
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string reason = last_error();
  fail(ErrorKind::Io, "cannot save {}: {}", path_.string(), reason);
}

void AtomicFile::write(const void* from, size_t bytes) { check(std::fwrite(from, 1, bytes, file_.get()) == bytes); }

void AtomicFile::seek(size_t position) { check(::fseeko(file_.get(), static_cast<off_t>(position), SEEK_SET) == 0); }

void AtomicFile::close() {
  check(::fsync(::fileno(file_.get())) == 0);
  if (!temporary_.empty()) check(std::fclose(file_.release()) == 0);
}

std::string AtomicFile::handle() const { return message("/proc/self/fd/{}", ::fileno(file_.get())); }

bool AtomicFile::link_as(const std::filesystem::path& name) const {
  return ::linkat(AT_FDCWD, handle().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void AtomicFile::leave_at(const std::filesystem::path& name) {
  check(temporary_.empty() ? link_as(name) : std::rename(temporary_.c_str(), name.c_str()) == 0);
  temporary_.clear();
  file_.reset();
}

void AtomicFile::publish() {
  if (!temporary_.empty()) {
    leave_at(path_);
  } else {
    // Only a rename replaces a file, so this one has another name for a moment. Whatever has that name is a whole save
    // of the same path, by a process that was killed or is about to rename it, and so any save may rename it.
    const std::filesystem::path passing = hidden_beside(path_, ".tmp");
    const auto pass_on = [&] { return std::rename(passing.c_str(), path_.c_str()) == 0 || errno == ENOENT; };
    while (!link_as(passing)) check(errno == EEXIST && pass_on());
    temporary_ = passing;
    check(pass_on());
    temporary_.clear();
    file_.reset();
  }
  sync_folder(path_.parent_path());
}

}  // namespace hetu
