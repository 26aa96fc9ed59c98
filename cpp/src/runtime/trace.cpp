// A profile in the Trace Event format, which Perfetto and Chrome open.
#include <nlohmann/json.hpp>

#include "io/file.h"
#include "runtime/recorder.h"

namespace hetu {

void Profile::save(const std::filesystem::path& path) const {
  using Json = nlohmann::json;
  AtomicFile file(path);
  std::string before = "{\"traceEvents\": [\n";
  file.write(before.data(), before.size());
  before.clear();
  const auto write = [&](const Json& event) {
    const std::string text = before + event.dump(-1, ' ', false, Json::error_handler_t::replace);
    file.write(text.data(), text.size());
    before = ",\n";
  };
  const auto microseconds = [](Clock::duration time) {
    return std::chrono::duration<double, std::micro>(time).count();
  };

  const std::scoped_lock lock(recorder_->mutex);
  for (size_t lane = 0; lane < recorder_->lanes.size(); ++lane) {
    write({{"ph", "M"},
           {"name", "thread_name"},
           {"pid", 1},
           {"tid", lane + 1},
           {"args", {{"name", recorder_->lanes[lane]}}}});
  }
  for (const auto& [number, lane, interval] : recorder_->calls) {
    const Row& row = recorder_->rows[number];
    const auto calls = static_cast<double>(row.calls);
    write({{"ph", "X"},
           {"name", row.step},
           {"pid", 1},
           {"tid", lane + 1},
           {"ts", microseconds(interval.begin - recorder_->start)},
           {"dur", microseconds(interval.end - interval.begin)},
           {"args", {{"node", row.node}, {"flops", row.flops / calls}, {"bytes", row.bytes / calls}}}});
  }
  const std::string_view end = "\n]}\n";
  file.write(end.data(), end.size());
  file.close();
  file.publish();
}

}  // namespace hetu
