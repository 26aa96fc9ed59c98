#include "parallel/annotation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "parallel/stages.h"
#include "primitives/attention.h"
#include "primitives/normalization.h"
#include "primitives/primitives.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

using Reach = Propagation::Reach;
using Spread = Propagation::Spread;

// More of the arithmetic than this, done alike by all the workers of an axis, is an error. So is what doubles their
// work.
constexpr double kMostRepeatedShare = 0.25;

constexpr int kMicroBatchesPerStage = 4;

// The instructions of all micro-batches, beyond which an odd batch is not worth its plan.
constexpr int64_t kMostUnrolled = 250'000;

// With fewer rows a product only waits for its weight.
constexpr double kLeastRowsOfProduct = 128;

// Queries, keys and values may share a weight, and so may the gates of a cell.
constexpr int64_t kMostPackedProjections = 4;

// A weight this much smaller than the mean, such as an adapter, is not worth collectives of its own.
constexpr double kSlightWeight = 1.0 / 64;

/// The next split of `axis` within the pieces that `sharding` has cut it into, if those have enough units.
std::optional<Split> next_split(const Sharding& sharding, MeshAxis over, int axis, int64_t extent) {
  int64_t outer = 1;
  for (const Split& split : sharding.splits) outer = split.axis == axis ? split.outer * split.units : outer;
  return extent / outer >= over.size ? std::optional(Split::of(over, axis, outer, extent / outer)) : std::nullopt;
}

bool is_of_experts(const Instruction& product) {
  const Instruction* weight = product.is(kMatmul) ? weight_under(product.inputs[1]) : nullptr;
  return weight != nullptr && weight->types[0].shape.rank() == 3 && product.types[0].shape.rank() == 3;
}

class Seeding {
 public:
  Seeding(const Graph& graph, Propagation& cuts, Arrangement& arrangement, bool settles)
      : graph_(graph), cuts_(cuts), arrangement_(arrangement), strategy_(arrangement.strategy), settles_(settles) {
    for (const Instruction* instruction : graph.order) flops_ += work_of(*instruction);
  }

  /// Returns the count of micro-batches.
  int run() {
    find_batches();
    if (strategy_.expert.size > 1) split_experts();
    const MeshAxis time = MeshAxis::in_time(count_micro_batches());
    // Micro-batches must be equal, so if the workers' shares are not, it is each micro-batch that is shared out.
    const bool is_even = rows() / time.size % row_groups() == 0;
    if (!is_even) split_batches(time);
    split_batches(strategy_.data);
    split_batches(strategy_.expert);
    if (is_even) split_batches(time);
    if (strategy_.tensor.size > 1) split_weights();
    if (strategy_.context.size > 1) split_sequences();
    if (strategy_.tensor.size > 1) split_norms();
    split_row_updates();
    for (const MeshAxis over : {strategy_.data, strategy_.expert, time, strategy_.tensor, strategy_.context}) {
      if (over.size > 1) cuts_.release_fed_values(over);
    }
    const std::string rows = batches_.empty()
                                 ? "the batch is split, though no feed has several rows"
                                 : message("{} is split along axis {}", batches_[0].feed, batches_[0].axis);
    require_shared(strategy_.data, "data", rows);
    require_shared(strategy_.expert, "expert", rows);
    require_shared(strategy_.tensor, "tensor", "weights are split by columns and rows");
    require_shared(strategy_.context, "context", "the sequence is split");
    return time.size;
  }

  int64_t rows() const { return batches_.empty() ? 1 : batches_[0].feed.shape()[batches_[0].axis]; }

 private:
  struct Batch {
    Value feed;
    int axis;
    Sharding sharding;
  };

  auto forward() const {
    return std::views::filter(graph_.order, [](const Instruction* each) { return each->phase == Phase::Forward; });
  }

  /// The batch is the first axis of a feed, or its second where that reaches more work.
  void find_batches() {
    std::vector<Batch> candidates;
    for (Instruction* feed : forward()) {
      if (!feed->is(kFeed) || feed->types[0].csr || feed->types[0].shape.empty()) continue;
      for (int axis = 0; axis < std::min(feed->types[0].shape.rank(), 2) && feed->types[0].shape[axis] > 1; ++axis)
        candidates.push_back({feed->output(), axis});
    }
    std::ranges::stable_sort(candidates, {}, &Batch::axis);
    const auto probe = [&](const Batch& batch) {
      const int64_t rows = batch.feed.shape()[batch.axis];
      const MeshAxis each_row = MeshAxis::in_time(static_cast<int>(std::min<int64_t>(rows, INT32_MAX)));
      return cuts_.spread(batch.feed, Split::of(each_row, batch.axis, 1, rows), {.leaps = true});
    };
    std::vector<Spread> probes;
    for (double left = flops_; !candidates.empty() && (left > 0 || probes.empty());) {
      auto best = candidates.begin();
      double most = -1;
      for (auto candidate = candidates.begin(); candidate != candidates.end() && most < left; ++candidate) {
        const Spread spread = probe(*candidate);
        if (spread.flops > most) std::tie(best, most) = std::pair(candidate, spread.flops);
        cuts_.undo(spread);
      }
      if (most == 0 && !probes.empty()) break;
      probes.push_back(probe(batches_.emplace_back(*best)));
      std::erase_if(candidates, [&](const Batch& other) { return other.feed == batches_.back().feed; });
      left -= most;
    }
    for (const Spread& spread : probes) cuts_.undo(spread);
  }

