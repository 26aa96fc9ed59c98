#include "runtime/data_cursor.h"

#include <algorithm>

#include "io/checksum.h"

namespace hetu {
namespace {

constexpr size_t kDigestPartBytes = 4096;
constexpr size_t kPositionDigestBytes = 16 * kDigestPartBytes;

bool reads_same_data(const DataCursor& a, const DataCursor& b) {
  if (a.group != b.group || a.trains != b.trains) return false;
  if (a.loaders.empty() || b.loaders.empty()) return a.trains && a.loaders.empty() && b.loaders.empty();
  const auto memory = [](const Dataloader& loader) { return loader.data().data(); };
  return a.batching == b.batching &&
         std::ranges::find_first_of(a.loaders, b.loaders, {}, memory, memory) != a.loaders.end();
}

/// Whether no executor has it, and nothing would be lost with it.
bool is_abandoned(const std::shared_ptr<DataCursor>& cursor) { return cursor.use_count() == 1 && !cursor->trains; }

}  // namespace

uint64_t data_digest(const Tensor& data, size_t most_bytes) {
  const std::string type = data.type().str();
  Checksum sum;
  sum.add(type.data(), type.size());
  if (data.bytes() <= most_bytes) return sum.add(data.data(), data.bytes()).value;
  const size_t parts = most_bytes / kDigestPartBytes;
  const size_t distance = (data.bytes() - kDigestPartBytes) / (parts - 1);
  for (size_t part = 0; part < parts; ++part)
    sum.add(static_cast<const char*>(data.data()) + part * distance, kDigestPartBytes);
  return sum.value;
}

const Dataloader& DataCursor::shortest() const { return *std::ranges::min_element(loaders, {}, &Dataloader::rows); }

uint64_t DataCursor::digest(int64_t rows) const {
  const int64_t samples = rows / batching.rows_per_sample(shortest());
  uint64_t sum = 0;
  for (const Dataloader& loader : loaders) {
    const int64_t own_rows = std::min(samples * batching.rows_per_sample(loader), loader.rows());
    sum += data_digest(loader.data().rows(0, own_rows), kPositionDigestBytes);
  }
  return sum;
}

void DataCursor::advance() {
  if (!loaders.empty()) point = batching.after(point);
  ++batches;
}

std::shared_ptr<DataCursor> DataCursors::open(DataCursor wanted) {
  const std::scoped_lock lock(mutex_);
  const auto same = std::ranges::find_if(cursors_, [&](const auto& each) { return reads_same_data(*each, wanted); });
  if (same != cursors_.end()) return *same;
  std::erase_if(cursors_, [&](const auto& each) { return each->group == wanted.group && is_abandoned(each); });
  return cursors_.emplace_back(std::make_shared<DataCursor>(std::move(wanted)));
}

void DataCursors::count_feeds(DataCursor& cursor) {
  const std::scoped_lock lock(mutex_);
  cursor.counts_feeds = true;
}

std::vector<std::shared_ptr<DataCursor>> DataCursors::in_use() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<DataCursor>> used;
  for (const std::shared_ptr<DataCursor>& cursor : cursors_) {
    if (!is_abandoned(cursor) && (cursor->counts_feeds || !cursor->loaders.empty())) used.push_back(cursor);
  }
  return used;
}

}  // namespace hetu
