#include <algorithm>
#include <atomic>
#include <cstdio>

#include "compile/plan.h"
#include "runtime/recorder.h"

namespace hetu {
namespace {

constexpr size_t kMaxTracedCalls = 1'000'000;

std::mutex active_mutex;
std::shared_ptr<Profile::Recorder> active_recorder;
std::atomic<bool> recording{false};

std::string name_of(const Lane& lane) {
  constexpr std::array kRoles{"compute", "upload", "download", "communication"};
  return message("{} {}", lane.device, kRoles[static_cast<size_t>(lane.role)]);
}

bool is_fallback(const Step& step) { return step.kernel && !step.kernel->implementation.fallback.empty(); }

void sort_by_time(std::vector<Profile::Row>& rows) {
  std::ranges::stable_sort(rows, std::greater(), &Profile::Row::seconds);
}

std::string table(std::string_view subject, std::span<const Profile::Row> rows, double total) {
  std::string text = message("  share        ms     calls   us/call   GFLOP/s      GB/s  {}", subject);
  for (const Profile::Row& row : rows) {
    std::array<char, 128> figures{};
    const double nanoseconds = std::max(row.seconds * 1e9, 1.0);
    std::snprintf(figures.data(), figures.size(), "%6.1f%% %9.3f %9.0f %9.1f %9.1f %9.1f", 100 * row.seconds / total,
                  row.seconds * 1e3, static_cast<double>(row.calls), row.seconds * 1e6 / static_cast<double>(row.calls),
                  row.flops / nanoseconds, row.bytes / nanoseconds);
    text += message("\n{}  {}", figures.data(), row.step);
    if (!row.node.empty()) text += message(", for {}", row.node);
  }
  return text;
}

}  // namespace

std::string describe_step(const Plan& plan, size_t position) {
  const Step& step = plan.steps[position];
  std::string text = message("{} {} on {}", step.primitive->name, step.output, plan.lanes[step.lane].device);
  if (step.kernel) text += " by " + step.kernel->implementation.name;
  text += message(", for {}", *step.node);
  if (position < plan.first_step) text += ", only after its weights have changed";
  if (step.guard != Guards::kNone) text += ", if its branch is taken";
  if (step.body) text += message(", with {} steps in each pass", step.body->steps.size());
  if (is_fallback(step)) text += ", as a fallback: " + step.kernel->implementation.fallback;
  return text;
}

std::vector<std::string> describe_fallbacks(const Plan& plan) {  // NOLINT(misc-no-recursion): as deep as loops nest
  std::vector<std::string> lines;
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Step& step = plan.steps[position];
    if (is_fallback(step)) lines.push_back(describe_step(plan, position));
    if (step.body) std::ranges::move(describe_fallbacks(*step.body), std::back_inserter(lines));
  }
  return lines;
}

std::shared_ptr<Profile::Recorder> Profile::Recorder::active() {
  if (!recording.load(std::memory_order_relaxed)) return nullptr;
  const std::scoped_lock lock(active_mutex);
  return active_recorder;
}

void Profile::Recorder::add(const Plan& plan, std::span<const Interval> intervals) {
  const std::scoped_lock lock(mutex);
  const auto [first_row, is_new] = first_rows_.try_emplace(plan.serial, rows.size());
  for (size_t i = 0; is_new && i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    rows.push_back(
        {message("{} {}", step.primitive->name, step.output), step.node->str(), name_of(plan.lanes[step.lane])});
  }
  std::vector<size_t> numbers;
  for (const Lane& lane : plan.lanes) {
    const auto [entry, added] = lane_numbers_.try_emplace({std::this_thread::get_id(), name_of(lane)}, lanes.size());
    if (added) lanes.push_back(name_of(lane));
    numbers.push_back(entry->second);
  }
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (intervals[i].begin == Clock::time_point{}) continue;
    const Step& step = plan.steps[i];
    Row& row = rows[first_row->second + i];
    ++row.calls;
    row.seconds += std::chrono::duration<double>(intervals[i].end - intervals[i].begin).count();
    row.flops += step.flops;
    row.bytes += static_cast<double>(step.bytes);
    if (calls.size() < kMaxTracedCalls) calls.push_back({first_row->second + i, numbers[step.lane], intervals[i]});
  }
}

Profile::Profile() : recorder_(std::make_shared<Recorder>()) {
  const std::scoped_lock lock(active_mutex);
  require(!active_recorder, ErrorKind::Value, "another profile is recording. Stop that one first");
  active_recorder = recorder_;
  recording = true;
}

Profile::~Profile() { stop(); }

void Profile::stop() {
  const std::scoped_lock lock(active_mutex);
  if (active_recorder != recorder_) return;
  active_recorder = nullptr;
  recording = false;
}

std::vector<Profile::Row> Profile::rows() const {
  const std::scoped_lock lock(recorder_->mutex);
  std::vector<Row> rows = recorder_->rows;
  std::erase_if(rows, [](const Row& row) { return row.calls == 0; });
  sort_by_time(rows);
  return rows;
}

std::string Profile::str(size_t limit) const {
  const std::vector<Row> steps = rows();
  if (steps.empty()) return "No step has run.";
  std::vector<Row> primitives;
  double total = 1e-12;
  for (const Row& step : steps) {
    const std::string name = step.step.substr(0, step.step.find(' '));
    const auto found = std::ranges::find(primitives, name, &Row::step);
    Row& sum = found != primitives.end() ? *found : primitives.emplace_back(Row{name});
    sum.calls += step.calls;
    sum.seconds += step.seconds;
    sum.flops += step.flops;
    sum.bytes += step.bytes;
    total += step.seconds;
  }
  sort_by_time(primitives);
  const std::span<const Row> shown = std::span(steps).first(std::min(limit, steps.size()));
  return message("{}\n\n{}", table("primitive", primitives, total),
                 table(message("step ({} of {})", shown.size(), steps.size()), shown, total));
}

}  // namespace hetu
