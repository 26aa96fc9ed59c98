#include "tables/key_index.h"

#include <algorithm>
#include <array>
#include <bit>

namespace hetu {
namespace {

constexpr size_t kKeysInFlight = 64;
constexpr uint64_t kFewestBuckets = 1024;

}  // namespace

uint64_t KeyIndex::probe(uint64_t place, uint32_t tag) const {
  while (buckets()[place] != 0 && (buckets()[place] & ~number_mask_) != tag) place = after(place);
  return place;
}

int64_t KeyIndex::find(int64_t key) const {
  if (size_ == 0) return kAbsent;
  const uint64_t hash = mix(static_cast<uint64_t>(key));
  for (uint64_t place = home_of(hash);; place = after(place)) {
    place = probe(place, tag_of(hash));
    const int64_t number = number_in(buckets()[place]);
    if (number == kAbsent || (*this)[number].key == key) return number;
  }
}

void KeyIndex::find(std::span<const int64_t> keys, int64_t* numbers) const {
  if (size_ == 0) {
    std::fill_n(numbers, keys.size(), kAbsent);
    return;
  }
  std::array<uint64_t, kKeysInFlight> hashes{};
  for (size_t first = 0; first < keys.size(); first += kKeysInFlight, numbers += kKeysInFlight) {
    const auto block = keys.subspan(first, std::min(kKeysInFlight, keys.size() - first));
    for (size_t i = 0; i < block.size(); ++i) {
      hashes[i] = mix(static_cast<uint64_t>(block[i]));
      __builtin_prefetch(buckets() + home_of(hashes[i]));
    }
    for (size_t i = 0; i < block.size(); ++i) {
      numbers[i] = number_in(buckets()[probe(home_of(hashes[i]), tag_of(hashes[i]))]);
      __builtin_prefetch(&(*this)[std::max<int64_t>(numbers[i], 0)]);
    }
    for (size_t i = 0; i < block.size(); ++i) {
      if (numbers[i] != kAbsent && (*this)[numbers[i]].key != block[i]) numbers[i] = find(block[i]);
    }
  }
}

void KeyIndex::reserve(int64_t count) {
  const auto keys = static_cast<uint64_t>(std::max(count, size_));
  const uint64_t wanted = std::max(2 * keys, kFewestBuckets);
  if (4 * keys < 3 * bucket_count_ && 2 * bucket_count_ < 3 * wanted) return;
  GrowingMemory fresh;
  fresh.reserve(wanted * sizeof(uint32_t));
  entries_.reserve(wanted * sizeof(Entry));
  buckets_ = std::move(fresh);
  fresh = {};  // NOLINT(bugprone-use-after-move): it has the old buckets, which go before the new ones are touched
  bucket_count_ = wanted;
  number_mask_ = static_cast<uint32_t>(std::bit_ceil(wanted) - 1);
  for (int64_t number = 0; number < size_; ++number) {
    __builtin_prefetch(buckets() + home_of(hash_at(std::min(number + int64_t{kKeysInFlight}, size_ - 1))), 1);
    link(number);
  }
}

void KeyIndex::release_from(int64_t number) const {
  entries_.release_from(static_cast<size_t>(number) * sizeof(Entry));
}

void KeyIndex::link(int64_t number) {
  const uint64_t hash = hash_at(number);
  uint64_t place = home_of(hash);
  while (buckets()[place] != 0) place = after(place);
  buckets()[place] = tag_of(hash) | static_cast<uint32_t>(number + 1);
}

int64_t KeyIndex::add(const Entry& entry) {
  (*this)[size_] = entry;
  link(size_);
  return size_++;
}

uint64_t KeyIndex::place_of(int64_t number) const {
  uint64_t place = home_of(hash_at(number));
  while (number_in(buckets()[place]) != number) place = after(place);
  return place;
}

void KeyIndex::remove(int64_t number) {
  const auto distance = [&](uint64_t from, uint64_t to) { return to >= from ? to - from : to + bucket_count_ - from; };
  // Later keys close the gap, unless that would put them before their home.
  uint64_t gap = place_of(number);
  for (uint64_t place = after(gap); buckets()[place] != 0; place = after(place)) {
    if (distance(home_of(hash_at(number_in(buckets()[place]))), place) < distance(gap, place)) continue;
    buckets()[gap] = buckets()[place];
    gap = place;
  }
  buckets()[gap] = 0;
  if (number == --size_) return;
  buckets()[place_of(size_)] -= static_cast<uint32_t>(size_ - number);
  (*this)[number] = (*this)[size_];
}

}  // namespace hetu
