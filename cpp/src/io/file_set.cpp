#include "io/file_set.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <set>
#include <thread>

#include "hetu/core/timeout.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJournalName = ".hetu-journal";

// A journal's entries are one of these letters, a file's name, and a NUL.
constexpr char kFollowsLink = 'F';
constexpr char kReplacesLink = 'R';
constexpr char kCommits = '!';

fs::path or_current(const fs::path& folder) { return folder.empty() ? "." : folder; }
fs::path staged(const fs::path& target) { return hidden_beside(target, ".new"); }

/// A file without a name needs a descriptor until it gets one.
size_t most_nameless_files() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur / 2;
}

}  // namespace

/// Holds an open file or folder. Where there are no locks, saves must not overlap.
class FileSet::Lock {
 public:
  Lock(const fs::path& path, int flags, int mode) : descriptor(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    using Clock = std::chrono::steady_clock;
    const auto start = Clock::now();
    while (descriptor >= 0 && ::flock(descriptor, mode | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (std::chrono::duration<double>(Clock::now() - start).count() > job_timeout()) {
        ::close(descriptor);
        fail(ErrorKind::Timeout, "another process has kept {} locked for {} s", path.string(), job_timeout());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  ~Lock() {
    if (descriptor < 0) return;
    ::flock(descriptor, LOCK_UN);  // A forked child may share the descriptor.
    ::close(descriptor);
  }

  const int descriptor;
};

class FileSet::Journal {
 public:
  /// Settles what a killed process left. NFS locks a folder on one host only, so the journal is locked as well.
  explicit Journal(const fs::path& folder) : folder_(folder), path_(folder / kJournalName) {
    struct stat status{};
    for (bool is_current = false; !is_current;) {
      lock_.reset();
      lock_ = std::make_unique<Lock>(path_, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW, LOCK_EX);
      check(lock_->descriptor >= 0);
      // Its last holder has probably deleted it.
      struct stat named{};
      is_current = ::fstat(lock_->descriptor, &status) == 0 && ::lstat(path_.c_str(), &named) == 0 &&
                   named.st_ino == status.st_ino;
    }
    std::string text(static_cast<size_t>(status.st_size), '\0');
    check(::pread(lock_->descriptor, text.data(), text.size(), 0) == status.st_size);
    for (size_t begin = 0, end = 0; (end = text.find('\0', begin)) != std::string::npos; begin = end + 1) {
      if (end > begin) note(text[begin], text.substr(begin + 1, end - begin - 1));
    }
    settle();
    check(::ftruncate(lock_->descriptor, 0) == 0);
  }
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  ~Journal() {
    if (committed_) return;  // A rename has failed, and the next save or load tries it again.
    discard();
    ::unlink(path_.c_str());
  }

  void stage(Written& written) {
    append(written.link == AtomicFile::Link::Follow ? kFollowsLink : kReplacesLink, written.name);
    ::unlink(staged(targets_.back()).c_str());
    written.file.leave_at(staged(targets_.back()));
  }

  void commit() {
    sync_folders();
    append(kCommits, "");
    check(::fsync(lock_->descriptor) == 0);
    settle();
  }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    const std::string reason = std::generic_category().message(errno);
    fail(ErrorKind::Io, "cannot finish a save in {}: {}", folder_.string(), reason);
  }

  void note(char kind, const std::string& name) {
    if (kind == kCommits) committed_ = true;
    else if (name.find('/') == std::string::npos)
      targets_.push_back(kind == kFollowsLink ? behind_links(folder_ / name) : folder_ / name);
  }

  void append(char kind, const std::string& name) {
    const std::string entry = kind + name + '\0';
    errno = ENOSPC;  // which a short write does not set
    check(::write(lock_->descriptor, entry.data(), entry.size()) == std::ssize(entry));
    note(kind, name);
  }

  void sync_folders() const {
    std::set<fs::path> folders{folder_};
    for (const fs::path& target : targets_) folders.insert(target.parent_path());
    for (const fs::path& folder : folders) sync_folder(folder);
  }

  void discard() const {
    for (const fs::path& target : targets_) ::unlink(staged(target).c_str());
  }

  void settle() {
    if (committed_ && !targets_.empty()) {
      if (::access(staged(targets_.back()).c_str(), F_OK) == 0) ::unlink(targets_.back().c_str());
      for (const fs::path& target : targets_)
        check(std::rename(staged(target).c_str(), target.c_str()) == 0 || errno == ENOENT);
      sync_folders();
    } else {
      discard();
    }
    targets_.clear();
    committed_ = false;
  }

  fs::path folder_;
  fs::path path_;
  std::unique_ptr<Lock> lock_;
  std::vector<fs::path> targets_;
  bool committed_ = false;
};

FileSet::FileSet() = default;
FileSet::~FileSet() = default;

void FileSet::add(const fs::path& path, const std::function<void(AtomicFile&)>& write, AtomicFile::Link link) {
  const fs::path folder = or_current(path.parent_path());
  require(folder_.empty() || folder == folder_, ErrorKind::Value, "cannot save {} together with the files of {}",
          path.string(), folder_.string());
  folder_ = folder;
  if (written_.size() >= most_nameless_files()) hand_to_journal();
  AtomicFile& file = written_.emplace_back(path, link).file;
  write(file);
  file.close();
}

void FileSet::hand_to_journal() {
  if (!journal_) {
    lock_ = std::make_unique<Lock>(folder_, O_RDONLY | O_DIRECTORY, LOCK_EX);
    journal_ = std::make_unique<Journal>(folder_);
  }
  for (; !written_.empty(); written_.pop_front()) journal_->stage(written_.front());
}

void FileSet::commit() {
  if (written_.empty()) return;
  if (written_.size() == 1 && !journal_) {
    read(folder_, [&] { written_.front().file.publish(); });
    return;
  }
  hand_to_journal();
  journal_->commit();
  journal_.reset();
  lock_.reset();
}

void FileSet::read(const fs::path& folder, const std::function<void()>& read) {
  const Lock lock(or_current(folder), O_RDONLY | O_DIRECTORY, LOCK_SH);
  if (::access((folder / kJournalName).c_str(), F_OK) == 0) const Journal settled(or_current(folder));
  read();
}

}  // namespace hetu
