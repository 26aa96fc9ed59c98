#include "hetu/runtime/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <utility>

#include "checkpoint/held_state.h"
#include "checkpoint/shards.h"
#include "checkpoint/signal_watch.h"
#include "hetu/core/error.h"
#include "hetu/runtime/executor.h"
#include "runtime/job/served_variables.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr size_t kDigits = 8;
constexpr double kSecondsBetweenAsking = 1;

std::string name_of(int64_t step) {
  const std::string digits = std::to_string(step);
  return message("{}{}{}.safetensors", kPrefix, std::string(kDigits - std::min(kDigits, digits.size()), '0'), digits);
}

// Only a name that we would have given counts, so no other file is ever deleted.
std::vector<int64_t> steps_in(const fs::path& folder, std::string_view suffix = "") {
  std::vector<int64_t> steps;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    int64_t step = -1;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == name_of(step).append(suffix)) steps.push_back(step);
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
  // These include the shards of saves that were killed.
  for (const int64_t step : steps_in(folder, kShardsSuffix)) {
    std::error_code error;
    if (!fs::exists(folder / name_of(step), error) && !error) remove_shards(folder / name_of(step));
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
  // The first worker decides, so one that cannot see its file fails, and does not start afresh.
  const std::string newest = peers_present(executor_.store(), "resume")
                                 .gather([&] {
    const std::vector<int64_t> saved = steps();
    return saved.empty() ? "" : std::to_string(saved.back());
  }).front();
  if (newest.empty()) return {};
  const int64_t step = std::stoll(newest);
  return {step, executor_.load_checkpoint(path_of(step))};
}

void Checkpoints::save(int64_t step, const Metadata& metadata) {
  peers_present(executor_.store(), "save").together([&] {
    require(step >= 0, ErrorKind::Value, "the step is {}, but cannot be negative", step);
    const std::vector<int64_t> saved = steps();
    if (!saved.empty() && saved.back() > step) {
      fail(ErrorKind::Value, "cannot save step {} in {}, which holds step {}. Resume from that, or use another folder",
           step, folder_.string(), saved.back());
    }
  });
  const auto prune = [folder = folder_, count = options_.keep] { keep_newest(folder, count); };
  executor_.save_checkpoint(path_of(step), {metadata, options_.background, prune});
}

// A signal reaches the workers of a job at different steps, or only some of them, and all must stop at one.
bool Checkpoints::agree_to_stop() {
  if (!signals_ || options_.signals.empty()) return false;
  const bool received = signals_->received();
  const VariableStore& store = executor_.store();
  if (const auto communicator = store.communicator()) {
    const Tensor anyone = Tensor::from(std::vector<int32_t>{received ? 1 : 0}, {});
    communicator->all_reduce(anyone, ReduceOp::Max);
    return anyone.item() != 0;
  }
  if (store.servers() == nullptr || store.servers()->client().workers() == 1) return received;

  // Asking at every step would make asynchronous workers synchronous, so each proposes when to ask again.
  if (++calls_since_asking_ < calls_until_asking_) return false;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - asked_;
  const auto calls = static_cast<double>(std::exchange(calls_since_asking_, 0));
  const auto proposal =
      static_cast<int64_t>(std::clamp(calls * kSecondsBetweenAsking / elapsed.count(), 1.0, 2 * calls));
  calls_until_asking_ = INT64_MAX;
  for (const std::string& each :
       Peers(store, "after_step").gather([&] { return std::to_string(received ? 0 : proposal); })) {
    calls_until_asking_ = std::min<int64_t>(calls_until_asking_, std::stoll(each));
  }
  asked_ = std::chrono::steady_clock::now();
  return calls_until_asking_ == 0;
}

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
