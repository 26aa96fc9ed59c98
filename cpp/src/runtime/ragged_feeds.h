// The count of ids in a batch of ragged bags differs from run to run, and a plan is made for fixed shapes. So the
// feeds that only bags read are padded to a length that seldom grows, and each bag is told how much to ignore.
#pragma once

#include <mutex>
#include <unordered_map>

#include "graph/lowering.h"

namespace hetu {

/// The memory of one run's padded feeds, by slot. It is reused from run to run.
struct PaddedFeeds {
  std::vector<Tensor> bytes;
  std::vector<int64_t> padding;
};

class RaggedFeeds {
 public:
  using Slots = std::unordered_map<const NodeData*, size_t>;

  /// Finds the bags among `order`, and the placeholders whose length nothing else can see.
  void find(const std::vector<Node>& order, const std::vector<Node>& fetches, const Slots& slot_of);

  /// Replaces those placeholders' feeds, and fills the bags' slots.
  void pad(std::span<FeedType> types, std::span<void*> addresses, PaddedFeeds& memory);

 private:
  struct Bag {
    size_t slot;                 ///< Of its padding.
    int rank;                    ///< Of the feed that gives its ids.
    std::vector<size_t> padded;  ///< The slots of its ids and weights, or none.
  };

  int64_t capacity_for(size_t slot, int64_t length);

  std::vector<Bag> bags_;
  std::mutex mutex_;
  std::unordered_map<size_t, int64_t> capacities_;  // of each padded slot
};

}  // namespace hetu
