#include "runtime/job/cluster.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "core/driver.h"
#include "core/dry_run.h"
#include "hetu/core/communicator.h"
#include "hetu/ops/elementwise.h"
#include "hetu/ops/product.h"
#include "hetu/ops/variable.h"

namespace hetu {
namespace {

// The rest is left to the program, its libraries and their workspaces.
constexpr double kUsableMemory = 0.85;

/// The median of a few calls, after one that warms up.
template <class Call>
double seconds_of(const Call& call) {
  std::array<double, 7> times{};
  call();
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    call();
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure_arithmetic(Cluster& cluster, Device device, std::optional<DType> amp) {
  const auto seconds_for = [&](int64_t side, const auto& formula) {
    const Node x = placeholder("x");
    const std::vector<Feed> feeds{{x, Tensor::full({side, side}, 0.5, DType::Float32, device)}};
    Executor executor({formula(x)}, {.device = device, .seed = 0, .precision = {.amp = amp}});
    return seconds_of([&] { executor.run(Executor::kDefaultGroup, feeds); });
  };
  const int64_t side = device.is_cpu() ? 512 : 4096;
  const auto elements = static_cast<double>(side * side);
  cluster.flops =
      2 * elements * static_cast<double>(side) / seconds_for(side, [](const Node& x) { return matmul_op(x, x); });
  cluster.memory_bandwidth =
      2 * 16 * elements * sizeof(float) / seconds_for(4 * side, [](const Node& x) { return relu_op(x); });
}

/// Returns what each member can send in a second.
double measure_link(Cluster& cluster, const Communicator& group, Device device) {
  const auto seconds_for = [&](int64_t count) {
    const Tensor terms = Tensor::full({count}, 0, DType::Float32, device);
    return seconds_of([&] { group.all_reduce(terms); });
  };
  const int64_t count = device.is_cpu() ? 1 << 20 : 1 << 24;
  cluster.latency = seconds_for(1);
  return 2.0 * static_cast<double>(count) * sizeof(float) * (group.size() - 1) / group.size() / seconds_for(count);
}

Cluster measure(Device device, std::optional<DType> amp, bool has_peers) {
  Cluster cluster{.workers_per_host = INT32_MAX, .overlaps = !device.is_cpu()};
  // All compute at once, as they will in a step.
  if (has_peers) Communicator::world().barrier();
  measure_arithmetic(cluster, device, amp);
  // Through shared memory a byte is read and written on each side.
  cluster.link_bandwidth = cluster.network_bandwidth = cluster.memory_bandwidth / 4;
  double memory = kUsableMemory * static_cast<double>(driver_for(device).capacity());
  if (has_peers) {
    const Communicator world = Communicator::world();
    ProcessGroup neighbours;
    for (int rank = 0; rank < world.size(); ++rank) {
      if (world.host(rank) == world.host(world.rank())) neighbours.push_back(rank);
    }
    cluster.workers_per_host = static_cast<int>(neighbours.size());
    if (neighbours.size() > 1) cluster.link_bandwidth = measure_link(cluster, Communicator::group(neighbours), device);
    if (cluster.workers_per_host < world.size()) cluster.network_bandwidth = measure_link(cluster, world, device);
    if (device.is_cpu()) memory /= cluster.workers_per_host;
    world.all_reduce(Tensor::wrap(&memory, {}, DType::Float64), ReduceOp::Min);
  }
  cluster.memory = static_cast<size_t>(memory);
  host_memory().release_cache();
  return cluster;
}

}  // namespace

Cluster cluster_of(const Job& job, std::optional<DType> amp) {
  if (job.options.cluster) return *job.options.cluster;
  if (is_dry_run() && !job.device.is_cpu()) return {};
  static auto* const mutex = new std::mutex;
  static auto* const measured = new std::map<std::tuple<bool, std::optional<DType>, bool>, Cluster>;
  const bool has_peers = job.divided() && !is_dry_run();
  const DryRun for_real(0);
  const std::scoped_lock lock(*mutex);
  const std::tuple key{job.device.is_cpu(), amp, has_peers};
  if (!measured->contains(key)) measured->emplace(key, measure(job.device, amp, has_peers));
  return measured->at(key);
}

}  // namespace hetu