  void split_batches(MeshAxis over) {
    for (Batch& batch : batches_) {
      const std::optional<Split> split = next_split(batch.sharding, over, batch.axis, batch.feed.shape()[batch.axis]);
      if (over.size == 1 || !split || (over.is_time() && !split->is_even())) continue;
      batch.sharding = batch.sharding.with(*split);
      cuts_.spread(batch.feed, *split, {.leaps = true});
    }
  }

  /// How often a weight's element is multiplied, on average.
  double rows_of_products() const {
    double flops = 0;
    double elements = 1;
    for (const Instruction* product : forward()) {
      if (const std::optional<size_t> weight = weight_input(*product)) {
        flops += work_of(*product);
        elements += static_cast<double>(product->inputs[*weight].shape().elements());
      }
    }
    return flops / 2 / elements;
  }

  int64_t row_groups() const { return int64_t{strategy_.data.size} * strategy_.expert.size; }

  /// The most rows that a worker has at once. Too few to share out are every worker's.
  int64_t rows_at_once(int64_t micro_batches) const {
    const int64_t each = rows() / micro_batches;
    return each < row_groups() ? each : (each + row_groups() - 1) / row_groups();
  }

  int64_t wanted_micro_batches() const {
    const Parallel& degrees = strategy_.degrees;
    if (degrees.micro_batches > 0 || degrees.pipeline == 1) return std::max(degrees.micro_batches, 1);
    const double worthwhile =
        rows_of_products() / (degrees.data * degrees.expert * degrees.context) / kLeastRowsOfProduct;
    return static_cast<int64_t>(
        std::clamp<double>(worthwhile, degrees.pipeline, kMicroBatchesPerStage * degrees.pipeline));
  }

  /// A batch that the wanted count does not divide takes another, in which it needs no more memory than the first did.
  int count_micro_batches() {
    const Parallel& degrees = strategy_.degrees;
    const int64_t wanted = wanted_micro_batches();
    const auto can_follow = [&](int64_t count) {
      return rows() % count == 0 && (count == 1 || !settles_ || rows() / count >= row_groups());
    };
    require_value(
        !settles_ || degrees.micro_batches == 0 || can_follow(wanted),
        "micro_batches={} cannot be followed: it must divide the batch of {} row(s), and leave at least {} in each",
        wanted, rows(), row_groups());
    const int64_t shares = row_groups() * degrees.pipeline;
    const int64_t room = settles_ ? (rows() + shares - 1) / shares : arrangement_.rows_at_once;
    const auto cost = [&](int64_t count) {
      return std::tuple(std::max(rows_at_once(count), room), std::max(count, wanted),
                        (count + degrees.pipeline - 1) * rows_at_once(count));
    };
    int64_t best = wanted;
    if (wanted > 1 && (!can_follow(wanted) || rows() / wanted < row_groups())) {
      const int64_t most = std::min(rows(), std::max(wanted, kMostUnrolled / std::ssize(graph_.order)));
      best = 1;
      for (int64_t count = 2; count <= most; ++count)
        best = can_follow(count) && cost(count) < cost(best) ? count : best;
    }
    if (settles_) arrangement_.rows_at_once = rows_at_once(best);
    return static_cast<int>(best);
  }

  void keep_weights(const Spread& spread) {
    if (!settles_) return;
    for (const auto& [state, split] : spread.weights) {
      Sharding& sharding =
          arrangement_.weights.try_emplace(state->origin.node->id, Sharding{strategy_.all}).first->second;
      if (sharding.admits(split)) sharding = sharding.with(split);
    }
  }

