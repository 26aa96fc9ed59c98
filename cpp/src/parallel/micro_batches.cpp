#include "parallel/micro_batches.h"

#include <algorithm>
#include <utility>

#include "graph/ordering.h"
#include "primitives/distributed/communication.h"
#include "primitives/section.h"

namespace hetu {
namespace {

constexpr Primitive placeholder(std::string_view name) {
  return {name, PrimitiveKind::Kernel, kNoGradientRule, unsharded, kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
}

const Primitive kThisMicroBatch = placeholder("this_micro_batch");
const Primitive kEachMicroBatch = placeholder("each_micro_batch");
const Primitive kAllMicroBatches = placeholder("all_micro_batches");
const Primitive kOverMicroBatches = placeholder("over_micro_batches");

bool joins_micro_batches(const Instruction& instruction) {
  return instruction.is(kAllMicroBatches) || instruction.is(kOverMicroBatches);
}

bool starts_micro_batch(const Instruction& instruction) {
  return instruction.is(kThisMicroBatch) || instruction.is(kEachMicroBatch) ||
         instruction.attributes.has("draws_apart") || instruction.attributes.has("per_micro_batch");
}

/// Within each level, what all micro-batches share comes first. Apart from 1F1B's interleaving, every worker's order
/// is thus a part of one topological order of the whole job, so that none waits for what another has put off.
class Unrolling {
 public:
  Unrolling(const Graph& first, Graph& step, const MicroBatchOrder& order)
      : step_(step), order_(order), entries_(first.capacity()) {
    for (const Instruction* instruction : first.order) add_turns(*instruction);
    std::ranges::stable_sort(turns_, {}, [](const Turn& turn) { return std::pair(turn.level, turn.slot); });
  }

  void run() {
    for (const Turn& turn : turns_) {
      // A term is added one sum later than it could be, so that nothing waits for its reduction among the workers.
      const bool joins = joins_micro_batches(*turn.instruction);
      if (late_ != nullptr && (joins || turn.slot != late_->slot || turn.level != late_->level))
        take(*std::exchange(late_, nullptr));
      const bool is_late =
          joins && turn.micro_batch != kShared && under_views(turn.instruction->inputs[0]).made_by(kReduceScatter);
      if (is_late) late_ = &turn;
      else take(turn);
    }
  }

 private:
  static constexpr int kShared = -1;

  struct Entry {
    int level = 0;
    bool repeats = false;
    bool backward = false;
    Values copies;  // one for each micro-batch, or one for all
    Values terms;
  };

  struct Turn {
    int level;
    int slot;
    int micro_batch;
    const Instruction* instruction;
  };

  Entry& entry(const Instruction& instruction) { return entries_[instruction.index]; }

  int slot_of(int micro_batch, bool backward) const {
    return backward ? 2 * (micro_batch + order_.depth) - 1 : 2 * micro_batch;
  }

  void add_turns(const Instruction& instruction) {
    Entry& own = entry(instruction);
    own.repeats = starts_micro_batch(instruction);
    own.backward = instruction.phase != Phase::Forward;
    own.level = instruction.attributes.has("level") ? static_cast<int>(instruction.attributes.integer("level")) : 0;
    for (const Value input : instruction.inputs) {
      own.level = std::max(own.level, entry(*input.producer).level);
      own.repeats |= entry(*input.producer).repeats;
    }
    // Terms are added as soon as they exist, whoever is the first to need their sum.
    if (joins_micro_batches(instruction)) own.backward = entry(*instruction.inputs[0].producer).backward;
    for (int number = 0; (own.repeats || joins_micro_batches(instruction)) && number < order_.unrolled; ++number)
      turns_.push_back({own.level, slot_of(number, own.backward), number, &instruction});
    if (joins_micro_batches(instruction)) own = {own.level + 1};
    if (!own.repeats) turns_.push_back({own.level, kShared, kShared, &instruction});
  }

  void take(const Turn& turn) {
    step_.origin = turn.instruction->origin;
    step_.phase = turn.instruction->phase;
    if (joins_micro_batches(*turn.instruction)) join(*turn.instruction, turn.micro_batch);
    else entry(*turn.instruction).copies.push_back(copy(*turn.instruction, turn.micro_batch));
  }

  Value in(int micro_batch, Value value) {
    const Entry& made = entry(*value.producer);
    const Value first = made.copies[made.repeats ? static_cast<size_t>(micro_batch) : 0];
    return first.sibling(first.output + value.output);
  }

  Value copy(const Instruction& instruction, int micro_batch) {
    Values inputs;
    for (const Value input : instruction.inputs) inputs.push_back(in(micro_batch, input));
    if (instruction.is(kEachMicroBatch)) return inputs[0];
    if (instruction.is(kThisMicroBatch)) return slice_axis(inputs[0], 1, micro_batch, 1);
    Attributes attributes = instruction.attributes;
    if (attributes.has("draws_apart")) {
      Runs draws = draws_in(attributes);
      draws.first += micro_batch * attributes.integer("draws_apart");
      attributes = with_draws(attributes, draws);
    }
    if (is_among_all(*instruction.primitive) && attributes.integer("merging") == Merging::ById)
      attributes.set({"merging_id", attributes.integer("merging_id") * (order_.count + 1) + micro_batch + 1});
    if (instruction.primitive->communicates && micro_batch != kShared) attributes.set({"per_micro_batch", true});
    const Value value = step_.emit(*instruction.primitive, std::move(inputs), instruction.types, std::move(attributes));
    for (const Value target : instruction.targets) value.producer->targets.push_back(in(kShared, target));
    value.producer->body = instruction.body;
    return value;
  }

  void join(const Instruction& instruction, int micro_batch) {
    Values& terms = entry(instruction).terms;
    const bool concatenates = instruction.is(kAllMicroBatches);
    if (micro_batch == kShared) {
      if (concatenates) terms.resize(static_cast<size_t>(order_.count), terms.back());
      entry(instruction).copies = {concatenates ? concat(terms, 1) : identity(sum_terms(terms))};
      return;
    }
    Value term = in(micro_batch, instruction.inputs[0]);
    while (term.made_by(kIdentity)) term = term.operand(0);
    // The rows of a table's gradient take less memory than its dense terms would.
    if (concatenates || terms.empty() || term.made_by(kScatterRows)) return terms.push_back(term);
    // The view also keeps the additions from becoming one program, which would wait for all the terms.
    terms[0] = full_precision(instruction.attributes.flag("maximum") ? maximum(terms[0], term) : terms[0] + term);
  }

  Graph& step_;
  MicroBatchOrder order_;
  std::vector<Entry> entries_;
  std::vector<Turn> turns_;
  const Turn* late_ = nullptr;
};

}  // namespace

Value this_micro_batch(Value x) { return emit(kThisMicroBatch, {x}, {x.shape()[0], 1, x.shape()[2]}); }

Value all_micro_batches(Value x, int count) { return emit(kAllMicroBatches, {x}, {x.shape()[0], count, x.shape()[2]}); }

Value over_micro_batches(Value term, bool maximum) {
  return emit(kOverMicroBatches, {term}, term.shape(), {{"maximum", maximum}});
}

Value for_each_micro_batch(Value x) { return emit(kEachMicroBatch, {x}, x.shape()); }

void note_turn(Instruction& message, int level, bool per_micro_batch) {
  if (level > 0) message.attributes.add({"level", level});
  if (per_micro_batch) message.attributes.add({"per_micro_batch", true});
}

void unroll_micro_batches(const Graph& first, Graph& step, const MicroBatchOrder& order) {
  Unrolling(first, step, order).run();
}

}  // namespace hetu
