#include "rewrite/row_members.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "backend/program.h"
#include "graph/ordering.h"
#include "primitives/primitives.h"
#include "rows/row_rules.h"

namespace hetu::cuda {
namespace {

using namespace gpu_kernels;

// The kernels of plain reductions are better at a few long rows.
constexpr int64_t kFewRows = 64;
constexpr int64_t kLongRow = 8192;

/// Beyond this, the sums of columns would take the registers that hold the row.
constexpr int64_t kMostSummedColumns = 4096;

constexpr size_t kNodesOfRule = 24;

bool is_reduction(const Instruction& instruction) { return instruction.is(kSum) || instruction.is(kMax); }

/// Whether it keeps the row-major order of the elements.
bool keeps_order(Value value) {
  return value.made_by(kReshape) || value.made_by(kFullPrecision) || value.made_by(kIdentity) ||
         value.made_by(kStopGradient);
}

std::optional<RowRole> role_of(const RowSpace& space, const Shape& shape) {
  if (shape.elements() == space.rows) return RowRole::Row;
  if (shape.elements() == space.rows * space.width && shape.back() == space.width) return RowRole::Full;
  return std::nullopt;
}

/// Whether a slice or an embedding only takes padding off the ends of the rows, or adds it.
bool changes_padding(const Instruction& section) {
  const Shape& shape = section.types[0].shape;
  const int last = shape.rank() - 1;
  return last >= 0 && section.attributes.list("begin") == Shape::filled(shape.rank(), 0) &&
         section.attributes.list("step") == Shape::filled(shape.rank(), 1) &&
         section.inputs[0].shape().slice(0, last) == shape.slice(0, last);
}

/// Whether the arithmetic's dtype has every value of `dtype`.
bool fits(const RowSpace& space, DType dtype) {
  return dtype == DType::Bool || (is_floating(dtype) && size_of(dtype) <= size_of(space.dtype));
}

struct Operand {
  Value value;
  RowRole role;

  bool operator==(const Operand&) const = default;
};

/// The same elements, behind the views that change neither their rows nor their columns.
Operand behind_views(const RowSpace& space, Operand operand) {
  auto& [value, role] = operand;
  for (Value next = value; role != RowRole::Column;) {
    const bool repeats = role == RowRole::Full && next.made_by(kBroadcast) && next.shape().back() == space.width &&
                         next.operand(0).shape() == collapsed(next, -1);
    if (!repeats && !keeps_order(next)) break;
    next = next.operand(0);
    if (repeats) role = RowRole::Row;
    if (role_of(space, next.shape()) == role) value = next;
  }
  return operand;
}

Value with_padding(const Operand& operand) {
  const auto& [value, role] = operand;
  return role == RowRole::Full && value.made_by(kSlice) && changes_padding(*value.producer) ? value.operand(0) : value;
}

class Assembly {
 public:
  explicit Assembly(const RowGroup& group) : program_{group.space} {
    for (const Instruction* member : group.members) add(*member);
  }

