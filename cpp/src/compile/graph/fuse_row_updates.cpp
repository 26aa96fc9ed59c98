#include <algorithm>
#include <map>

#include "backend/program.h"
#include "backend/row_terms.h"
#include "compile/passes.h"
#include "graph/basic_primitives.h"
#include "graph/control_primitives.h"
#include "primitives/reduction.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

/// The rows in a shape that needs no copy if they are some columns of a wider matrix.
Value as_row_blocks(Value rows) {
  const int64_t count = rows.shape()[0];
  const int64_t width = rows.shape().slice(1).elements();
  if (rows.made_by(kReshape)) rows = rows.operand(0);
  const int64_t outer = rows.rank() > 0 && count % rows.shape()[0] == 0 ? rows.shape()[0] : count;
  return reshape(rows, {outer, count / outer, width});
}

bool is_state_itself(Value x) {
  while (x && (x.producer->primitive->kind == PrimitiveKind::View || x.made_by(kSwitch))) x = x.operand(0);
  return x && x.made_by(kState);
}

/// What lies behind the rows of `merge`, unless the commit might have to copy more than those rows to read it.
RowTerms terms_for_commit(const Instruction& merge) {
  const Value rows = merge.inputs[1].made_by(kFullPrecision) ? merge.inputs[1].operand(0) : merge.inputs[1];
  const RowTerms terms = terms_behind(rows, rows.shape()[0]);
  const bool suits = terms.matrix && terms.matrix.dtype() == rows.dtype() && terms.matrix.size(0) <= rows.size(0) &&
                     !is_state_itself(terms.matrix) && !is_state_itself(terms.weights);
  return suits ? terms : RowTerms{};
}

/// The `kAssignRows` at the ids of one `kMergeRows`, as one program.
class RowUpdate {
 public:
  RowUpdate(Instruction& merge, std::vector<Instruction*> writes) : merge_(merge), writes_(std::move(writes)) {}

  /// Turns the last write into the whole update, unless that is more than elementwise work on the rows.
  void fuse() {
    const TensorType& rows = merge_.types[1];
    if (rows.shape.elements() == 0 || !is_floating(rows.dtype)) return;
    for (const Instruction* write : writes_) {
      if (write->inputs[1].type() != rows && !is_column(write->inputs[1])) return;
      states_.push_back(write->targets[0]);
    }
    if (!collect()) return;
    auto program = std::make_shared<const Program>(translate());
    const RowTerms terms = terms_for_commit(merge_);
    Values inputs{merge_.inputs[0], as_row_blocks(terms.matrix ? terms.matrix : merge_.inputs[1])};
    for (const Value number : numbers_) inputs.push_back(number.operand(0));
    for (Instruction* write : writes_) write->targets.clear();

    Instruction& update = *writes_.back();
    update.primitive = &kUpdateRows;
    if (squares_) update.attributes.add({"squares", true});
    if (terms.matrix) terms.add_to(inputs, update.attributes);
    update.inputs = std::move(inputs);
    update.program = std::move(program);
    update.targets = states_;
    update.types.clear();
    for (const Value state : states_) update.types.push_back(state.type());
  }

 private:
  static bool contains(const Values& values, Value value) { return std::ranges::find(values, value) != values.end(); }
  static int place_of(const Values& values, Value value) {
    return static_cast<int>(std::ranges::find(values, value) - values.begin());
  }

  /// Whether it has one element for each row, and the kernel takes such values.
  bool is_column(Value value) const {
    const TensorType& rows = merge_.types[1];
    const Shape column = rows.shape.slice(0, 1).followed_by(Shape::filled(rows.shape.rank() - 1, 1));
    return merge_.origin.device.is_cpu() && value.type() == TensorType{rows.dtype, column};
  }

  bool is_spread_column(Value value) const { return value.made_by(kBroadcast) && is_column(value.operand(0)); }

  bool is_sum_of_squares(Value value) const {
    return value.made_by(kSum) && is_column(value) && computes(value.operand(0), Elementwise::Mul) &&
           value.operand(0).producer->inputs == Values(2, merge_.output(1));
  }

  bool is_old_row(Value value) const {
    return value.made_by(kGatherRows) && value.operand(1) == merge_.output() && contains(states_, value.operand(0));
  }

  /// Sorts what the writes depend on by kind, each operation after its operands.
  bool collect() {
    const auto known = [&](Value value) {
      return value == merge_.output(1) || is_old_row(value) || contains(numbers_, value) ||
             contains(constants_, value) || contains(operations_, value) || contains(spread_, value) ||
             value == squares_;
    };
    Values pending;
    for (const Instruction* write : writes_) pending.push_back(write->inputs[1]);
    while (!pending.empty()) {
      const Value value = pending.back();
      const Values& operands = value.producer->inputs;
      if (known(value)) pending.pop_back();
      else if (value.made_by(kFill)) constants_.push_back(value);
      else if (value.made_by(kBroadcast) && operands[0].shape().elements() == 1) numbers_.push_back(value);
      else if (!squares_ && is_sum_of_squares(value)) squares_ = value;
      else if (value.producer->primitive->kind != PrimitiveKind::Elementwise && !is_spread_column(value)) return false;
      else if (std::ranges::all_of(operands, known))
        (value.made_by(kBroadcast) ? spread_ : operations_).push_back(value);
      else pending.insert(pending.end(), operands.begin(), operands.end());
    }
    return std::ranges::all_of(writes_,
                               [&](const Instruction* write) { return contains(operations_, write->inputs[1]); });
  }

  Program translate() const {
    Values numbered{merge_.output(1)};
    const Values squares = squares_ ? Values{squares_} : Values{};
    for (const Values* values : {&states_, &numbers_, &squares, &constants_, &operations_}) {
      numbered.insert(numbered.end(), values->begin(), values->end());
    }
    const auto number_of = [&](Value value) {
      if (contains(spread_, value)) value = value.operand(0);
      return place_of(numbered, is_old_row(value) ? value.operand(0) : value);
    };
    Program program{.dtype = merge_.types[1].dtype,
                    .inputs = static_cast<int>(1 + states_.size() + numbers_.size() + squares.size())};
    for (const Value constant : constants_) program.constants.push_back(constant.producer->attributes.scalar("value"));
    for (const Value value : operations_) {
      Program::Operation operation{function_of(*value.producer->primitive), {-1, -1, -1}};
      std::ranges::transform(value.producer->inputs, operation.operands.begin(), number_of);
      program.operations.push_back(operation);
    }
    for (const Instruction* write : writes_) program.outputs.push_back(number_of(write->inputs[1]));
    return program;
  }

  Instruction& merge_;
  std::vector<Instruction*> writes_;
  Values states_;
  Values numbers_;  // broadcast to the rows
  Value squares_;
  Values spread_;  // columns, along the rows
  Values constants_;
  Values operations_;
};

}  // namespace

void fuse_row_updates(Graph& graph) {
  std::map<const Instruction*, std::vector<Instruction*>> writes;  // by their merge
  for (Instruction* write : graph.order) {
    if (write->is(kAssignRows) && write->inputs[0].made_by(kMergeRows)) {
      writes[write->inputs[0].producer].push_back(write);
    }
  }
  if (writes.empty()) return;
  rewrite(graph, [&](Instruction& write) {
    const auto group = write.is(kAssignRows) ? writes.find(write.inputs[0].producer) : writes.end();
    if (group != writes.end() && group->second.back() == &write)
      RowUpdate(*write.inputs[0].producer, group->second).fuse();
    return Value{};
  });
  remove_dead(graph);
}

}  // namespace hetu
