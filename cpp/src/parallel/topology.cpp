#include "parallel/topology.h"

#include <algorithm>
#include <ranges>

#include "parallel/per_rank.h"

namespace hetu {
namespace {

std::optional<Placement> placement_of(const Site& site) {
  if (site.placement != nullptr) return *site.placement;
  return site.device ? std::optional(Placement::replicas({*site.device})) : std::nullopt;
}

/// Every worker has host memory, so a copy to it names none of them, even where they are CPUs.
std::optional<Placement> placement_of(const NodeData& node) {
  return node.op.traits.transfers && node.site.device == cpu() ? std::nullopt : placement_of(node.site);
}

bool is_leaf_state(const NodeData& node) { return node.inputs.empty() && !node.states.empty(); }

/// A gradient belongs with its target, wherever it was asked for.
const NodeData* target_of_gradient(const NodeData& node) {
  if (!node.op.traits.selects_output || !node.inputs[0].data().op.traits.differentiates) return nullptr;
  const NodeData& all = node.inputs[0].data();
  const int64_t from_end = all.attributes.integer("targets") - node.attributes.integer("output");
  return &all.inputs[all.inputs.size() - 1 - static_cast<size_t>(from_end)].data();
}

void include(ProcessGroup& team, const ProcessGroup& more) {
  for (const int rank : more) {
    if (std::ranges::count(team, rank) == 0) team.push_back(rank);
  }
}

Sharding cut_into(const Shape& parts, const Mesh& mesh, const Shape& shape) {
  return mesh.size() == 1 ? Sharding{mesh} : Sharding::pieces(mesh, shape, parts);
}

}  // namespace

std::vector<Placement> placements_of(const std::vector<Node>& order, const std::optional<Placement>& fallback) {
  std::vector<Placement> placements;
  const auto note = [&](const std::optional<Placement>& placement) {
    if (placement && std::ranges::count(placements, *placement) == 0) placements.push_back(*placement);
  };
  for (const Node& node : order) note(placement_of(node.data()));
  if (fallback) note(placement_of(Site(*fallback)));
  return placements;
}

/// A node that names no worker runs with its inputs, or else with its readers.
class Topology::Placer {
 public:
  Placer(Topology& topology, const std::vector<Node>& order) : topology_(topology), entries_(topology.entries_) {
    for (const Node& node : order) {
      if (!entries_.contains(node.id())) fresh_.push_back(&node.data());
    }
    for (const NodeData* node : fresh_) {
      for (const Node& input : node->inputs) {
        if (!node->op.traits.follows_data) readers_[input.id()].push_back(node);
      }
    }
    servers_named_ = std::ranges::any_of(placements_of(order, topology.options_.fallback), [&](const Placement& item) {
      return workers().names_server(item) && !workers().team(item).empty();
    });
    if (workers().replica_count() > 1) find_per_rank(order);
  }

  void run() {
    try {
      for (const NodeData* node : fresh_) entries_[node->id] = named(*node);
      if (topology_.arrangement_) return;
      for (const NodeData* node : fresh_) place_dispatch(*node);
      for (const NodeData* node : fresh_) follow_inputs(*node);
      for (const NodeData* node : std::views::reverse(fresh_)) follow_readers(*node);
      for (const NodeData* node : fresh_) follow_target(*node);
    } catch (...) {
      for (const NodeData* node : fresh_) entries_.erase(node->id);
      throw;
    }
  }

 private:
  const Workers& workers() const { return topology_.workers; }
  ProcessGroup& team(const NodeData& node) { return entries_.at(node.id).team; }

  void find_per_rank(const std::vector<Node>& order) {
    if (const std::optional<std::vector<Node>>& given = topology_.options_.per_rank) {
      for (const Node& variable : *given) per_rank_.insert(variable.id());
      return;
    }
    const ExpertVariables found = find_experts(order, workers().replica_count());
    const auto refuse = [](const NodeData& variable) {
      fail(ErrorKind::Value,
           "{}: the graph has an alltoall, and does not show whether each rank has its own values of this variable, "
           "as of an expert. List the variables that are so in the Executor's per_rank, which may be empty",
           variable);
    };
    for (const NodeData* variable : found.unclear) {
      if (!entries_.contains(variable->id)) refuse(*variable);
    }
    const bool trains = std::ranges::any_of(order, [](const Node& node) { return node.data().op.traits.optimizes; });
    for (const NodeData* variable : found.experts) {
      // An earlier graph may have made it common to all.
      if (trains && entries_.contains(variable->id) && !entries_.at(variable->id).per_rank) refuse(*variable);
      per_rank_.insert(variable->id);
    }
  }

