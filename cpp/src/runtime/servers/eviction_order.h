#pragma once

#include <list>
#include <map>
#include <vector>

#include "hetu/runtime/distribution.h"

namespace hetu {

/// Chooses which slot of a cache to give up.
class EvictionOrder {
 public:
  explicit EvictionOrder(CachePolicy policy) : policy_(policy) {}

  /// `slot` has a new row. It is either the next that was never used, or came from `take_victim`.
  void add(size_t slot);
  void note_hit(size_t slot);

  /// None if all are pinned.
  std::optional<size_t> take_victim();
  void clear();

 private:
  using Queue = std::list<size_t>;

  struct Place {
    int64_t hits = 0;  ///< Always 0 under LRU.
    Queue::iterator position;
  };

  CachePolicy policy_;
  std::map<int64_t, Queue> by_hits_;  // none is empty, and the oldest come first
  std::vector<Place> places_;
};

}  // namespace hetu
