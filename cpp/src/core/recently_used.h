#pragma once

#include <algorithm>
#include <list>

namespace hetu {

/// A short list that forgets what was used longest ago. Finding an item allocates nothing.
template <class Item>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(size_t capacity) : capacity_(capacity) {}

  /// The item that `matches`, or else the one that `make` returns. What it displaces goes to `evicted`, if given.
  template <class Matches, class Make>
  Item& find_or_add(const Matches& matches, const Make& make, Item* evicted = nullptr) {
    const auto found = std::ranges::find_if(items, matches);
    if (found != items.end()) items.splice(items.begin(), items, found);
    else items.push_front(make());
    if (items.size() > capacity_) {
      if (evicted != nullptr) *evicted = std::move(items.back());
      items.pop_back();
    }
    return items.front();
  }

  std::list<Item> items;  ///< The latest first.

 private:
  size_t capacity_;
};

}  // namespace hetu