  Entry named(const NodeData& node) {
    const Options& options = topology_.options_;
    const std::optional<Placement> own = placement_of(node);
    require(node.site.placement == nullptr || workers().placed(), ErrorKind::Device,
            "{} is placed on {}, so the Executor can have no {} of its own", node, own.value_or(Placement{}),
            topology_.arrangement_ ? "parallel" : "device or comm_mode");
    Entry entry;
    if (own && !node.op.traits.follows_data && !topology_.arrangement_) entry.team = workers().team(*own);
    const auto looks_up = [&](const NodeData* reader) {
      return reader->op.traits.looks_up && reader->inputs[0].id() == node.id;
    };
    entry.table = std::ranges::any_of(readers_[node.id], looks_up);
    entry.only_table = entry.table && std::ranges::all_of(readers_[node.id], looks_up);
    const std::optional<Placement>& home = own ? own : options.fallback;
    const bool placed_on_servers = servers_named_ && home && workers().names_server(*home);
    entry.per_rank = per_rank_.contains(node.id);
    entry.served = !entry.per_rank && is_leaf_state(node) && node.states[0].role == StateSpec::Role::Trainable &&
                   (options.served == Served::All || (options.served == Served::Tables && entry.table) ||
                    (options.served == Served::AsPlaced && placed_on_servers));
    return entry;
  }

  // It states the layout that its reader wants, and a variable lives in that layout.
  void place_dispatch(const NodeData& node) {
    if (!node.op.traits.dispatches) return;
    for (const NodeData* reader : readers_[node.id]) {
      if (reader->op.traits.dispatches || team(*reader).empty()) continue;
      team(node) = team(*reader);
      break;
    }
    const NodeData& source = node.inputs[0].data();
    const bool is_new = std::ranges::count(fresh_, &source) > 0;
    Entry& variable = entries_.at(source.id);
    variable.table |= is_new && entries_.at(node.id).table;
    if (team(node).empty()) team(node) = variable.team.empty() ? fallback() : variable.team;
    if (!workers().placed()) return;
    const Shape& parts = node.attributes.list("parts");
    const int64_t count = parts.elements() * node.attributes.integer("duplicate");
    require(count == 1 || count == std::ssize(team(node)), ErrorKind::Value,
            "{}: the parts {} and {} duplicate(s) are for {} devices, but its reader is on {}", node, parts,
            node.attributes.integer("duplicate"), count, team(node).size());
    if (!is_leaf_state(source) || !is_new || !variable.parts.empty() || variable.served) return;
    variable.team = team(node);
    variable.parts = parts;
  }

  void follow_inputs(const NodeData& node) {
    if (follow_target(node)) return;
    for (const Node& input : node.inputs) {
      if (team(node).empty() && !node.op.traits.follows_data) team(node) = team(input.data());
    }
  }

  void follow_readers(const NodeData& node) {
    if (!team(node).empty() || node.op.traits.follows_data || target_of_gradient(node) != nullptr) return;
    // Each reader can be fed an input, but a variable has one home.
    for (const NodeData* reader : readers_[node.id]) {
      if (team(node).empty() || node.op.traits.fed) include(team(node), team(*reader));
    }
    if (team(node).empty()) team(node) = fallback();
  }

  /// Whether it is a gradient, which then has its target's team.
  bool follow_target(const NodeData& node) {
    const NodeData* target = target_of_gradient(node);
    if (target != nullptr) team(node) = team(*target);
    return target != nullptr;
  }

  ProcessGroup fallback() const {
    const std::optional<Placement>& placement = topology_.options_.fallback;
    const ProcessGroup ranks = placement ? workers().team(*placement) : ProcessGroup{};
    return ranks.empty() ? workers().own_replica() : ranks;
  }

