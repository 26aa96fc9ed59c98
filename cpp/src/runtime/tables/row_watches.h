#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "graph/basic_primitives.h"
#include "tables/changed_rows.h"

namespace hetu {

/// Tells those who want to know which rows of a store's states are written. A watch is read under the store's lock.
class RowWatches {
 public:
  /// From now on, and for as long as the result is kept.
  std::shared_ptr<ChangedRows> watch(StateKey key) {
    const std::scoped_lock lock(mutex_);
    auto changes = std::make_shared<ChangedRows>();
    changes->all = exposed_.contains(key);
    std::erase_if(watches_[key], [](const auto& old) { return old.expired(); });
    watches_[key].push_back(changes);
    any_ = true;
    return changes;
  }

  bool any() const { return any_; }

  void note_rows(StateKey key, std::span<const int64_t> ids) {
    tell(key, [&](ChangedRows& changes) { changes.add(ids); });
  }
  void note_all(StateKey key) {
    tell(key, [](ChangedRows& changes) { changes.all = true; });
  }
  /// Its memory may be written at any time.
  void note_exposure(StateKey key) {
    note_all(key);
    const std::scoped_lock lock(mutex_);
    exposed_.insert(key);
  }

 private:
  template <class Note>
  void tell(StateKey key, const Note& note) {
    const std::scoped_lock lock(mutex_);
    const auto found = watches_.find(key);
    if (found == watches_.end()) return;
    for (const std::weak_ptr<ChangedRows>& each : found->second) {
      if (const auto changes = each.lock()) note(*changes);
    }
  }

  std::mutex mutex_;
  std::atomic<bool> any_ = false;
  std::map<StateKey, std::vector<std::weak_ptr<ChangedRows>>> watches_;
  std::set<StateKey> exposed_;
};

}  // namespace hetu
