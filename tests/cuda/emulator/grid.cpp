#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <deque>
#include <vector>

#include "streams.h"

// After CUDA's headers.
#include "grid.h"

emulator::Extent gridDim;
emulator::Extent blockDim;
emulator::Extent blockIdx;
emulator::Extent threadIdx;

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr size_t kMaxParameterBytes = 32764;
constexpr size_t kStackBytes = size_t{64} << 10;

struct Fiber {
  std::vector<char> stack = std::vector<char>(kStackBytes);
  ucontext_t context{};
  unsigned thread = 0;
};

/// The fibers that wait for the rest.
using Barrier = std::vector<Fiber*>;

/// A fiber runs thread after thread until one has to wait, so a kernel without barriers never switches.
class Block {
 public:
  void run(void (*thread)(const void*), const void* context, bool reversed) {
    thread_ = thread;
    context_ = context;
    reversed_ = reversed;
    started_ = finished_ = 0;
    while (finished_ < size()) {
      // The fiber that became ready last goes first, and so gets as far ahead of the others as barriers allow.
      expect(!ready_.empty() || started_ < size(), "deadlock: some threads wait for others that never come");
      if (ready_.empty()) ready_.push_back(idle_fiber());
      current_ = ready_.back();
      ready_.pop_back();
      select(current_->thread);
      switch_to(&scheduler_, &current_->context, current_->stack.data(), kStackBytes);
    }
  }

  void synchronize() { wait(block_barrier_, size()); }

  double shuffle(double value, unsigned distance) {
    const unsigned thread = current_->thread;
    // Two sets of slots, since a lane may reach its next shuffle before the others have read this one.
    auto& slots = slots_[shuffles_[thread]++ % 2];
    slots[thread] = value;
    wait(warp_barriers_[thread / kWarp], kWarp);
    return slots[thread ^ distance];
  }

 private:
  static unsigned size() { return blockDim.x * blockDim.y; }
  static void select(unsigned thread) { threadIdx = {thread % blockDim.x, thread / blockDim.x}; }

  void switch_to(ucontext_t* from, ucontext_t* to, const void* stack, size_t bytes) {
    void* fake_stack = nullptr;
    __sanitizer_start_switch_fiber(&fake_stack, stack, bytes);
    // What swapcontext does, without AddressSanitizer's slow interception of it.
    volatile bool resumed = false;
    getcontext(from);
    if (!resumed) {
      resumed = true;
      setcontext(to);
    }
    finish_switch(fake_stack, from != &scheduler_);
  }

  void finish_switch(void* fake_stack, bool came_from_scheduler) {
    __sanitizer_finish_switch_fiber(fake_stack, came_from_scheduler ? &scheduler_stack_ : nullptr,
                                    came_from_scheduler ? &scheduler_stack_bytes_ : nullptr);
  }

  void yield() { switch_to(&current_->context, &scheduler_, scheduler_stack_, scheduler_stack_bytes_); }

  void wait(Barrier& barrier, unsigned count) {
    if (barrier.size() + 1 < count) {
      barrier.push_back(current_);
      yield();
      return;
    }
    ready_.insert(ready_.end(), barrier.begin(), barrier.end());
    barrier.clear();
  }

  [[gnu::noinline]] static void start(Fiber& fiber) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
    makecontext(&fiber.context, serve, 0);
  }

  Fiber* idle_fiber() {
    if (idle_.empty()) {
      idle_.push_back(&fibers_.emplace_back());
      start(*idle_.back());
    }
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  static void serve();

  void (*thread_)(const void*) = nullptr;
  const void* context_ = nullptr;
  bool reversed_ = false;
  unsigned started_ = 0;
  unsigned finished_ = 0;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
  std::vector<Fiber*> ready_;
  Fiber* current_ = nullptr;
  ucontext_t scheduler_{};
  const void* scheduler_stack_ = nullptr;
  size_t scheduler_stack_bytes_ = 0;
  Barrier block_barrier_;
  std::array<Barrier, kMaxThreads / kWarp> warp_barriers_;
  std::array<std::array<double, kMaxThreads>, 2> slots_{};
  std::array<unsigned, kMaxThreads> shuffles_{};
};

Block& block() {
  static auto* const only = new Block;
  return *only;
}

void Block::serve() {
  Block& self = block();
  self.finish_switch(nullptr, true);
  for (;;) {
    while (self.started_ < size()) {
      const unsigned thread = self.current_->thread = self.reversed_ ? size() - ++self.started_ : self.started_++;
      self.shuffles_[thread] = 0;
      select(thread);
      self.thread_(self.context_);
      ++self.finished_;
    }
    self.idle_.push_back(self.current_);
    self.yield();
  }
}

void run_grid(Extent grid, Extent threads, void (*thread)(const void* context), const void* context) {
  gridDim = grid;
  blockDim = threads;
  // Blocks run backwards, and the threads of every other one too, so that no kernel can count on an order.
  for (blockIdx.y = grid.y; blockIdx.y-- > 0;) {
    for (blockIdx.x = grid.x; blockIdx.x-- > 0;) block().run(thread, context, blockIdx.x % 2 == 0);
  }
}

}  // namespace

void enqueue_grid(void* stream, Extent grid, Extent threads, void (*thread)(const void* context), const void* context,
                  size_t bytes) {
  const Call call("cudaLaunchKernel");
  const unsigned count = threads.x * threads.y;
  if (grid.x < 1 || grid.x >= 1U << 31 || grid.y < 1 || grid.y > 65535 || count < 1 || count > kMaxThreads) {
    report(cudaErrorInvalidConfiguration);
    return;
  }
  expect(count % kWarp == 0, "only whole warps are emulated");
  expect(bytes <= kMaxParameterBytes, "a kernel has {} bytes of parameters", bytes);
  std::vector<std::max_align_t> copy(bytes / sizeof(std::max_align_t) + 1);
  std::memcpy(copy.data(), context, bytes);
  enqueue_kernel(static_cast<cudaStream_t>(stream), [=] { run_grid(grid, threads, thread, copy.data()); });
}

}  // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
void __syncthreads() { emulator::block().synchronize(); }

double __shfl_xor_sync(unsigned mask, double value, int distance) {
  emulator::expect(mask == 0xffffffffU, "only shuffles of a whole warp are emulated");
  return emulator::block().shuffle(value, static_cast<unsigned>(distance));
}
// NOLINTEND(bugprone-reserved-identifier)