  Topology& topology_;
  std::unordered_map<int64_t, Entry>& entries_;
  std::vector<const NodeData*> fresh_;
  std::unordered_map<int64_t, std::vector<const NodeData*>> readers_;
  std::unordered_set<int64_t> per_rank_;
  bool servers_named_ = false;
};

void Topology::add(const std::vector<Node>& order) {
  const std::scoped_lock lock(mutex_);
  Placer(*this, order).run();
}

Topology::Entry Topology::entry(const NodeData& node) const {
  const std::scoped_lock lock(mutex_);
  // A node that the runtime made has none, and follows its data.
  const auto found = entries_.find(node.id);
  return found == entries_.end() ? Entry{} : found->second;
}

std::shared_ptr<const Arrangement> Topology::arrangement() const {
  const std::scoped_lock lock(mutex_);
  return arrangement_;
}

void Topology::rearrange(Arrangement arrangement) {
  const std::scoped_lock lock(mutex_);
  arrangement_ = std::make_shared<const Arrangement>(std::move(arrangement));
}

Mesh Topology::mesh_of(const NodeData& node) const {
  const auto arranged = arrangement();
  return arranged ? arranged->strategy.all : Mesh(entry(node).team);
}

bool Topology::on_servers(const NodeData& variable) const { return entry(variable).served; }
bool Topology::is_per_rank(const NodeData& variable) const { return entry(variable).per_rank; }
bool Topology::is_table(const NodeData& variable) const { return entry(variable).table; }

ProcessGroup Topology::involved_in(const std::vector<Node>& order) const {
  if (arrangement()) return workers.own_replica();
  ProcessGroup ranks;
  for (const Node& node : order) {
    // Every worker counts these steps.
    if (node.data().op.traits.optimizes || node.data().op.traits.random) return workers.own_replica();
    include(ranks, entry(node.data()).team);
  }
  std::ranges::sort(ranks);
  return ranks;
}

Sharding Topology::dispatched(const NodeData& dispatch, const Shape& shape) const {
  return cut_into(dispatch.attributes.list("parts"), mesh_of(dispatch), shape);
}

Sharding Topology::arranged(const Arrangement& arrangement, const NodeData& variable, int least_zero) const {
  const Strategy& strategy = arrangement.strategy;
  const auto found = arrangement.weights.find(variable.id);
  Sharding sharding = found != arrangement.weights.end() ? found->second : Sharding{strategy.all};
  if (!is_weight(variable) || strategy.degrees.zero < least_zero) return sharding;
  // A row-sparse update finds all its rows in a shard of columns.
  return strategy.without_copies(sharding, variable.types.front().shape, entry(variable).only_table);
}

Sharding Topology::variable_sharding(const NodeData& variable) const {
  if (const auto known = arrangement()) return arranged(*known, variable, 3);
  const Entry known = entry(variable);
  return cut_into(known.parts, Mesh(known.team), variable.types.front().shape);
}

Sharding Topology::in_all_replicas(const Sharding& sharding) const {
  const auto is_own = [&](int rank) { return workers.replica_of(rank) == workers.replica(); };
  if (workers.replica_count() == 1 || !std::ranges::all_of(sharding.mesh.ranks(), is_own)) return sharding;
  ProcessGroup ranks;
  for (size_t replica = 0; replica < static_cast<size_t>(workers.replica_count()); ++replica) {
    for (const int rank : sharding.mesh.ranks()) ranks.push_back(workers.peers(rank)[replica]);
  }
  return {Mesh(ranks), sharding.splits};
}

Sharding Topology::update_sharding(const NodeData& variable) const {
  if (const auto known = arrangement()) return arranged(*known, variable, 1);
  Sharding sharding = variable_sharding(variable);
  const MeshAxis replicas{sharding.mesh.size(), workers.replica_count()};
  // A step touches few rows of a table, and gathering it would move them all.
  if (!options_.shard_optimizer || replicas.size == 1 || is_table(variable) || is_per_rank(variable)) return sharding;
  const Shape& shape = variable.types.front().shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::optional<Sharding> shared = in_all_replicas(sharding).nested(replicas, axis, shape)) return *shared;
  }
  return sharding;
}

Sharding Topology::state_sharding(const NodeData& owner, size_t slot, const Shape& shape) const {
  if (is_leaf_state(owner)) return variable_sharding(owner);
  const NodeData* variable = owner.states[slot].variable;
  if (!owner.op.traits.follows_data || variable == nullptr) return {mesh_of(owner)};
  // A slot may have one element for each row.
  return update_sharding(*variable).collapsed_to(shape);
}

}  // namespace hetu
