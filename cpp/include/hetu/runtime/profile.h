#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace hetu {

/// Times the steps of all runs, on any thread, from its creation until `stop`. Only one can record at a time.
/// Meanwhile a GPU launches its kernels one by one.
class Profile {
 public:
  /// One step of one plan, summed over its calls.
  struct Row {
    std::string step;  ///< The primitive and its output's type.
    std::string node;  ///< The user's node, and its file and line.
    std::string stream;
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;  ///< Of products, by the direct method.
    double bytes = 0;  ///< An estimate of the memory read and written.
  };

  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  void stop();

  /// The slowest first.
  std::vector<Row> rows() const;

  /// A table of the time by primitive, and one of the `limit` slowest steps.
  std::string str(size_t limit = 30) const;

  /// Writes a trace for Perfetto, with a lane for each stream. It holds the first million calls.
  void save(const std::filesystem::path& path) const;

  class Recorder;

 private:
  std::shared_ptr<Recorder> recorder_;
};

}  // namespace hetu
