#include "runtime/ragged_feeds.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "ops/embedding.h"
#include "ops/variable.h"

namespace hetu {
namespace {

constexpr int64_t kLeastCapacity = 256;

using NodeSet = std::unordered_set<const NodeData*>;

/// Where the length of `node` comes from.
const NodeData* source_of(const Node& node) {
  const NodeData* source = &node.data();
  while (is_hash(*source)) source = &source->inputs.front().data();
  return source;
}

/// Strings have a second axis, for their bytes.
int rank_of_source(const Node& node) {
  const NodeData* source = &node.data();
  while (is_hash(*source) && !is_string_hash(*source)) source = &source->inputs.front().data();
  return is_string_hash(*source) ? 2 : 1;
}

std::vector<const NodeData*> ragged_sources(const NodeData& bag) {
  std::vector sources{source_of(bag.inputs[kBagIds])};
  if (bag.inputs.size() > kBagWeights) sources.push_back(source_of(bag.inputs[kBagWeights]));
  return sources;
}

/// The sources that must keep their length.
NodeSet unpadded(const std::vector<Node>& order, const std::vector<Node>& fetches,
                 const std::vector<const NodeData*>& bags) {
  NodeSet fixed;
  for (const Node& node : fetches) fixed.insert(source_of(node));
  for (const Node& node : order) {
    const NodeData& reader = node.data();
    if (is_hash(reader)) continue;
    if (!is_placeholder(reader) || (!reader.types.empty() && reader.types[0].shape.is_known())) fixed.insert(&reader);
    for (size_t i = 0; i < reader.inputs.size(); ++i) {
      if (!is_ragged_bag(reader) || (i != kBagIds && i != kBagWeights)) fixed.insert(source_of(reader.inputs[i]));
    }
  }
  // Ids and their weights have one length.
  for (size_t known = 0; std::exchange(known, fixed.size()) < fixed.size();) {
    for (const NodeData* bag : bags) {
      const std::vector sources = ragged_sources(*bag);
      if (fixed.contains(sources.front()) || fixed.contains(sources.back()))
        fixed.insert(sources.begin(), sources.end());
    }
  }
  return fixed;
}

/// Copies a feed into `bytes`, and follows it with zeros.
void extend(FeedType& fed, void*& address, int64_t capacity, Tensor& bytes) {
  const Tensor given = Tensor::wrap(address, fed.type.shape, fed.type.dtype, fed.device);
  fed = {with_rows(given.type(), capacity), cpu()};
  if (!bytes.defined() || bytes.bytes() < fed.type.bytes()) bytes = Tensor::empty(fed.type.shape, given.dtype());
  address = bytes.data();
  Tensor::wrap(address, given.shape(), given.dtype()).copy_from(given);
  std::memset(static_cast<char*>(address) + given.bytes(), 0, fed.type.bytes() - given.bytes());
}

}  // namespace

void RaggedFeeds::find(const std::vector<Node>& order, const std::vector<Node>& fetches, const Slots& slot_of) {
  std::vector<const NodeData*> bags;
  for (const Node& node : order) {
    if (is_ragged_bag(node.data())) bags.push_back(&node.data());
  }
  if (bags.empty()) return;
  const NodeSet fixed = unpadded(order, fetches, bags);
  for (const NodeData* bag : bags) {
    bags_.push_back({slot_of.at(&bag->inputs[kBagPadding].data()), rank_of_source(bag->inputs[kBagIds]), {}});
    for (const NodeData* source : ragged_sources(*bag)) {
      if (!fixed.contains(source)) bags_.back().padded.push_back(slot_of.at(source));
    }
  }
}

// Capacities never shrink, and have no fixed classes: with many tables, a few would always lie on the border of a
// class, and their combinations would each need a plan.
int64_t RaggedFeeds::capacity_for(size_t slot, int64_t length) {
  int64_t& capacity = capacities_[slot];
  if (capacity == 0 || length > capacity) capacity = std::max(length + length / 2, kLeastCapacity);
  return capacity;
}

void RaggedFeeds::pad(std::span<FeedType> types, std::span<void*> addresses, PaddedFeeds& memory) {
  if (bags_.empty()) return;
  memory.bytes.resize(std::max(memory.bytes.size(), types.size()));
  memory.padding.assign(types.size(), 0);
  // Bad feeds stay as they are, so that their errors show the shapes that the user gave.
  const bool well_formed = std::ranges::all_of(bags_, [&](const Bag& bag) {
    return std::ranges::all_of(bag.padded, [&](size_t slot) {
      const TensorType& type = types[slot].type;
      return addresses[slot] != nullptr && type.shape.rank() == (slot == bag.padded[0] ? bag.rank : 1) &&
             type.shape[0] == types[bag.padded[0]].type.shape[0];
    });
  });
  const std::scoped_lock lock(mutex_);
  for (const Bag& bag : bags_) {
    types[bag.slot] = {{DType::Int64, {}}, cpu()};
    addresses[bag.slot] = &memory.padding[well_formed && !bag.padded.empty() ? bag.padded[0] : bag.slot];
    for (const size_t slot : bag.padded) {
      const bool done = memory.bytes[slot].defined() && addresses[slot] == memory.bytes[slot].data();
      if (!well_formed || done) continue;
      const int64_t length = types[slot].type.shape[0];
      memory.padding[slot] = capacity_for(slot, length) - length;
      extend(types[slot], addresses[slot], length + memory.padding[slot], memory.bytes[slot]);
    }
  }
}

}  // namespace hetu