  Values emit(Graph& graph, const Values& wanted) {
    // The explanation of a step shows its first output.
    std::vector<size_t> order(wanted.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::ranges::stable_sort(order, {}, [&](size_t i) { return made(wanted[i]).role; });
    for (const size_t i : order) program_.outputs.push_back(made(wanted[i]));
    Values inputs;
    Values donors;
    for (const size_t input : program_.prune()) {
      const Value value = inputs.emplace_back(with_padding(inputs_[input]));
      if (inputs_[input].role == RowRole::Full && value == under_views(value)) donors.push_back(value);
    }
    std::vector<TensorType> types;
    for (const size_t i : order) {
      // Only an output of the very type of an input can be written over it.
      const TensorType& own = wanted[i].type();
      const auto donor = std::ranges::find_if(donors, [&](Value input) {
        return input.dtype() == own.dtype && input.shape().elements() == own.shape.elements();
      });
      types.push_back(donor == donors.end() ? own : donor->type());
      if (donor != donors.end()) donors.erase(donor);
    }
    const Value first = graph.emit(kRowProgram, std::move(inputs), std::move(types), program_.to_attributes());
    Values results(wanted.size());
    for (size_t j = 0; j < order.size(); ++j)
      results[order[j]] = reshape(first.sibling(static_cast<int>(j)), wanted[order[j]].shape());
    return results;
  }

 private:
  const RowProgram::Output& made(Value value) const {
    return outputs_.at(value.producer->index)[static_cast<size_t>(value.output)];
  }

  /// A value that passes between members is still rounded as it would have been in memory.
  int node_for(const Operand& operand) {
    const Value value = operand.value;
    if (outputs_.contains(value.producer->index)) return program_.add_rounding(made(value).node, value.dtype());
    if (value.made_by(kFill) && is_floating(value.dtype()))
      return program_.add_rounding(program_.add_constant(constant_of(value)->number), value.dtype());
    const int64_t input = std::ranges::find(inputs_, operand) - inputs_.begin();
    if (input < std::ssize(inputs_)) return program_.add({RowNode::Kind::Input, input});
    inputs_.push_back(operand);
    return program_.add_input(operand.role);
  }

  std::vector<int> add_elementwise(const Program& program, std::vector<int> nodes) {
    for (const Scalar& constant : program.constants) nodes.push_back(program_.add_constant(constant.number));
    for (const Program::Operation& operation : program.operations) {
      RowNode node{RowNode::Kind::Function, static_cast<int64_t>(operation.function), operation.operands};
      for (int& operand : node.operands) operand = operand < 0 ? -1 : nodes[static_cast<size_t>(operand)];
      nodes.push_back(program_.add(node));
    }
    std::vector<int> outputs;
    outputs.reserve(program.outputs.size());
    for (const int output : program.outputs) outputs.push_back(nodes[static_cast<size_t>(output)]);
    return outputs;
  }

  void add(const Instruction& member) {
    const RowRoles roles = *roles_in(program_.space, member);
    std::vector<int> nodes;
    nodes.reserve(member.inputs.size());
    for (size_t i = 0; i < member.inputs.size(); ++i)
      nodes.push_back(node_for(behind_views(program_.space, {member.inputs[i], roles.inputs[i]})));
    // What is left, a cast, padding or a sum of columns, happens as its input is stored.
    if (const RowRule* rule = row_rule_for(*member.primitive)) nodes = rule->apply(program_, nodes, member.attributes);
    else if (member.is(kFused)) nodes = add_elementwise(*member.program, nodes);
    else if (is_reduction(member) && roles.outputs[0] == RowRole::Row)
      nodes = {program_.add({member.is(kSum) ? RowNode::Kind::Sum : RowNode::Kind::Max, 0, {nodes[0], -1, -1}})};
    for (size_t j = 0; j < nodes.size(); ++j) outputs_[member.index].push_back({nodes[j], roles.outputs[j]});
  }

  RowProgram program_;
  std::vector<Operand> inputs_;
  std::map<size_t, std::vector<RowProgram::Output>> outputs_;  // of each member, by its index
};

}  // namespace

std::optional<RowSpace> space_of_seed(const Instruction& instruction) {
  const RowRule* rule = row_rule_for(*instruction.primitive);
  if (instruction.origin.device.is_cpu() || instruction.has_effect() || (rule == nullptr && !is_reduction(instruction)))
    return std::nullopt;
  const Value x = instruction.inputs[rule != nullptr ? rule->first_full_input() : 0];
  if (x.rank() == 0) return std::nullopt;
  const RowSpace space = row_space_of(x.type());
  if (space.rows == 0 || space.width < 2) return std::nullopt;
  const bool suits = rule != nullptr || (instruction.types[0].shape == collapsed(x, -1) &&
                                         (space.rows >= kFewRows || space.width <= kLongRow));
  return suits ? std::optional(space) : std::nullopt;
}

std::optional<RowRoles> roles_in(const RowSpace& space, const Instruction& instruction) {
  using enum RowRole;
  if (instruction.has_effect() || instruction.types.empty()) return std::nullopt;
  if (const RowRule* rule = row_rule_for(*instruction.primitive))
    return space_of_seed(instruction) == space ? std::optional(RowRoles{rule->inputs, rule->outputs}) : std::nullopt;
  const Shape& shape = instruction.types[0].shape;
  if (instruction.is(kFused)) {
    const std::optional<RowRole> role = role_of(space, shape);
    if (!role || instruction.program->dtype != space.dtype) return std::nullopt;
    return RowRoles{std::vector(instruction.inputs.size(), *role), std::vector(instruction.types.size(), *role)};
  }
  if (instruction.inputs.size() != 1 || instruction.types.size() != 1) return std::nullopt;
  const Value x = instruction.inputs[0];
  const std::optional<RowRole> role = role_of(space, x.shape());
  const DType dtype = instruction.types[0].dtype;
  if (!role || x.type().csr) return std::nullopt;
  if (instruction.is(kCopy) && dtype != x.dtype() && (dtype == space.dtype || fits(space, x.dtype())))
    return RowRoles{{*role}, {*role}};
  if (role != Full || !fits(space, x.dtype())) return std::nullopt;
  if (instruction.is(kEmbed) && changes_padding(instruction) &&
      std::bit_cast<uint64_t>(instruction.attributes.number("fill")) == 0) {
    return RowRoles{{Full}, {Full}};
  }
  if (!is_reduction(instruction) || arithmetic_dtype(x.dtype()) != space.dtype) return std::nullopt;
  if (shape == collapsed(x, -1)) return RowRoles{{Full}, {Row}};
  const bool sums_columns = instruction.is(kSum) && shape.back() == space.width && shape.elements() == space.width;
  return sums_columns && space.width <= kMostSummedColumns ? std::optional(RowRoles{{Full}, {Column}}) : std::nullopt;
}

size_t nodes_of(const Instruction& member) {
  if (member.is(kFused))
    return static_cast<size_t>(member.program->first_operation()) + member.program->operations.size();
  return row_rule_for(*member.primitive) != nullptr ? kNodesOfRule : 2;
}

bool passes_within(const RowSpace& space, const Instruction& member, size_t input) {
  const auto [value, role] = behind_views(space, {member.inputs[input], roles_in(space, member)->inputs[input]});
  if (role == RowRole::Column || value != under_views(value)) return false;
  return (is_floating(value.dtype()) || value.dtype() == DType::Bool) && !value.made_by(kEmbed) &&
         roles_in(space, *value.producer)->outputs[static_cast<size_t>(value.output)] == role;
}

bool gains_from_fusion(const RowGroup& group, const Values& wanted) {
  return std::ranges::any_of(group.members, [&](Instruction* member) {
    const RowRule* rule = row_rule_for(*member->primitive);
    // A program that only ends in reductions is for `fuse_reductions`.
    if (rule == nullptr) {
      return std::ranges::any_of(member->inputs, [&](Value input) {
        Instruction* maker = under_views(input).producer;
        return is_reduction(*maker) && std::ranges::count(group.members, maker) > 0;
      });
    }
    // Alone, it can still do without the sums that nothing reads, and read its padding.
    for (size_t j = 0; j < member->types.size(); ++j) {
      if (rule->outputs[j] == RowRole::Column && std::ranges::count(wanted, member->output(static_cast<int>(j))) == 0)
        return true;
    }
    const Operand x = behind_views(group.space, {member->inputs[rule->first_full_input()], RowRole::Full});
    return group.members.size() > 1 || with_padding(x) != x.value;
  });
}

Values emit_row_program(const RowGroup& group, const Values& wanted) {
  const Instruction& seed = **std::ranges::find_if(
      group.members, [](const Instruction* member) { return space_of_seed(*member).has_value(); });
  seed.graph->origin = seed.origin;
  seed.graph->phase = seed.phase;
  return Assembly(group).emit(*seed.graph, wanted);
}

}  // namespace hetu::cuda