  void split_experts() {
    bool found = false;
    for (Instruction* product : forward()) {
      if (!is_of_experts(*product)) continue;
      const int64_t experts = product->types[0].shape[0];
      const std::optional<Split> split = next_split({}, strategy_.expert, 0, experts);
      require_value(split || !settles_, "{}: its {} experts are too few for expert={}", *product->origin.node, experts,
                    strategy_.expert.size);
      if (split) keep_weights(cuts_.spread(product->output(), *split, {}));
      found = true;
    }
    require_value(found || !settles_,
                  "expert={} cannot be followed: the model has no experts. They are weights of three axes in a batched "
                  "matmul, as in nn.MixtureOfExperts",
                  strategy_.expert.size);
  }

  /// Of the heads of its keys.
  std::optional<Split> split_of_heads(const Instruction& attention, MeshAxis over, std::string_view name) {
    const int64_t heads = attention.inputs[1].shape()[1];
    const std::optional<Split> split = next_split(cuts_.division(attention).sharding_of(1, {}), over, 1, heads);
    require_value(split || !settles_, "{}: its {} head(s) of keys are too few for {}={}{}", *attention.origin.node,
                  heads, name, over.size,
                  over != strategy_.tensor && strategy_.tensor.size > 1 ? " beside tensor" : "");
    return split;
  }

  /// Megatron's splits. A weight is cut by columns, and what can keep that up to the next product, which is cut by
  /// rows.
  void split_weights() {
    const MeshAxis over = strategy_.tensor;
    double elements = 0;
    double count = 0;
    for (Instruction* instruction : forward()) {
      if (weight_input(*instruction)) {
        elements += static_cast<double>(instruction->inputs[*weight_input(*instruction)].shape().elements());
        ++count;
      }
      if (!instruction->is(kAttention) || cuts_.division(*instruction).is_cut(over)) continue;
      if (const std::optional<Split> split = split_of_heads(*instruction, over, "tensor"))
        keep_weights(cuts_.spread(instruction->inputs[1], *split, {}));
    }
    for (Instruction* product : forward()) {
      if (const std::optional<size_t> input = weight_input(*product); input && !cuts_.division(*product).is_cut(over))
        split_columns(*product, *input, kSlightWeight * elements / count);
    }
    for (Instruction* lookup : forward()) {
      const Instruction* table = lookup->is(kGatherRows) ? weight_under(lookup->inputs[0]) : nullptr;
      if (table == nullptr || table->types[0].shape.rank() < 2 || cuts_.division(*lookup).is_cut(over)) continue;
      // By columns, a row-sparse update needs no other worker.
      const int last = lookup->types[0].shape.rank() - 1;
      if (const std::optional<Split> split = next_split({}, over, last, lookup->types[0].shape.back()))
        keep_weights(cuts_.spread(lookup->output(), *split, {.node = lookup->origin.node}));
    }
  }

  static std::optional<size_t> weight_input(const Instruction& product) {
    if (!product.is(kMatmul) && !product.is(kConv)) return std::nullopt;
    if (weight_under(product.inputs[1]) != nullptr) return 1;
    return product.is(kMatmul) && weight_under(product.inputs[0]) != nullptr ? std::optional<size_t>(0) : std::nullopt;
  }

  void split_columns(Instruction& product, size_t weight, double least_elements) {
    const MeshAxis over = strategy_.tensor;
    const Shape& shape = product.types[0].shape;
    const int axis = product.is(kConv) ? 1 : shape.rank() - 2 + static_cast<int>(weight);
    for (int64_t packed = 1; packed <= kMostPackedProjections && shape[axis] >= packed * over.size; ++packed) {
      if (shape[axis] % packed != 0) continue;
      const Spread spread = cuts_.spread(product.output(), Split::of(over, axis, packed, shape[axis] / packed),
                                         {.giving_up = Reach::GivingUp::AtObstacles});
      if (!spread.gave_up) return keep_weights(spread);
      cuts_.undo(spread);
    }
    const std::optional<Split> split = next_split({}, over, axis, shape[axis]);
    if (split && static_cast<double>(product.inputs[weight].shape().elements()) >= least_elements)
      keep_weights(cuts_.spread(product.output(), *split, {.node = product.origin.node}));
  }

