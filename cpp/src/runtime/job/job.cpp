#include "runtime/job/job.h"

#include <algorithm>

#include "backend/own_host.h"
#include "core/driver.h"
#include "core/dry_run.h"
#include "graph/lowering.h"
#include "hetu/core/communicator.h"
#include "hetu/core/settings.h"
#include "hetu/core/timeout.h"
#include "ops/variable.h"
#include "primitives/distributed/replicas.h"
#include "runtime/servers/served_variables.h"
#include "train/step_gradients.h"

namespace hetu {
namespace {

std::optional<Device> local_device(const Placement& placement) { return Site().on(placement).device; }

Membership join_world() {
  const Communicator world = Communicator::world();
  Membership membership{world.rank(), {}};
  for (int rank = 0; rank < world.size(); ++rank) membership.hosts.push_back(world.host(rank));
  return membership;
}

std::shared_ptr<ServerClient> client_of_servers() {
  require(!is_dry_run(), ErrorKind::Value,
          "variables on parameter servers cannot be planned for without a job. Call an Executor's explain in one");
  return join_servers();
}

Membership meet_at_servers() {
  const std::shared_ptr<ServerClient> client = client_of_servers();
  return {client->rank(), client->all_gather(comm::own_host())};
}

bool names_cpu_and_gpu(const Placement& placement) {
  const auto is_cpu = [](const Placement::Member& member) { return member.front().device.is_cpu(); };
  return std::ranges::any_of(placement.members, is_cpu) && !std::ranges::all_of(placement.members, is_cpu);
}

bool needs_only_servers(const std::vector<Node>& order, const Distribution& wanted) {
  // The workers add up their batches' weights among themselves, and per-rank variables stay with them.
  // So do synchronous workers the norm of their gradients.
  const auto needs_peers = [&](const Node& node) {
    return is_alltoall(node.data()) || (wanted.servers.staleness == 0 && measures_norm(node.data())) ||
           (node.data().op.traits.optimizes && weight_inputs(node.data()) > 0);
  };
  if (wanted.parallel || wanted.sync_batch_norm || wanted.pipeline || std::ranges::any_of(order, needs_peers))
    return false;
  if (wanted.per_rank && !wanted.per_rank->empty()) return false;
  if (wanted.comm_mode) return wanted.comm_mode == CommMode::Servers;
  const auto stays_on_workers = [&](const Node& node) {
    if (!node.trainable()) return false;
    if (node.site().placement != nullptr) return !names_cpu_and_gpu(*node.site().placement);
    return node.site().device || !wanted.placement || !names_cpu_and_gpu(*wanted.placement);
  };
  return std::ranges::any_of(order, &Node::trainable) && std::ranges::none_of(order, stays_on_workers);
}

Topology::Served served_by(const Distribution& options) {
  const std::optional<CommMode> mode = options.comm_mode;
  if (options.pipeline == Pipeline::HetPipe) return Topology::Served::None;
  if (!mode) return Topology::Served::AsPlaced;
  if (mode == CommMode::AllReduce) return Topology::Served::None;
  return mode == CommMode::Servers ? Topology::Served::All : Topology::Served::Tables;
}

void check_strategy_options(const Distribution& options) {
  if (const std::optional<Cluster>& cluster = options.cluster) {
    require(options.parallel.has_value(), ErrorKind::Value,
            "a cluster is described, but there is no parallel to plan for it");
    const double least =
        std::min({cluster->flops, cluster->memory_bandwidth, cluster->link_bandwidth, cluster->network_bandwidth});
    require(least > 0 && cluster->latency >= 0 && cluster->memory > 0 && cluster->workers_per_host > 0,
            ErrorKind::Value, "the figures of a cluster must be above 0");
  }
  const auto excluded = std::to_array<std::pair<bool, std::string_view>>({
      {options.comm_mode.has_value(), "comm_mode. Its data does that"},
      {options.pipeline.has_value(), "a pipeline schedule. Its own pipeline does that"},
      {options.shard_optimizer, "shard_optimizer. Its zero does that"},
      {options.sync_batch_norm, "sync_batch_norm. Statistics are those of the whole batch anyway"},
      {options.per_rank.has_value(), "per_rank. Each variable is that of one process"},
      {options.grad_reduce == GradReduce::Sum, "grad_reduce. Gradients are those of one process"},
      {options.placement && !local_device(*options.placement), "a context of several devices"},
  });
  for (const auto& [is_given, what] : excluded)
    require(!is_given || !options.parallel, ErrorKind::Value, "parallel cannot be given beside {}", what);
}

/// Until the graph has shown where weights belong, each worker keeps an equal share of them.
Arrangement first_arrangement(const Parallel& wanted, int workers) {
  const Strategy strategy(wanted, workers);
  return {wanted.is_automatic || strategy.follows_graph() ? Strategy({.zero = 3}, workers) : strategy};
}

std::optional<Workers> find_workers(const std::vector<Node>& order, const ExecutorOptions& options,
                                    Membership (*join)()) {
  const Distribution& wanted = options.distribution;
  if (wanted.parallel) return Workers::as_one(is_dry_run() || launched_ranks() > 1 ? join() : Membership{});
  const std::vector<Placement> placements = placements_of(order, wanted.placement);
  const auto several = std::ranges::find_if(placements, [](const Placement& item) { return !local_device(item); });
  if (several != placements.end()) {
    require(!options.device, ErrorKind::Device,
            "the graph is placed on {}, so the Executor can have no device of its own", *several);
    return Workers(join(), placements);
  }
  if (wanted.comm_mode) return Workers(join());
  // One process may well use several devices.
  if (!options.device && named_workers(placements).size() > 1 &&
      (is_dry_run() ? dry_run_ranks() : launched_ranks()) > 1) {
    return Workers(join(), placements);
  }
  return wanted.pipeline ? std::optional(Workers(Membership{})) : std::nullopt;
}

/// A launcher may show each worker only its own, as `srun --gpus-per-task=1` does.
Device own_gpu(const Topology& topology) {
  const std::vector<int> gpus = gpu_indices();
  return gpu(gpus[static_cast<size_t>(topology.workers.local_rank()) % gpus.size()]);
}

Device named_device(const ExecutorOptions& options, const Topology* topology) {
  if (options.device) return *options.device;
  if (topology != nullptr && topology->workers.placed()) return *topology->workers.device();
  if (options.distribution.placement) return *local_device(*options.distribution.placement);
  return options.distribution.comm_mode && cuda_available() ? own_gpu(*topology) : default_device();
}

Device device_for(const ExecutorOptions& options, const Topology* topology) {
  const Device named = named_device(options, topology);
  // The GPU of one process's program is each worker's own.
  const bool is_each_workers = options.distribution.parallel && !named.is_cpu() && topology->workers.size() > 1;
  return is_each_workers && !gpu_indices().empty() ? own_gpu(*topology) : named;
}

std::shared_ptr<ServedVariables> servers_for(const Topology& topology, std::optional<CommMode> mode,
                                             const Distribution& options) {
  if (options.pipeline != Pipeline::HetPipe) {
    if (mode != CommMode::Servers && mode != CommMode::Hybrid) return nullptr;
    require(!options.pipeline && topology.workers.own_replica().size() == 1, ErrorKind::Value,
            "servers cannot hold the variables of a pipeline, or of a model that is divided among workers. Only "
            "pipeline='hetpipe' uses both");
  }
  std::shared_ptr<ServerClient> client = client_of_servers();
  // Otherwise each worker would keep its own copy of what should be all-reduced, and they would drift apart unnoticed.
  require(client->workers() == topology.workers.size(), ErrorKind::Communication,
          "the servers have {} workers, but this one was launched in a job of {}, so they cannot all-reduce. Start "
          "them together with heturun or mpirun, or keep every variable on the servers with comm_mode='PS' and give "
          "the batches no weight, and use no clip_norm under bsp",
          client->workers(), topology.workers.size());
  return std::make_shared<ServedVariables>(std::move(client), options, topology);
}

std::optional<WorkerRole> role_in(const Topology& topology, const std::vector<Node>& order,
                                  std::optional<CommMode> mode) {
  const Workers& workers = topology.workers;
  if (!mode && !topology.places_workers()) return std::nullopt;
  const auto served = std::ranges::count_if(order, [&](const Node& node) { return topology.on_servers(node.data()); });
  if (!mode && served > 0)
    mode = served == std::ranges::count_if(order, &Node::trainable) ? CommMode::Servers : CommMode::Hybrid;
  if (!mode && workers.replica_count() > 1) mode = CommMode::AllReduce;
  return WorkerRole{workers.rank(),    workers.local_rank(),    workers.size(),
                    workers.replica(), workers.replica_count(), mode};
}

}  // namespace

Job::Job(const std::vector<Node>& order, const ExecutorOptions& executor)
    : options(executor.distribution),
      servers_only(needs_only_servers(order, options)),
      seed(executor.seed ? *executor.seed : default_seed()) {
  for (const Node& node : options.per_rank.value_or(std::vector<Node>{})) {
    require(is_variable(node.data()) && !is_constant(node.data()), ErrorKind::Value,
            "per_rank lists {}, which is no variable with a value or an initializer", node.data());
  }
  require(!options.grad_dtype || options.grad_dtype == DType::BFloat16, ErrorKind::Value,
          "grad_dtype must be bf16: fp16 lacks the range of gradients");
  check_strategy_options(options);
  if (options.timeout && !is_dry_run()) set_job_timeout(*options.timeout);
  if (std::optional<Workers> workers = find_workers(order, executor, servers_only ? meet_at_servers : join_world)) {
    topology = std::make_unique<Topology>(
        std::move(*workers),
        Topology::Options{options.placement, served_by(options), options.shard_optimizer, options.per_rank});
    if (options.parallel) topology->rearrange(first_arrangement(*options.parallel, topology->workers.size()));
    topology->add(order);
    role = role_in(*topology, order, options.comm_mode);
    servers = servers_for(*topology, role ? role->comm_mode : std::nullopt, options);
    require(!options.grad_dtype || !role || role->comm_mode != CommMode::Servers, ErrorKind::Value,
            "grad_dtype concerns gradients that are all-reduced, but here the servers get them all");
    if (divided() && !is_dry_run()) Communicator::world().broadcast(Tensor::wrap(&seed, {}, DType::Int64));
    else if (servers) seed = servers->shared_seed(seed);
  }
  device = resolve_device(device_for(executor, topology.get()));
}

bool Job::replicas_agree(uint64_t digest) const {
  if (is_dry_run()) return true;
  std::vector<std::string> digests;
  if (servers_only) {
    digests = join_servers()->all_gather(std::to_string(digest));
  } else {
    const Tensor all = Communicator::world().all_gather(Tensor::wrap(&digest, {1}, DType::Int64));
    for (const int64_t each : all.values<int64_t>()) digests.push_back(std::to_string(each));
  }
  for (size_t rank = 0; rank < digests.size(); ++rank) {
    const int first = topology->workers.peers(static_cast<int>(rank)).front();
    if (digests[rank] != digests[static_cast<size_t>(first)]) return false;
  }
  return true;
}

Device Job::place(const std::optional<Device>& named) const {
  return device_of(named, device, topology && topology->places_workers());
}

void Job::equalise(const NodeData& variable, const Sharding& sharding, const Tensor& tensor) const {
  if (!divided() || is_dry_run() || topology->is_per_rank(variable)) return;
  const int place = sharding.mesh.place_of(topology->workers.rank());
  // A program that divides its data by hand may keep it in variables.
  const bool replicated = topology->places_workers() || variable.states[0].role == StateSpec::Role::Trainable;
  if (place < 0 || !replicated) return;
  const ProcessGroup holders = sharding.copies_of(place);
  if (holders.size() > 1) Communicator::group(holders).broadcast(tensor);
}

}  // namespace hetu
