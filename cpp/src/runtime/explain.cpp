#include "hetu/runtime/explain.h"

#include <sys/mman.h>

#include <algorithm>

#include "core/dry_run.h"
#include "graph/operator.h"
#include "parallel/topology.h"

namespace hetu {
namespace {

constexpr int kMostRanks = 1 << 16;

/// Zeros that take no memory, since they cannot be written. Ragged feeds are read when they are padded.
Tensor unwritten_zeros(const TensorType& type) {
  require(!type.csr, ErrorKind::Value, "a sparse feed cannot be given by its type alone. Give a matrix");
  require(type.shape.is_known() && std::ranges::none_of(type.shape, [](int64_t size) { return size < 0; }),
          ErrorKind::Shape, "all sizes of a feed must be given, which those of {} are not", type);
  const size_t bytes = std::max<size_t>(type.bytes(), 1);
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(data != MAP_FAILED, ErrorKind::Memory, "a feed of {} is larger than the address space", type);
  const std::shared_ptr<void> owner(data, [bytes](void* mapped) { munmap(mapped, bytes); });
  return Tensor::wrap(data, type.shape, type.dtype, cpu(), owner);
}

Feed feed_for(const PlannedFeed& planned) try {
  if (const auto* type = std::get_if<TensorType>(&planned.value)) return {planned.placeholder, unwritten_zeros(*type)};
  if (const auto* tensor = std::get_if<Tensor>(&planned.value)) return {planned.placeholder, *tensor};
  return {planned.placeholder, std::get<CsrMatrix>(planned.value)};
} catch (const Error& error) {
  throw error.about(planned.placeholder.data().str());
}

bool places_workers(const std::vector<Node>& nodes, const ExecutorOptions& executor) {
  return !executor.device &&
         named_workers(placements_of(topological_order(nodes), executor.distribution.placement)).size() > 1;
}

}  // namespace

Explanation explain(const std::vector<Node>& nodes, const std::vector<PlannedFeed>& feeds, ExecutorOptions executor,
                    const ExplainOptions& options) {
  require(options.ranks >= 1 && options.ranks <= kMostRanks, ErrorKind::Value, "ranks is {}, but must be from 1 to {}",
          options.ranks, kMostRanks);
  require(options.rank >= 0 && options.rank < options.ranks, ErrorKind::Value, "rank is {}, but must be from 0 to {}",
          options.rank, options.ranks - 1);
  require(executor.share_state_with == nullptr, ErrorKind::Value,
          "a plan without weights cannot share an executor's state. Call that executor's explain");
  std::optional<CommMode>& mode = executor.distribution.comm_mode;
  if (options.ranks > 1 && !mode && !executor.distribution.parallel && !places_workers(nodes, executor))
    mode = CommMode::AllReduce;
  if (!executor.notify) executor.notify = [](const std::string&) {};
  std::vector<Feed> values;
  std::ranges::transform(feeds, std::back_inserter(values), feed_for);
  const DryRun dry_run(options.ranks, options.rank);
  return Executor(Executor::Groups{{options.group, nodes}}, executor).explain(options.group, values);
}

}  // namespace hetu
