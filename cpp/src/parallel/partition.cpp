#include "parallel/partition.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/ordering.h"
#include "parallel/phases.h"
#include "parallel/stages.h"
#include "parallel/versions.h"
#include "primitives/distributed/replicas.h"
#include "primitives/precision/full_precision.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

using ValueKey = std::pair<size_t, int>;

ValueKey value_key(Value value) { return {value.producer->index, value.output}; }

bool is_exact(const Instruction& product) { return std::ranges::any_of(product.inputs, keeps_full_precision); }

bool is_of_products(Value sum) {
  while ((sum = under_views(sum)).producer->primitive->sharding == linear_pointwise) sum = sum.operand(0);
  return sum.dtype() == DType::Float32 && sum.producer->primitive->precision == PrecisionClass::Half &&
         !is_exact(*sum.producer);
}

class Partitioner {
 public:
  Partitioner(const Graph& whole, Graph& local, const Topology& topology, const ProcessGroup& involved,
              Annotation* annotation)
      : whole_(whole),
        local_(local),
        topology_(topology),
        involved_(involved),
        annotation_(annotation),
        versions_(whole, local, topology, annotation != nullptr && annotation->strategy.degrees.zero == 3),
        hints_(whole.capacity()),
        uses_(whole.capacity()) {}

  void run() {
    for (const Instruction* instruction : std::views::reverse(whole_.order)) {
      uses_[instruction->index].resize(instruction->types.size());
      for (const Value input : instruction->inputs) {
        uses_[input.producer->index].resize(input.producer->types.size());
        ++uses_[input.producer->index][static_cast<size_t>(input.output)];
      }
      pass_hint_back(*instruction);
    }
    for (Instruction* instruction : whole_.order) {
      versions_.begin(*instruction);
      visit(*instruction);
    }
  }

  int depth() const {
    if (annotation_ == nullptr) return depth_of(rank(), versions_.redistributor.forward_edges);
    if (annotation_->has_barrier || versions_.redistributor.has_counterflow) return annotation_->micro_batches;
    const std::vector<Mesh>& stages = annotation_->strategy.stages;
    return static_cast<int>(stages.size()) - rank() / stages.front().size();
  }

  std::vector<bool> delivered;  ///< For each result of the whole graph, whether this worker has it.

 private:
  int rank() const { return topology_.workers.rank(); }
  const Sharding& sharding(Value value) const { return versions_.first(value).sharding; }

  Sharding state_sharding(const Instruction& state) const {
    const StateKey key = key_of(state);
    if (key.node < 0 || key.slot < 0) return {};
    return topology_.state_sharding(*state.origin.node, static_cast<size_t>(key.slot), state.types[0].shape);
  }

  // A weight's gradient and its next value are best computed in the shards that want them, even from whole operands.
  void pass_hint_back(const Instruction& instruction) {
    if (instruction.is(kReplicaSum) && instruction.inputs.size() > 1) {
      const Instruction& state = *instruction.inputs[1].producer;
      // Replicas add up their gradients only after each has its own.
      const Sharding wanted =
          annotation_ != nullptr ? topology_.update_sharding(*state.origin.node) : state_sharding(state);
      hints_[instruction.inputs[0].producer->index] = updated_[value_key(instruction.inputs[0])] = wanted;
      return;
    }
    if (!instruction.is(kCopy) || instruction.targets.empty())
      return pass_through(instruction, hints_[instruction.index]);
    const NodeData& owner = *instruction.targets[0].producer->origin.node;
    if (instruction.origin.node->op.traits.optimizes && is_weight(owner))
      pass_through(instruction, topology_.update_sharding(owner));
  }

