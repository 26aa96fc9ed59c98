#include "runtime/servers/eviction_order.h"

namespace hetu {
namespace {

constexpr int64_t kHitsThatPin = 10;

}  // namespace

void EvictionOrder::add(size_t slot) {
  if (slot == places_.size()) places_.emplace_back();
  Queue& queue = by_hits_[0];
  places_[slot] = {0, queue.insert(queue.end(), slot)};
}

void EvictionOrder::note_hit(size_t slot) {
  Place& place = places_[slot];
  const auto pinned = [&] { return policy_ == CachePolicy::LfuOpt && place.hits == kHitsThatPin; };
  if (pinned()) return;
  const auto from = by_hits_.find(place.hits);
  if (policy_ != CachePolicy::Lru) ++place.hits;
  if (pinned()) {
    from->second.erase(place.position);
  } else {
    Queue& to = by_hits_[place.hits];
    to.splice(to.end(), from->second, place.position);
  }
  if (from->second.empty()) by_hits_.erase(from);
}

std::optional<size_t> EvictionOrder::take_victim() {
  if (by_hits_.empty()) return std::nullopt;
  Queue& least_used = by_hits_.begin()->second;
  const size_t slot = least_used.front();
  least_used.pop_front();
  if (least_used.empty()) by_hits_.erase(by_hits_.begin());
  return slot;
}

void EvictionOrder::clear() {
  by_hits_.clear();
  places_.clear();
}

}  // namespace hetu
