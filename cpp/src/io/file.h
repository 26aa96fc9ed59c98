// Files whose every failure is an Error that names them.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

#include "hetu/core/error.h"

namespace hetu {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  size_t bytes_left() const { return bytes_left_; }

  /// Throws, before reading anything, if the file is too short.
  void read(void* to, size_t bytes);
  std::string read_text(size_t bytes);

  /// The whole file as private memory, whose pages are read when they are touched.
  std::shared_ptr<void> map() const;

  size_t position() const { return size_ - bytes_left_; }
  void seek(size_t position);

  /// Throws unless `holds`, saying what is wrong with the content.
  template <class... Arguments>
  void expect(bool holds, std::string_view pattern, const Arguments&... arguments) const {
    if (!holds) fail(ErrorKind::Io, "cannot load {}: {}", path_.string(), message(pattern, arguments...));
  }

 private:
  void expect_bytes(size_t bytes) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  size_t size_ = 0;
  size_t bytes_left_ = 0;
};

/// Makes the names in a folder outlast a power cut, on the file systems that can do that.
void sync_folder(const std::filesystem::path& folder);

/// The path that the links at `path` lead to, whether or not a file is there.
std::filesystem::path behind_links(std::filesystem::path path);

/// A hidden name beside `path`, which only that file has.
std::filesystem::path hidden_beside(const std::filesystem::path& path, std::string_view suffix);

/// Takes the place of `path` only in `publish`. Until then, and after any failure, `path` is as it was.
/// It has no name meanwhile, so a killed process leaves nothing, where the file system can do that.
class AtomicFile {
 public:
  /// Whether a link at `path` stays, so that the file behind it is replaced.
  enum class Link : uint8_t { Follow, Replace };

  explicit AtomicFile(std::filesystem::path path, Link link = Link::Follow);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(const void* from, size_t bytes);
  void seek(size_t position);

  /// Ends the writing, and waits until the content is on the disk.
  void close();
  void publish();

  /// In place of `publish`: gives it a free name in its folder.
  void leave_at(const std::filesystem::path& name);

 private:
  void check(bool succeeded) const;
  std::string handle() const;
  bool link_as(const std::filesystem::path& name) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // if it needs a name from the start
  std::unique_ptr<std::FILE, FileCloser> file_;
};

}  // namespace hetu
