#include "hetu/runtime/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <utility>

#include "checkpoint/checkpoint_file.h"
#include "checkpoint/held_state.h"
#include "checkpoint/persistence.h"
#include "checkpoint/shards.h"
#include "checkpoint/signal_watch.h"
#include "checkpoint/tables/changes.h"
#include "checkpoint/tables/delta_format.h"
#include "hetu/core/error.h"
#include "hetu/runtime/executor.h"
#include "runtime/servers/served_variables.h"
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

/// The deltas among the last of `steps` that follow one another. A file that cannot be read ends them.
int64_t deltas_at_end(const fs::path& folder, std::span<const int64_t> steps) {
  int64_t deltas = 0;
  try {
    while (deltas < std::ssize(steps) && !lineage_of(folder / name_of(*(steps.rbegin() + deltas))).parent.empty())
      ++deltas;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing can be loaded through it
  }
  return deltas;
}

void keep_newest(const fs::path& folder, int64_t count) {
  const std::vector<int64_t> steps = steps_in(folder);
  // A delta's parent is the one before it, so the oldest that is kept needs all back to a full one.
  const auto up_to_oldest =
      std::span(steps).first(static_cast<size_t>(std::max<int64_t>(std::ssize(steps) - count + 1, 0)));
  // Children go before their parents, in case this is killed.
  for (int64_t i = std::ssize(up_to_oldest) - 1 - deltas_at_end(folder, up_to_oldest); i-- > 0;) {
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
  require(options_.deltas >= 0 && options_.deltas <= kMostDeltas, ErrorKind::Value,
          "deltas is {}, but must be from 0 to {}", options_.deltas, kMostDeltas);
  if (options_.deltas > 0) changes_ = std::make_unique<Changes>();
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
  fs::path previous;
  peers_present(executor_.store(), "save").together([&] {
    require(step >= 0, ErrorKind::Value, "the step is {}, but cannot be negative", step);
    const std::vector<int64_t> saved = steps();
    if (!saved.empty() && saved.back() > step) {
      fail(ErrorKind::Value, "cannot save step {} in {}, which holds step {}. Resume from that, or use another folder",
           step, folder_.string(), saved.back());
    }
    if (changes_ && !saved.empty() && saved.back() < step && deltas_at_end(folder_, saved) < options_.deltas)
      previous = path_of(saved.back());
  });
  const auto prune = [folder = folder_, count = options_.keep] { keep_newest(folder, count); };
  save_checkpoint(executor_.store(), path_of(step), {metadata, options_.background, prune}, changes_.get(), previous);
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
