#include "lagging_device.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "backend/backend.h"
#include "backend/gate.h"
#include "core/driver.h"
#include "core/host_stream.h"
#include "core/memory_pool.h"
#include "hetu/core/sparse.h"

namespace hetu::test {
namespace {

constexpr int kDevices = 2;

/// The bytes that an operand covers, counted from its first element.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
};

Extent extent_of(size_t bytes) { return {0, static_cast<int64_t>(bytes)}; }

Extent extent_of(const View& view) {
  if (view.elements() == 0) return {};
  const auto size = static_cast<int64_t>(size_of(view.dtype()));
  Extent extent{0, size};
  for (int axis = 0; axis < view.shape().rank(); ++axis) {
    const int64_t reach = (view.shape()[axis] - 1) * view.strides[axis] * size;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

/// Hands out addresses that fault when touched. The content of each block lies one block further on.
class AddressSpace {
 public:
  void* allocate(size_t bytes) {
    const size_t span = span_of(bytes);
    void* mapping = mmap(nullptr, 2 * span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    auto* block = static_cast<char*>(mapping);
    mprotect(block, span, PROT_NONE);
    std::memset(block + span, 0xff, bytes);  // NaN in every floating type
    const std::scoped_lock lock(mutex_);
    blocks_[block] = bytes;
    return block;
  }

  void release(void* block) {
    const std::scoped_lock lock(mutex_);
    munmap(block, 2 * span_of(blocks_.extract(static_cast<char*>(block)).mapped()));
  }

  /// Where the content at `address` lies; null unless all of `extent` is within one live block.
  void* content(const void* address, Extent extent) {
    const auto* place = static_cast<const char*>(address);
    const std::scoped_lock lock(mutex_);
    const auto after = blocks_.upper_bound(place);
    if (after == blocks_.begin()) return nullptr;
    const auto [block, bytes] = *std::prev(after);
    const int64_t offset = place - block;
    if (offset + extent.begin < 0 || offset + extent.end > static_cast<int64_t>(bytes)) return nullptr;
    return block + span_of(bytes) + offset;
  }

  size_t live_blocks() {
    const std::scoped_lock lock(mutex_);
    return blocks_.size();
  }

 private:
  static size_t span_of(size_t bytes) {
    constexpr size_t kLargestPage = 65536;
    return (bytes / kLargestPage + 1) * kLargestPage;
  }

  std::mutex mutex_;
  std::map<char*, size_t, std::less<>> blocks_;
};

struct DeviceState;
DeviceState& state_of(int index);

struct DeviceState {
  AddressSpace memory;
  Lag lag;
  std::atomic<int> uploads = 0;
  std::atomic<int> kernels = 0;
  std::atomic<int> downloads = 0;

  void copy(void* to, const void* from, size_t bytes) {
    if (bytes == 0) return;
    void* target = memory.content(to, extent_of(bytes));
    const void* source = memory.content(from, extent_of(bytes));
    ASSERT_TRUE(target != nullptr || source != nullptr) << "neither side of a copy is in the device's memory";
    for (int peer = 0; source == nullptr && peer < kDevices; ++peer)
      source = state_of(peer).memory.content(from, extent_of(bytes));
    std::memmove(target != nullptr ? target : to, source != nullptr ? source : from, bytes);
  }
};

DeviceState& state_of(int index) {
  static std::array<DeviceState, kDevices> states;
  return states.at(static_cast<size_t>(index));
}

class LaggingStream final : public Stream {
 public:
  explicit LaggingStream(DeviceState& device) : device_(device) {}

  void call(void (*function)(void*), void* context) override { worker_->call(function, context); }
  void record(Event& event) override { worker_->record(event); }
  void wait(Event& event) override { worker_->wait(event); }
  void synchronize() override { worker_->synchronize(); }

  void copy(void* to, const void* from, size_t bytes) override {
    const bool uploads = device_.memory.content(to, extent_of(bytes)) != nullptr;
    // Neither a move within the device nor the report of its fault word is traffic.
    if (uploads && device_.memory.content(from, extent_of(bytes)) == nullptr) ++device_.uploads;
    if (!uploads && bytes != sizeof(Fault)) ++device_.downloads;
    queue(uploads ? device_.lag.upload : device_.lag.download,
          [&device = device_, to, from, bytes] { device.copy(to, from, bytes); });
  }

  void queue(std::chrono::microseconds lag, std::function<void()> work) {
    struct Job {
      std::chrono::microseconds lag;
      std::function<void()> work;
    };
    const auto run = [](void* context) {
      const std::unique_ptr<Job> job(static_cast<Job*>(context));
      std::this_thread::sleep_for(job->lag);
      job->work();
    };
    worker_->call(run, new Job{lag, std::move(work)});
  }

  const DeviceState& device() const { return device_; }

 private:
  DeviceState& device_;
  std::unique_ptr<Stream> worker_ = create_host_stream();
};

class LaggingKernel final : public Kernel {
 public:
  LaggingKernel(DeviceState& device, const KernelSpec& spec)
      : device_(device), name_(spec.primitive.name), kernel_(cpu_backend().prepare(spec)) {
    workspace_bytes = kernel_->workspace_bytes;
    operands_.assign(spec.inputs.begin(), spec.inputs.end());
    operands_.insert(operands_.end(), spec.outputs.begin(), spec.outputs.end());
  }

  void launch(const Launch& launch) const override {
    auto* stream = dynamic_cast<LaggingStream*>(launch.stream);
    ASSERT_TRUE(stream != nullptr && &stream->device() == &device_) << name_ << " got another device's stream";
    ++device_.kernels;
    const std::vector<void*> arguments(launch.arguments.begin(), launch.arguments.end());
    stream->queue(device_.lag.compute, [this, launch, arguments] { run(launch, arguments); });
  }

 private:
  // Addresses are looked up only now, which also catches memory that was freed while the kernel waited.
  void run(Launch launch, std::vector<void*> arguments) const {
    bool all_on_device = true;
    const auto content = [&](void* address, Extent extent) {
      if (extent.begin == extent.end) return address;
      void* found = device_.memory.content(address, extent);
      all_on_device &= found != nullptr;
      return found;
    };
    const auto on_host = [&](const Tensor& array) {
      void* data = content(array.data(), extent_of(array.bytes()));
      return all_on_device ? Tensor::wrap(data, array.shape(), array.dtype()) : Tensor();
    };
    std::vector<CsrMatrix> matrices(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (operands_[i].type.csr) {
        const auto& m = *static_cast<const CsrMatrix*>(arguments[i]);
        matrices[i] = {m.rows, m.columns, on_host(m.row_starts), on_host(m.column_indices), on_host(m.values)};
        arguments[i] = &matrices[i];
      } else {
        arguments[i] = content(arguments[i], extent_of(operands_[i]));
      }
    }
    launch.arguments = arguments;
    launch.workspace = content(launch.workspace, extent_of(workspace_bytes));
    launch.fault = static_cast<Fault*>(content(launch.fault, extent_of(sizeof(Fault))));
    launch.stream = nullptr;
    ASSERT_TRUE(all_on_device) << name_ << " got memory that is not its device's";
    if (launch.step != kGatedStep || launch.fault->step == Fault::kNone) kernel_->launch(launch);
  }

  DeviceState& device_;
  std::string_view name_;
  std::unique_ptr<Kernel> kernel_;
  std::vector<View> operands_;
};

class LaggingStopwatch final : public Stopwatch {
 public:
  using Clock = std::chrono::steady_clock;

  void mark(Stream& stream, Clock::time_point& time) override {
    stream.call([](void* target) { *static_cast<Clock::time_point*>(target) = Clock::now(); }, &time);
  }
  void read() override {}
};

class LaggingDevice final : public Driver, public Backend {
 public:
  // The pool caches nothing, so every tensor starts out as NaN.
  explicit LaggingDevice(DeviceState& state)
      : state_(state),
        pool_({[&state](size_t bytes) { return state.memory.allocate(bytes); },
               [&state](void* block) { state.memory.release(block); }},
              0) {}

  MemoryPool& memory() override { return pool_; }
  size_t capacity() const override { return driver_for(cpu()).capacity(); }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<LaggingStream>(state_); }
  std::unique_ptr<Event> create_event() override { return create_host_event(); }
  std::unique_ptr<Stopwatch> start_stopwatch() override { return std::make_unique<LaggingStopwatch>(); }
  // It overtakes whatever the streams still hold.
  void copy(void* to, const void* from, size_t bytes) override { state_.copy(to, from, bytes); }

  Layout input_layout(const Primitive& primitive, size_t input) const override {
    return cpu_backend().input_layout(primitive, input);
  }
  Layout output_layout(const Primitive& primitive, size_t output) const override {
    return cpu_backend().output_layout(primitive, output);
  }
  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override {
    // The streams' threads compute side by side, and should not each start a team.
    KernelSpec alone = spec;
    alone.threads = 1;
    return std::make_unique<LaggingKernel>(state_, alone);
  }
  std::vector<std::pair<std::string, std::string>> describe() const override { return {{"GPU", "lagging"}}; }

 private:
  DeviceState& state_;
  MemoryPool pool_;
};

}  // namespace

LaggingDevices::LaggingDevices(const Lag& lag) {
  static std::array<LaggingDevice, kDevices> devices{LaggingDevice(state_of(0)), LaggingDevice(state_of(1))};
  for (int index = 0; index < kDevices; ++index) {
    state_of(index).lag = lag;
    take_traffic(index);
    LaggingDevice& device = devices.at(static_cast<size_t>(index));
    register_gpu(index, &device, &device);
  }
}

LaggingDevices::~LaggingDevices() {
  for (int index = 0; index < kDevices; ++index) {
    register_gpu(index, nullptr, nullptr);
    EXPECT_EQ(state_of(index).memory.live_blocks(), 0U) << "memory of gpu(" << index << ") was never freed";
  }
}

Traffic LaggingDevices::take_traffic(int index) {
  DeviceState& state = state_of(index);
  return {state.uploads.exchange(0), state.kernels.exchange(0), state.downloads.exchange(0)};
}

}  // namespace hetu::test
