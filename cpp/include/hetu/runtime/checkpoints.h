// Checkpoints for long runs. The Executor saves and loads a single one.
#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hetu/core/state_dict.h"

namespace hetu {

class Changes;
class Executor;
class SignalWatch;

struct SaveOptions {
  Metadata metadata;  ///< The program's own, which loading returns. It must be UTF-8.

  /// Returns once the state has been copied, and writes on another thread. A process writes one file at a time.
  bool background = false;

  /// Called, on the thread that wrote, once the file is in place. In a job only the first worker calls its own.
  std::function<void()> when_saved;
};

/// Waits for a background save, and throws its error. So does every later save and load of a checkpoint.
/// The process's exit waits too, and turns an error into a message and the status 1.
void wait_for_checkpoint();

/// A checkpoint's metadata, without reading its tensors.
Metadata checkpoint_metadata(const std::filesystem::path& path);

/// The tensors and the metadata of any path that `Executor::load_state_dict` takes.
std::pair<StateDict, Metadata> read_weights(const std::filesystem::path& path);

/// The model's names that a load gave no value, and the given names that the model lacks.
struct IncompatibleKeys {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
};

struct CheckpointsOptions {
  int64_t every = 0;  ///< `after_step` saves at the multiples of this; with 0, only after a signal.
  int64_t keep = 3;   ///< Older ones that these do not need are deleted, once the new one is in place.
  bool background = false;

  /// These no longer end the process, but make `after_step` save and return true. A second SIGINT acts as before.
  std::vector<int> signals = {SIGTERM};
  /// How many deltas follow each full checkpoint. A delta has only the rows that have changed, and needs those before
  /// it.
  int64_t deltas = 0;
};

/// A run's folder of checkpoints, which are numbered by the count of steps done. The executor must outlive it.
/// In a job all workers make the same calls, and a signal to any of them stops all at one step.
class Checkpoints {
 public:
  struct Resumed {
    int64_t step = 0;
    Metadata metadata;
  };

  /// Makes the folder if it is missing.
  Checkpoints(Executor& executor, std::filesystem::path folder, CheckpointsOptions options = {});
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;
  ~Checkpoints();

  /// Loads the newest checkpoint. If there is none, the step is 0.
  Resumed resume();

  /// Refuses a step below the folder's newest, which would be another run's.
  void save(int64_t step, const Metadata& metadata = {});

  /// Call it after each step, with the count of those done. It saves if that is due, and only then calls `metadata`.
  /// True means that a signal asks the program to stop, and that the checkpoint is on the disk.
  bool after_step(int64_t step, const std::function<Metadata()>& metadata = {});

  /// Waits for a background save and gives the signals back. One that `after_step` has not answered then acts.
  void close();

  /// Those in the folder, in ascending order.
  std::vector<int64_t> steps() const;
  std::filesystem::path path_of(int64_t step) const;

 private:
  bool agree_to_stop();

  Executor& executor_;
  std::filesystem::path folder_;
  CheckpointsOptions options_;
  std::unique_ptr<SignalWatch> signals_;
  std::unique_ptr<Changes> changes_;
  std::chrono::steady_clock::time_point asked_ = std::chrono::steady_clock::now();
  int64_t calls_since_asking_ = 0;
  int64_t calls_until_asking_ = 1;
};

}  // namespace hetu