  void pass_through(const Instruction& instruction, const Sharding& hint) {
    if (hint.everywhere() || (!is_pointwise(instruction) && !instruction.is(kTranspose))) return;
    Division division(instruction);
    division.follow(division.output_number(0), hint);
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const Instruction& producer = *instruction.inputs[i].producer;
      if (producer.types.size() == 1 && producer.phase != Phase::Forward)
        hints_[producer.index] = division.sharding_of(i, hint.mesh);
    }
  }

  void visit(Instruction& instruction) {
    if (instruction.is(kResult)) deliver(instruction);
    else if (instruction.is(kState)) emit_source(instruction, state_sharding(instruction));
    else if (instruction.is(kFill)) emit_source(instruction, {});
    else if (instruction.is(kFeed)) emit_source(instruction, {mesh_of(instruction)});
    else if (instruction.is(kReplicaSum) || instruction.is(kReplicaGather)) join_replicas(instruction);
    else if (is_dispatch(instruction)) dispatch(instruction);
    else compute(instruction);
  }

  bool is_dispatch(const Instruction& instruction) const {
    return annotation_ == nullptr && instruction.origin.node->op.traits.dispatches && instruction.is(kIdentity) &&
           instruction.phase == Phase::Forward;
  }

  void dispatch(Instruction& instruction) {
    const Value input = instruction.inputs[0];
    const Sharding wanted = topology_.dispatched(*instruction.origin.node, input.shape());
    versions_.note(instruction.output(), {wanted, versions_.bring(input, wanted).local});
  }

  void emit_source(Instruction& source, const Sharding& sharding) {
    const int place = sharding.mesh.place_of(rank());
    Value value;
    if (place >= 0 || sharding.everywhere()) {
      TensorType type = source.types[0];
      type.shape = sharding.shape_at(place, type.shape);
      value = local_.emit(*source.primitive, {}, {type}, source.attributes);
    }
    versions_.note(source.output(), {sharding, value});
  }

  void deliver(const Instruction& result_of) {
    const Mesh mesh = topology_.mesh_of(*result_of.origin.node);
    const Value local = versions_.bring(result_of.inputs[0], {mesh.empty() ? involved_ : mesh}).local;
    if (local) result(local, std::ranges::count(delivered, true));
    delivered.push_back(static_cast<bool>(local));
  }

  /// The order in which inputs have their say: what is costly to move comes first. A broadcast is made where it is
  /// read.
  std::vector<size_t> by_weight(const Instruction& instruction) const {
    std::vector<size_t> inputs(instruction.inputs.size());
    std::iota(inputs.begin(), inputs.end(), 0);
    std::ranges::stable_sort(inputs, std::greater{}, [&](size_t i) {
      const Value input = instruction.inputs[i];
      const Sharding& held = sharding(input);
      const bool is_placed = !held.everywhere() && (annotation_ == nullptr || held.mesh != involved_);
      return std::tuple(is_placed, !input.made_by(kBroadcast), versions_.crosses_replicas(held),
                        input.shape().elements());
    });
    return inputs;
  }

  Mesh mesh_of(const Instruction& instruction) const {
    const bool located = std::ranges::any_of(instruction.inputs, [&](Value x) { return !sharding(x).everywhere(); });
    if (!instruction.targets.empty()) {
      const Sharding& state = sharding(instruction.targets[0]);
      return state.everywhere() && located ? involved_ : state.mesh;
    }
    if (instruction.phase == Phase::Update && !hints_[instruction.index].everywhere())
      return hints_[instruction.index].mesh;
    if (annotation_ != nullptr) return stage_of(instruction);
    const Mesh mesh = topology_.mesh_of(*instruction.origin.node);
    // What advances a counter that every worker has is every worker's.
    const bool counts = !located && !instruction.inputs.empty() && instruction.types[0].shape.empty() &&
                        !instruction.primitive->effect && instruction.primitive->kind != PrimitiveKind::Control;
    if (!mesh.empty() && !counts) return mesh;
    return located ? sharding(instruction.inputs[by_weight(instruction).front()]).mesh : Mesh();
  }

  Mesh stage_of(const Instruction& instruction) const {
    if (annotation_->stages.empty() || instruction.inputs.empty()) return involved_;
    const int stage = annotation_->stages[instruction.index];
    const bool adds = instruction.primitive->sharding == linear_pointwise;
    // The terms of a weight's gradient meet where the weight is.
    if (const Sharding& hint = hints_[instruction.index];
        !hint.everywhere() && is_pointwise(instruction) && (adds || stage == kNoStage))
      return hint.mesh;
    if (stage != kNoStage) return annotation_->strategy.stages[static_cast<size_t>(stage)];
    // The squares of the gradients are added up from stage to stage, and all stages need what that comes to.
    const bool is_of_norm =
        instruction.phase == Phase::Update && std::ranges::all_of(instruction.inputs, &Shape::empty, &Value::shape);
    const bool is_common = is_of_norm && !adds;
    const Mesh& mesh =
        sharding(is_of_norm ? instruction.inputs.back() : instruction.inputs[by_weight(instruction).front()]).mesh;
    return is_common || mesh.empty() ? involved_ : mesh;
  }

  void compute(Instruction& instruction) {
    const Mesh mesh = mesh_of(instruction);
    Division division = annotation_ != nullptr ? annotation_->cuts.division(instruction) : Division(instruction);
    if (mesh.size() > 1 || annotation_ != nullptr) divide(instruction, mesh, division);
    Values inputs;
    int level = 0;
    if (instruction.is(kMicroBatchMean)) local_.phase = Phase::Backward;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const Value input = instruction.inputs[i];
      const Held held = mesh.empty() ? versions_.first(input)
                                     : versions_.bring(input, division.sharding_of(i, mesh), travel_to(instruction, i),
                                                       division.is_cut_in_time());
      inputs.push_back(held.local);
      level = std::max(level, held.level);
    }
    if (level > 0 && division.is_cut_in_time()) annotation_->has_barrier = true;
    local_.phase = instruction.phase;
    Value value;
    if (const int place = mesh.place_of(rank()); place >= 0 || mesh.empty()) {
      value = division.emit_part(local_, place, std::move(inputs));
      for (const Value target : instruction.targets) value.producer->targets.push_back(versions_.first(target).local);
    }
    for (int i = 0; i < std::ssize(instruction.types); ++i) {
      versions_.note(instruction.output(i), {division.sharding_of(division.output_number(i), mesh),
                                             value ? value.sibling(i) : Value{}, level});
    }
  }

  Travel travel_to(const Instruction& reader, size_t number) {
    const Value input = reader.inputs[number];
    if (annotation_ != nullptr && reader.primitive->precision == PrecisionClass::Half &&
        number < reader.primitive->factors)
      return {.rounded_to = is_exact(reader) ? std::nullopt : annotation_->amp};
    if (reader.is(kCopy) && !reader.targets.empty() && sharding(input) != sharding(reader.targets[0]) &&
        reader.origin.node->op.traits.optimizes) {
      return {update_buckets_.next(input.type().bytes())};
    }
    const bool is_gradient = annotation_ != nullptr && !hints_[reader.index].everywhere() && is_pointwise(reader);
    if (annotation_ == nullptr || !sharding(input).is_partial()) return {};
    if (is_gradient) return travel_of_gradient(input);
    // A GPU's products give bf16, in which NCCL can add them. fp16 lacks the range, and MPI the arithmetic.
    const bool is_half = annotation_->amp == DType::BFloat16 && !reader.origin.device.is_cpu() && is_of_products(input);
    return {.summed_in = is_half ? annotation_->amp : std::nullopt};
  }

  Travel travel_of_gradient(Value gradient) {
    return {.merging = gradient_buckets_.next(gradient.type().bytes()),
            .scatters_first = annotation_->strategy.degrees.zero > 1};
  }

  static void follow(Division& division, size_t operand, const Sharding& sharding, const Mesh& mesh) {
    if (sharding.mesh.size() != mesh.size() && !sharding.mesh.has_block(mesh)) return;
    for (const Split& split : sharding.splits) {
      if (split.over.is_time() || mesh.size() % (split.over.stride * split.over.size) == 0)
        division.cut(operand, split);
    }
  }

  void divide(const Instruction& instruction, const Mesh& mesh, Division& division) {
    const size_t output = division.output_number(0);
    if (!instruction.targets.empty()) return follow(division, output, sharding(instruction.targets[0]), mesh);
    if (instruction.is(kGatherRows) && weight_under(instruction.inputs[0]) != nullptr)
      leave_table_in_shards(instruction, division);
    pass_terms(instruction, mesh, division);
    for (const size_t input : by_weight(instruction))
      follow(division, input, sharding(instruction.inputs[input]), mesh);
    if (instruction.types.size() == 1) follow(division, output, hints_[instruction.index], mesh);
    if (annotation_ != nullptr || instruction.phase != Phase::Forward) return;
    const Mesh own = topology_.mesh_of(*instruction.origin.node);
    for (int i = 0; i < own.size(); ++i)
      versions_.redistributor.forward_edges.emplace(own.rank_at(i), own.rank_at((i + 1) % own.size()));
  }

  /// If few rows are read, it is they that travel, and not the table.
  void leave_table_in_shards(const Instruction& lookup, Division& division) const {
    if (2 * lookup.types[0].shape.elements() > lookup.inputs[0].shape().elements()) return;
    for (const Split& split : sharding(lookup.inputs[0]).splits) {
      if (!split.is_partial() && !split.over.is_time()) division.uncut(split.over);
    }
  }

  /// The terms of a sum pass through, to be added up once and as late as can be.
  void pass_terms(const Instruction& instruction, const Mesh& mesh, Division& division) const {
    const AxisLabels& labels = division.labels();
    std::span<const Value> inputs = instruction.inputs;
    if (labels.linear_in >= 0) inputs = inputs.subspan(static_cast<size_t>(labels.linear_in), 1);
    const int64_t elements = instruction.types[0].shape.elements();
    if ((!labels.linear && labels.linear_in < 0) || elements > inputs[0].shape().elements()) return;
    for (const Value input : inputs) {
      for (const Split& split : sharding(input).splits) {
        const auto has_terms = [&](Value x) {
          return sharding(x).mesh == mesh && sharding(x).has(split) &&
                 uses_[x.producer->index][static_cast<size_t>(x.output)] == 1;
        };
        // A whole number counts as the first worker's term, which saves a collective for each of many.
        const bool joins = elements == 1 && !split.over.is_time() && has_terms(input);
        if (split.axis == Split::kSum && (joins || std::ranges::all_of(inputs, has_terms)))
          division.pass_terms(split.over);
      }
    }
  }

  void join_replicas(Instruction& instruction) {
    // The optimizer and the gradients' norm ask for the same sums.
    Held& joined = joined_[value_key(instruction.inputs[0])];
    if (joined.sharding.everywhere()) joined = joined_anew(instruction);
    versions_.note(instruction.output(), joined);
  }

  Held joined_anew(const Instruction& instruction) {
    const Value input = instruction.inputs[0];
    const auto updated = updated_.find(value_key(input));
    const Mesh mesh = mesh_of(instruction);
    const Sharding own = updated != updated_.end() ? updated->second : Sharding{mesh.empty() ? involved_ : mesh};
    Travel travel = annotation_ != nullptr ? travel_of_gradient(input) : Travel{};
    if (instruction.attributes.has("dtype"))
      travel.summed_in = static_cast<DType>(instruction.attributes.integer("dtype"));
    const Workers& workers = topology_.workers;
    if (annotation_ != nullptr) return versions_.bring(input, own, travel);
    const Value local = versions_.bring(input, own).local;
    if (workers.replica_count() == 1) return {own, local};
    if (instruction.is(kReplicaGather))
      return {own, local ? all_gather(local, Communicator::group(workers.peers(rank()))) : local};

    const Sharding in_all = topology_.in_all_replicas(own);
    const Held terms{in_all.with(Split::terms({own.mesh.size(), workers.replica_count()})), local};
    const Sharding wanted =
        instruction.inputs.size() > 1 ? topology_.update_sharding(*instruction.inputs[1].producer->origin.node) : own;
    if (instruction.origin.node->op.traits.follows_data) travel.merging = {Merging::Gradients};
    return {wanted,
            versions_.redistributor.convert(terms, wanted != own ? wanted : in_all, input.type(), travel).local};
  }

  const Graph& whole_;
  Graph& local_;
  const Topology& topology_;
  Mesh involved_;
  Annotation* annotation_;
  Versions versions_;
  std::vector<Sharding> hints_;           // by instruction
  std::vector<std::vector<int>> uses_;    // by instruction and output
  std::map<ValueKey, Sharding> updated_;  // how each gradient is wanted
  std::map<ValueKey, Held> joined_;
  Buckets gradient_buckets_{2};
  Buckets update_buckets_{3};
};

}  // namespace

int partition(const Graph& whole, Graph& local, const Topology& topology, const ProcessGroup& involved,
              Annotation* annotation, std::vector<FetchForm>& forms) {
  Partitioner partitioner(whole, local, topology, involved, annotation);
  partitioner.run();
  auto delivered = partitioner.delivered.begin();
  for (FetchForm& form : forms) {
    const auto slots = static_cast<int64_t>(form.kind);
    if (slots > 0 && !*delivered) form = {};
    delivered += slots;
  }
  return partitioner.depth();
}

}  // namespace hetu