  /// DeepSpeed-Ulysses: attention is cut by heads, and all else along the sequence.
  void split_sequences() {
    const MeshAxis over = strategy_.context;
    Values sequences;
    for (Instruction* instruction : graph_.order) {
      if (!instruction->is(kAttention) && !instruction->is(kAttentionGradient)) continue;
      if (const std::optional<Split> split = split_of_heads(*instruction, over, "context"))
        cuts_.division(*instruction).cut(1, *split);
      sequences.insert(sequences.end(), {instruction->inputs[0], instruction->inputs[1], instruction->output()});
    }
    for (const Value sequence : sequences) {
      if (const std::optional<Split> split = next_split({}, over, 2, sequence.shape()[2]))
        cuts_.spread(sequence, *split, {});
    }
    if (sequences.empty() && !batches_.empty() && batches_[0].feed.rank() > 1) {
      const int axis = 1 - batches_[0].axis;
      if (const std::optional<Split> split = next_split({}, over, axis, batches_[0].feed.shape()[axis]))
        cuts_.spread(batches_[0].feed, *split, {.leaps = true});
    }
    // In the queues of experts the tokens have left their sequences.
    for (Instruction* product : forward()) {
      Division& division = cuts_.division(*product);
      if (!is_of_experts(*product) || division.is_cut(over)) continue;
      if (const auto split = next_split(division.sharding_of(0, {}), over, 1, product->types[0].shape[1]))
        cuts_.spread(product->output(), *split, {});
    }
  }

  /// Sequence parallelism: between the split products each worker has some of the tokens.
  void split_norms() {
    for (Instruction* norm : forward()) {
      if (!norm->is(kLayerNorm) && !norm->is(kRmsNorm)) continue;
      const Shape& shape = norm->types[0].shape;
      for (int axis = 0; axis + 1 < shape.rank(); ++axis) {
        const int64_t blocks = shape[axis] % strategy_.tensor.size == 0 ? shape[axis] / strategy_.tensor.size : 0;
        for (int64_t outer = 1; outer <= blocks && !cuts_.division(*norm).is_cut(strategy_.tensor); ++outer) {
          if (blocks % outer == 0) try_tokens(*norm, Split::of(strategy_.tensor, axis, outer, strategy_.tensor.size));
        }
      }
    }
  }

  void try_tokens(Instruction& norm, const Split& split) {
    if (!cuts_.division(norm).sharding_of(0, {}).admits(split)) return;
    const Spread spread = cuts_.spread(norm.output(), split, {.giving_up = Reach::GivingUp::AtReshapes});
    if (spread.gave_up) cuts_.undo(spread);
  }

  /// Each worker merges all the rows of a sparse gradient, but only the columns that it updates.
  void split_row_updates() {
    for (const Instruction* merge : graph_.order) {
      if (!merge->is(kMergeRows) || merge->inputs[1].rank() < 2) continue;
      const Shape& shape = merge->inputs[1].shape();
      Sharding columns;
      const std::optional<Split> split = next_split({}, strategy_.tensor, shape.rank() - 1, shape.back());
      if (split && strategy_.tensor.size > 1) columns = columns.with(*split);
      cuts_.division(*merge).follow(
          1, strategy_.degrees.zero > 0 ? strategy_.without_copies(columns, shape, true) : columns);
    }
  }

  void require_shared(MeshAxis over, std::string_view name, const std::string& how) {
    if (!settles_ || over.size == 1) return;
    const Instruction* largest = nullptr;
    double repeated = 0;
    double of_batches = 0;
    bool any_cut = false;
    for (const Instruction* instruction : graph_.order) {
      any_cut |= cuts_.division(*instruction).is_cut(over);
      if (cuts_.division(*instruction).is_cut(over) || work_of(*instruction) == 0) continue;
      repeated += work_of(*instruction);
      if (cuts_.follows_feeds(*instruction) && cuts_.follows_weights(*instruction)) of_batches += work_of(*instruction);
      if (largest == nullptr || work_of(*instruction) > work_of(*largest)) largest = instruction;
    }
    if (largest != nullptr && (repeated > kMostRepeatedShare * flops_ || of_batches * (over.size - 1) > flops_)) {
      fail(ErrorKind::Value,
           "{}: it cannot follow {}={}, by which {}. Its {} gives {}, and all those workers would repeat {}% of the "
           "arithmetic",
           *largest->origin.node, name, over.size, how, largest->primitive->name, largest->types[0],
           static_cast<int>(std::ceil(100 * repeated / flops_)));
    }
    require_value(any_cut, "{}={} cannot be followed: nothing in the graph can be split so", name, over.size);
  }

  const Graph& graph_;
  Propagation& cuts_;
  Arrangement& arrangement_;
  const Strategy& strategy_;
  bool settles_;
  double flops_ = 0;
  std::vector<Batch> batches_;
};

}  // namespace

Annotation::Annotation(const Graph& graph, Arrangement& arrangement, bool settles)
    : strategy(arrangement.strategy), cuts(graph) {
  Seeding seeding(graph, cuts, arrangement, settles);
  micro_batches = seeding.run();
  rows = seeding.rows();
  if (strategy.degrees.pipeline == 1) return;
  if (settles) cut_into_stages(graph, cuts, arrangement);
  stages = stages_of(graph, cuts, arrangement);
}

}  // namespace hetu
