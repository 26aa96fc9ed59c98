#include "model/generation/decoder_graph.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "core/parallel.h"
#include "hetu/graph/apply.h"
#include "hetu/ops/variable.h"
#include "model/graph_records.h"
#include "ops/variable.h"

namespace hetu {
namespace {

// The model's inputs are these and then its caches. Its outputs are the logits, the context, the stop tokens, and then
// each cache's new rows.
constexpr auto kFedNames = std::to_array<std::string_view>({"ids", "positions", "wanted", "starts", "lengths"});
constexpr size_t kFirstRows = 3;

// A prompt is read in chunks of these lengths, so that no prompt needs a plan of its own.
constexpr int64_t kLongChunk = 128;
constexpr int64_t kShortChunk = 24;

// A cache that is somewhat too large can serve the next generation too.
constexpr int64_t kSlotsStep = 512;

/// The first is the slots that a run's rows go to.
std::vector<Node> fed_nodes(const Model& model) {
  std::vector<Node> fed{shaped_placeholder("slots", Shape{-1, -1}, DType::Int64)};
  fed.insert(fed.end(), model.inputs().begin(), model.inputs().begin() + kFedNames.size());
  return fed;
}

Executor executor_over_caches(const Model& model, const Node& slots_of_rows, int64_t slots) {
  std::map<int64_t, Node> replacements;
  std::vector<Node> caches;
  for (const Node& input : std::span(model.inputs()).subspan(kFedNames.size())) {
    TensorType type = input.data().types.front();
    type.shape[0] = slots;
    caches.push_back(replacements[input.id()] = make_variable("cache", {.type = type}, false, {}));
  }
  const std::vector<Node> outputs = with_replacements(model.outputs(), replacements);
  Node logits = outputs.front();
  for (size_t i = 0; i < caches.size(); ++i) {
    const Node write = apply_operator("assign_rows", {caches[i], slots_of_rows, outputs[kFirstRows + i]});
    logits = apply_operator("choose", {logits, write}, {{"first", int64_t{1}}});
  }
  return Executor({logits}, {.share_state_with = &model.executor()});
}

bool has_type(const Node& node, int rank) {
  return !node.data().types.empty() && node.data().types.front().shape.rank() == rank;
}

bool is_decoder(const Model& model) {
  const std::vector<Node>& inputs = model.inputs();
  const std::vector<Node>& outputs = model.outputs();
  if (inputs.size() <= kFedNames.size() || outputs.size() - kFirstRows != inputs.size() - kFedNames.size())
    return false;
  const auto is_cache = [](const Node& node) {
    return has_type(node, 3) && node.data().types.front().shape.slice(1).is_known();
  };
  return std::ranges::equal(std::span(inputs).first(kFedNames.size()), kFedNames, {}, &Node::name) &&
         std::ranges::all_of(std::span(inputs).subspan(kFedNames.size()), is_cache) && has_type(outputs[0], 3) &&
         outputs[0].data().types.front().dtype == DType::Float32 && outputs[0].data().types.front().shape[2] > 0 &&
         is_variable(outputs[1].data()) && is_variable(outputs[2].data());
}

}  // namespace

KeyValueCache::Batch::Batch(int64_t batch, int64_t length, int64_t wanted_count)
    : ids(Tensor::full({batch, length}, 0, DType::Int64)),
      positions(Tensor::full({batch, length}, 0, DType::Int64)),
      wanted(Tensor::full({wanted_count}, 0, DType::Int64)),
      starts(Tensor::full({batch}, 0, DType::Int64)),
      lengths(Tensor::full({batch}, 0, DType::Int64)),
      slots(Tensor::full({batch, length}, -1, DType::Int64)) {}

void KeyValueCache::Batch::put(int64_t row, std::span<const int64_t> tokens, const CacheSpan& span) const {
  const auto own = [&](const Tensor& all) { return all.rows(row, 1).values<int64_t>().data(); };
  std::ranges::copy(tokens, own(ids));
  std::iota(own(positions), own(positions) + tokens.size(), span.length);
  std::iota(own(slots), own(slots) + tokens.size(), span.start + span.length);
  *own(starts) = span.start;
  *own(lengths) = span.length;
}

KeyValueCache::KeyValueCache(const Model& model, int64_t slots)
    : slots_(slots), fed_(fed_nodes(model)), executor_(executor_over_caches(model, fed_.front(), slots)) {}

std::vector<Feed> KeyValueCache::feeds_of(const Batch& batch) const {
  std::vector<Feed> feeds;
  for (const Tensor& tensor : {batch.slots, batch.ids, batch.positions, batch.wanted, batch.starts, batch.lengths})
    feeds.push_back({fed_[feeds.size()], tensor});
  return feeds;
}

Tensor KeyValueCache::run(const Batch& batch, void (*poll)()) {
  const Tensor logits =
      executor_.run(Executor::kDefaultGroup, feeds_of(batch), {.results_on_host = true, .poll = poll}).front().tensor;
  const int64_t rows = batch.starts.elements() * batch.wanted.elements();
  require(logits.shape().slice(0, 2).elements() == rows, ErrorKind::Shape,
          "the decoder gives the logits {}, but must give one row for each wanted position", logits.type());
  return logits.reshaped({rows, logits.shape()[2]});
}

Tensor KeyValueCache::read(std::span<const int64_t> ids, CacheSpan& span, bool wants_all, void (*poll)()) {
  if (!wants_all && !std::exchange(has_planned_chunks_, true)) {
    for (const int64_t length : {kShortChunk, kLongChunk})
      executor_.explain(Executor::kDefaultGroup, feeds_of({1, length, 1}), {.results_on_host = true});
  }
  Tensor all;
  for (int64_t first = 0;;) {
    const int64_t left = std::ssize(ids) - first;
    const int64_t length = wants_all || left > kLongChunk - 2 * kShortChunk ? kLongChunk : kShortChunk;
    const int64_t count = std::min(length, left);
    const Batch batch(1, length, wants_all ? length : 1);
    batch.put(0, ids.subspan(static_cast<size_t>(first), static_cast<size_t>(count)), span);
    const std::span<int64_t> wanted = batch.wanted.values<int64_t>();
    std::iota(wanted.begin(), wanted.end(), wants_all ? 0 : count - 1);
    Tensor logits = run(batch, poll);
    span.length += count;
    if (wants_all && first == 0) all = Tensor::empty({left, logits.shape()[1]}, DType::Float32);
    if (wants_all) all.rows(first, count).copy_from(logits.rows(0, count));
    first += count;
    if (first == std::ssize(ids)) return wants_all ? all : logits;
  }
}

Tensor KeyValueCache::step(std::span<const int64_t> ids, std::span<CacheSpan* const> spans, void (*poll)()) {
  // Few sizes of batch need few plans.
  const auto count = static_cast<int64_t>(ids.size());
  const Batch batch(count <= 3 ? count : ceil_div(count, 6) * 6, 1, 1);
  for (size_t row = 0; row < ids.size(); ++row) batch.put(static_cast<int64_t>(row), ids.subspan(row, 1), *spans[row]);
  Tensor logits = run(batch, poll);
  for (CacheSpan* span : spans) ++span->length;
  return logits;
}

DecoderGraph::DecoderGraph(Model given) : model(std::move(given)) {
  require(is_decoder(model), ErrorKind::Value,
          "this model is no decoder: it lacks the inputs and outputs that hetu.generation gives one");
  const auto integers_of = [&](size_t output) {
    const Tensor values = model.executor().state_of(model.outputs()[output]).front().to(DType::Int64);
    return std::vector(values.values<int64_t>().begin(), values.values<int64_t>().end());
  };
  const std::vector<int64_t> contexts = integers_of(1);
  require(contexts.size() == 1 && contexts[0] > 0 && contexts[0] <= INT32_MAX, ErrorKind::Value,
          "the decoder's context must be one number from 1 to {}", INT32_MAX);
  context = contexts[0];
  stop_tokens = integers_of(2);
  vocabulary = model.outputs().front().data().types.front().shape[2];
}

void DecoderGraph::check(std::span<const int64_t> ids, std::string_view name) const {
  require(!ids.empty(), ErrorKind::Value, "{} is empty, but needs a token, such as the one that begins a text", name);
  require(std::ssize(ids) <= context, ErrorKind::Value, "{} has {} tokens, but the model's context is {}", name,
          ids.size(), context);
  for (const int64_t id : ids) {
    require(id >= 0 && id < vocabulary, ErrorKind::Index, "{} has the token {}, but the model's are 0 to {}", name, id,
            vocabulary - 1);
  }
}

std::unique_ptr<KeyValueCache> DecoderGraph::take_cache(int64_t slots) {
  std::unique_lock lock(mutex_);
  std::unique_ptr<KeyValueCache> cache = std::move(idle_);
  lock.unlock();
  if (cache && cache->slots() >= slots) return cache;
  cache.reset();
  return std::make_unique<KeyValueCache>(model, ceil_div(slots, kSlotsStep) * kSlotsStep);
}

void DecoderGraph::give_back(std::unique_ptr<KeyValueCache> cache) {
  const std::scoped_lock lock(mutex_);
  if (cache) idle_.swap(cache);
}

}  // namespace hetu
