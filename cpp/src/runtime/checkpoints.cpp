#include "hetu/runtime/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "hetu/core/error.h"
#include "hetu/runtime/executor.h"
#include "runtime/signal_watch.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr size_t kDigits = 8;

std::string name_of(int64_t step) {
  const std::string digits = std::to_string(step);
  return message("{}{}{}.safetensors", kPrefix, std::string(kDigits - std::min(kDigits, digits.size()), '0'), digits);
}

// Only a name that we would have given counts, so no other file is ever deleted.
std::vector<int64_t> steps_in(const fs::path& folder) {
  std::vector<int64_t> steps;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    int64_t step = -1;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == name_of(step)) steps.push_back(step);
  }
  require(!error, ErrorKind::Io, "cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(steps);
  return steps;
}

void keep_newest(const fs::path& folder, int64_t count) {
  const std::vector<int64_t> steps = steps_in(folder);
  for (int64_t i = 0; i < std::ssize(steps) - count; ++i) {
    const fs::path path = folder / name_of(steps[static_cast<size_t>(i)]);
    std::error_code error;
    fs::remove(path, error);
    require(!error, ErrorKind::Io, "cannot delete {}: {}", path.string(), error.message());
  }
}

}  // namespace

Checkpoints::Checkpoints(Executor& executor, fs::path folder, CheckpointsOptions options)
    : executor_(executor), folder_(std::move(folder)), options_(std::move(options)) {
  require(options_.keep >= 1, ErrorKind::Value, "keep is {}, but must be at least 1", options_.keep);
  require(options_.every >= 0, ErrorKind::Value, "every is {}, but cannot be negative", options_.every);
  signals_ = std::make_unique<SignalWatch>(options_.signals);
  std::error_code error;
  fs::create_directories(folder_, error);
  require(!error, ErrorKind::Io, "cannot make the folder {}: {}", folder_.string(), error.message());
  folder_ = fs::absolute(folder_);
}

Checkpoints::~Checkpoints() {
  // A signal that is raised again may end the process, and must not cut a save short.
  if (!signals_ || !signals_->received()) return;
  try {
    wait_for_checkpoint();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hetu: %s\n", error.what());
  }
}

Checkpoints::Resumed Checkpoints::resume() {
  const std::vector<int64_t> saved = steps();
  if (saved.empty()) return {};
  return {saved.back(), executor_.load_checkpoint(path_of(saved.back()))};
}

void Checkpoints::save(int64_t step, const Metadata& metadata) {
  require(step >= 0, ErrorKind::Value, "the step is {}, but cannot be negative", step);
  const std::vector<int64_t> saved = steps();
  if (!saved.empty() && saved.back() > step) {
    fail(ErrorKind::Value, "cannot save step {} in {}, which holds step {}. Resume from that, or use another folder",
         step, folder_.string(), saved.back());
  }
  const auto prune = [folder = folder_, count = options_.keep] { keep_newest(folder, count); };
  executor_.save_checkpoint(path_of(step), {metadata, options_.background, prune});
}

// In a job every rank must return the same for the same step: this is where the ranks combine what they received.
bool Checkpoints::agree_to_stop() { return signals_ && signals_->received(); }

bool Checkpoints::after_step(int64_t step, const std::function<Metadata()>& metadata) {
  const bool stop = agree_to_stop();
  if (stop || (options_.every > 0 && step % options_.every == 0)) save(step, metadata ? metadata() : Metadata{});
  if (!stop) return false;
  wait_for_checkpoint();
  if (signals_) signals_->answer();
  return true;
}

void Checkpoints::close() {
  const std::unique_ptr<SignalWatch> given_back_afterwards = std::move(signals_);
  wait_for_checkpoint();
}

std::vector<int64_t> Checkpoints::steps() const {
  wait_for_checkpoint();
  return steps_in(folder_);
}

fs::path Checkpoints::path_of(int64_t step) const { return folder_ / name_of(step); }

}  // namespace hetu
