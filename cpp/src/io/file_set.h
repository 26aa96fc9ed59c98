// Several files of one folder that replace the old ones together.
//
// The new files get hidden names, which a journal in the folder lists. A mark in the journal commits them, and then
// they are renamed. Whoever finds the journal of a killed process finishes the renames if it has the mark, and deletes
// the hidden files if not.
#pragma once

#include <deque>
#include <functional>

#include "io/file.h"

namespace hetu {

class FileSet {
 public:
  FileSet();
  FileSet(const FileSet&) = delete;
  FileSet& operator=(const FileSet&) = delete;
  ~FileSet();

  /// Writes one more file by calling `write`.
  void add(const std::filesystem::path& path, const std::function<void(AtomicFile&)>& write,
           AtomicFile::Link link = AtomicFile::Link::Follow);

  /// The last file is absent while the others are renamed, so that other programs cannot read two saves as one.
  void commit();

  /// Calls `read` once `folder` holds whole sets, and keeps this host's saves from changing them meanwhile.
  static void read(const std::filesystem::path& folder, const std::function<void()>& read);

 private:
  class Lock;
  class Journal;

  struct Written {
    Written(const std::filesystem::path& path, AtomicFile::Link link)
        : name(path.filename()), link(link), file(path, link) {}

    std::string name;
    AtomicFile::Link link;
    AtomicFile file;
  };

  void hand_to_journal();

  std::filesystem::path folder_;
  std::deque<Written> written_;
  std::unique_ptr<Lock> lock_;
  std::unique_ptr<Journal> journal_;
};

}  // namespace hetu
