#include "hetu/core/device.h"

#include <unistd.h>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include <cstring>
#include <fstream>
#include <map>

#include "core/driver.h"
#include "core/dry_run.h"
#include "core/host_stream.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

class HostDriver final : public Driver {
 public:
  MemoryPool& memory() override { return host_memory(); }

  size_t capacity() const override {
    const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
    size_t allowed = 0;  // in a container; "max" leaves it so
    std::ifstream("/sys/fs/cgroup/memory.max") >> allowed;
    return allowed > 0 ? std::min(installed, allowed) : installed;
  }

  std::unique_ptr<Stream> create_stream() override { return create_host_stream(); }
  std::unique_ptr<Event> create_event() override { return create_host_event(); }
  void copy(void* to, const void* from, size_t bytes) override { std::memmove(to, from, bytes); }
};

std::string (*discover_gpus)() = nullptr;

std::map<int, Driver*>& gpu_drivers() {
  static auto* const drivers = new std::map<int, Driver*>;
  return *drivers;
}

Device parse_device_map(std::string_view text) {
  if (text == "cpu" || text == "cpu:0") return cpu();
  constexpr std::string_view kPrefix = "gpu:";
  int index = -1;
  const char* end = text.data() + text.size();
  const bool parsed = text.starts_with(kPrefix) && std::from_chars(text.data() + kPrefix.size(), end, index).ptr == end;
  require(parsed && index >= 0, ErrorKind::Value, "HETU_DEVICE_MAP is \"{}\", but must be cpu or gpu:N", text);
  return gpu(index);
}

Device redirected(Device named) {
  const char* map = std::getenv("HETU_DEVICE_MAP");
  if (map == nullptr || *map == '\0') return named;
  const Device target = parse_device_map(map);
  static std::atomic<bool> noticed{false};
  if (target != named && !noticed.exchange(true)) {
    std::fprintf(stderr, "hetu: HETU_DEVICE_MAP sends the work of every GPU to %s\n", target.str().c_str());
  }
  return target;
}

}  // namespace

std::string Device::str() const { return message("{}({})", is_cpu() ? "cpu" : "gpu", index); }

void set_gpu_discovery(std::string (*discover)()) { discover_gpus = discover; }

std::string gpu_absence() {
  static const auto* const reason = new std::string(gpu_drivers().empty() ? discover_gpus() : "there is none");
  return gpu_drivers().empty() ? *reason : "";
}

std::vector<int> gpu_indices() {
  std::vector<int> indices;
  if (!cuda_available()) return indices;
  for (const auto& [index, driver] : gpu_drivers()) indices.push_back(index);
  return indices;
}

Device resolve_device(Device named) {
  if (named.is_cpu()) return cpu();
  const Device device = redirected(named);
  if (device.is_cpu() || (cuda_available() && gpu_drivers().contains(device.index)) || is_dry_run()) return device;
  fail(ErrorKind::Device, "{} cannot be used: {}. To run the program unchanged on the CPU, set HETU_DEVICE_MAP=cpu",
       device,
       cuda_available() ? message("there are {} GPU(s), numbered from 0", gpu_drivers().size()) : gpu_absence());
}

bool cuda_available() { return gpu_absence().empty() && !gpu_drivers().empty(); }

Device default_device() { return cuda_available() ? gpu(0) : cpu(); }

Driver& driver_for(Device device) {
  static auto* const host = new HostDriver;
  if (device.is_cpu()) return *host;
  const auto found = gpu_drivers().find(device.index);
  require(found != gpu_drivers().end(), ErrorKind::Device, "{} is absent, so it can only be planned for", device);
  return *found->second;
}

void register_gpu_driver(int index, Driver* driver) {
  if (driver != nullptr) gpu_drivers()[index] = driver;
  else gpu_drivers().erase(index);
}

std::unique_ptr<Stream> create_stream(Device device) { return driver_for(resolve_device(device)).create_stream(); }
std::unique_ptr<Event> create_event(Device device) { return driver_for(resolve_device(device)).create_event(); }
std::unique_ptr<Event> Stream::create_event() { return create_host_event(); }
void await_other_libraries(Device device) { driver_for(resolve_device(device)).await_other_libraries(); }

}  // namespace hetu
