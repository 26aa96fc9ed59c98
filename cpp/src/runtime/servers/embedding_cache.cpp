#include "runtime/servers/embedding_cache.h"

#include <algorithm>
#include <utility>

#include "core/convert.h"
#include "core/scaled_sum.h"

namespace hetu {
namespace {

constexpr int64_t kUncached = -1;

void add_scaled(std::span<float> to, const void* from, float scale) {
  write_scaled<true>(DType::Float32, to.data(), from, to.size_bytes(), scale);
}

}  // namespace

EmbeddingCache::EmbeddingCache(int64_t key, size_t limit, size_t width, CachePolicy policy, int64_t bound)
    : key_(key),
      limit_(limit),
      width_(width),
      bound_(bound),
      order_(policy),
      batch_({DType::Float32, {static_cast<int64_t>(width)}}),
      due_(batch_),
      late_(batch_) {}

size_t EmbeddingCache::slot_of(int64_t id) const {
  const auto found = slots_.find(id);
  return bypassed || found == slots_.end() ? kNone : found->second;
}

ServerPull EmbeddingCache::begin_lookup(const Tensor& ids, const Tensor& out, bool fresh) {
  lookup_.start = Clock::now();
  lookup_.out = out;
  lookup_.ids.clear();
  lookup_.numbers.clear();
  lookup_.slots.clear();
  for (const int64_t id : ids.values<int64_t>()) lookup_.numbers.push_back(lookup_.ids.add(id));
  const int64_t count = std::ssize(lookup_.ids.ids());
  lookup_.rows = Tensor::empty({count, static_cast<int64_t>(width_)}, out.dtype());
  lookup_.versions = Tensor::empty({count}, DType::Int64);
  auto version = lookup_.versions.values<int64_t>().begin();
  for (const int64_t id : lookup_.ids.ids()) {
    const size_t slot = lookup_.slots.emplace_back(slot_of(id));
    *version++ = slot == kNone ? kUncached : rows_[slot].version;
  }
  return {key_, lookup_.rows, Tensor::from(lookup_.ids.ids(), {count}), lookup_.versions, fresh ? 0 : bound_, false};
}

void EmbeddingCache::end_lookup() {
  const std::span<const int64_t> versions = lookup_.versions.values<int64_t>();
  const Tensor rows = lookup_.rows.to(DType::Float32);
  const auto is_absent = [&](size_t number) { return rows_may_be_absent && versions[number] == 0; };
  const auto row_of = [&, all = rows.values<float>()](size_t number) { return all.subspan(number * width_, width_); };
  CacheCall call{.is_pull = true, .ids = std::ssize(lookup_.numbers), .distinct = std::ssize(versions)};
  // The hits come first, since a miss may evict one of them.
  for (size_t number = 0; number < versions.size(); ++number) {
    const size_t slot = lookup_.slots[number];
    if (slot == kNone) continue;
    order_.note_hit(slot);
    if (versions[number] != rows_[slot].version || is_absent(number)) {
      ++call.transferred;
      // The servers have evicted its key, and what is pending belongs to the row that it had.
      if (rows_may_be_absent && versions[number] < rows_[slot].version) drop_pending(slot);
      rows_[slot].version = versions[number];
      std::ranges::copy(row_of(number), value_of(slot).begin());
      if (local_factor_ != 0) add_scaled(value_of(slot), pending_of(slot).data(), local_factor_);
    }
    std::ranges::copy(value_of(slot), row_of(number).begin());
  }
  for (size_t number = 0; number < versions.size(); ++number) {
    if (lookup_.slots[number] != kNone) continue;
    ++call.misses;
    const int64_t id = lookup_.ids.ids()[number];
    if (is_absent(number)) continue;
    // It was evicted with updates, which the server has yet to get.
    const void* due = local_factor_ != 0 ? held_back().find(id) : nullptr;
    if (due != nullptr) add_scaled(row_of(number), due, local_factor_);
    if (!bypassed) insert(id, row_of(number), versions[number]);
  }
  const auto convert = converter(lookup_.out.dtype(), DType::Float32);
  auto* out = static_cast<char*>(lookup_.out.data());
  for (const size_t number : lookup_.numbers) {
    convert(out, 1, row_of(number).data(), 1, static_cast<int64_t>(width_));
    out += width_ * size_of(lookup_.out.dtype());
  }
  lookup_.out = {};
  call.transferred += call.misses;
  record(call, lookup_.start);
}

void EmbeddingCache::insert(int64_t id, std::span<const float> value, int64_t version) {
  size_t slot = rows_.size();
  if (slot < limit_) {
    rows_.emplace_back();
    numbers_.resize(numbers_.size() + 2 * width_);
  } else {
    const std::optional<size_t> victim = order_.take_victim();
    if (!victim) return;
    slot = *victim;
    make_due(slot, held_back());
    slots_.erase(rows_[slot].id);
  }
  rows_[slot] = {id, version};
  slots_[id] = slot;
  order_.add(slot);
  std::ranges::copy(value, value_of(slot).begin());
}

void EmbeddingCache::update(const IdRows& terms, double scale, float local_factor) {
  const Clock::time_point start = Clock::now();
  local_factor_ = local_factor;
  updated_ = true;
  batch_.clear();
  batch_.add(terms, scale);

  CacheCall call{.ids = terms.ids.elements(), .distinct = static_cast<int64_t>(batch_.size())};
  for (size_t number = 0; number < batch_.size(); ++number) {
    const void* sum = batch_.row(number);
    const size_t slot = slot_of(batch_.id(number));
    if (slot == kNone || (rows_may_be_absent && rows_[slot].version == 0)) {
      ++call.misses;
      due_.add(batch_.id(number), sum, 1, batch_.count(number));
      continue;
    }
    order_.note_hit(slot);
    add_scaled(pending_of(slot), sum, 1);
    if (local_factor != 0) add_scaled(value_of(slot), sum, local_factor);
    rows_[slot].updates += batch_.count(number);
    if (rows_[slot].updates > bound_) make_due(slot, due_);
  }
  call.transferred = static_cast<int64_t>(due_.size());
  record(call, start);
}

void EmbeddingCache::make_due(size_t slot, RowSums& due) {
  Row& row = rows_[slot];
  if (row.updates == 0) return;
  due.add(row.id, pending_of(slot).data(), 1, row.updates);
  if (local_factor_ != 0) row.version += row.updates;
  drop_pending(slot);
}

void EmbeddingCache::drop_pending(size_t slot) {
  std::ranges::fill(pending_of(slot), 0.F);
  rows_[slot].updates = 0;
}

void EmbeddingCache::flush() {
  if (!std::exchange(updated_, false)) return;
  for (size_t slot = 0; slot < rows_.size(); ++slot) make_due(slot, held_back());
}

ServerPush EmbeddingCache::take(RowSums& sums) const {
  const IdRows due = sums.copy();
  ServerPush push{key_, due.rows, due.ids, due.counts};
  push.merge = false;
  push.late = &sums == &late_;
  sums.clear();
  return push;
}

ServerPush EmbeddingCache::take_due() { return take(due_); }

ServerPush EmbeddingCache::take_late() { return take(held_back()); }

void EmbeddingCache::clear() {
  order_.clear();
  slots_.clear();
  rows_.clear();
  numbers_.clear();
  due_.clear();
  late_.clear();
}

std::vector<int64_t> EmbeddingCache::cached_ids() const {
  std::vector<int64_t> ids(rows_.size());
  std::ranges::transform(rows_, ids.begin(), &Row::id);
  std::ranges::sort(ids);
  return ids;
}

std::optional<CachedRow> EmbeddingCache::peek(int64_t id) const {
  const size_t slot = slot_of(id);
  if (slot == kNone) return std::nullopt;
  const float* value = numbers_.data() + 2 * slot * width_;
  const float* pending = value + width_;
  return CachedRow{rows_[slot].version, rows_[slot].updates, {value, pending}, {pending, pending + width_}};
}

void EmbeddingCache::record(CacheCall call, Clock::time_point start) {
  if (!recording) return;
  call.is_full = rows_.size() == limit_;
  call.milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  calls.push_back(call);
}

}  // namespace hetu
