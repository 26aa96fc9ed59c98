#include "checkpoint/positions.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/parallel.h"
#include "io/file.h"

namespace hetu {
namespace {

constexpr std::string_view kPositionPrefix = "hetu/position.";
constexpr std::string_view kBookmarkPrefix = "hetu/bookmark.";
constexpr std::string_view kBatchCountPrefix = "hetu/batches.";
constexpr int64_t kMostCounted = int64_t{1} << 53;

/// The words of a `hetu/position` entry. Rows are those of the shortest loader.
struct PositionWords {
  int64_t batches = 0;
  int64_t epoch = 0;
  int64_t rows_consumed = 0;
  int64_t blocks = 1;
  int64_t rows = 0;
  int64_t shuffled = 0;
  uint64_t digest = 0;
  int64_t parts = 1;  ///< The replicas that train, if each has loaders of its own.
};

using PositionArray = std::array<int64_t, 8>;

/// By what follows an entry's prefix. Executors that share their state may have groups of one name, which are numbered.
std::map<std::string, std::shared_ptr<DataCursor>> named_cursors(const VariableStore& store) {
  std::map<std::string, std::shared_ptr<DataCursor>> named;
  for (const std::shared_ptr<DataCursor>& cursor : store.cursors.in_use()) {
    const char* mode = cursor->trains ? "training" : "inference";
    int number = 0;
    while (!named.try_emplace(message("{}.{}.{}", mode, number, cursor->group), cursor).second) ++number;
  }
  return named;
}

int64_t parts_of(const DataCursor& cursor, const Job& job) {
  return cursor.trains && job.topology && cursor.batching.replicas == 1 ? job.topology->workers.replica_count() : 1;
}

PositionWords words_of(const DataCursor& cursor, const Job& job) {
  if (cursor.loaders.empty()) return {.batches = cursor.batches};
  const Dataloader& loader = cursor.shortest();
  return {.batches = cursor.batches,
          .epoch = cursor.point.epoch,
          .rows_consumed = cursor.point.samples * cursor.batching.rows_per_sample(loader),
          .blocks = cursor.point.blocks,
          .rows = loader.rows(),
          .shuffled = cursor.batching.shuffles ? 1 : 0,
          .digest = cursor.digest(loader.rows()),
          .parts = parts_of(cursor, job)};
}

/// Whether the rows that `saved` has consumed are still the first of the epoch's order.
bool order_holds(const DataCursor& cursor, const PositionWords& saved) {
  const int64_t rows = cursor.loaders.empty() ? 0 : cursor.shortest().rows();
  if (rows == 0 || saved.rows == 0) return rows == saved.rows;
  if ((saved.shuffled != 0) != cursor.batching.shuffles) return false;
  // Training data may be augmented anew at each start, and its rows are still the same.
  if (cursor.trains && rows == saved.rows) return true;
  const bool may_have_grown = cursor.trains && saved.shuffled == 0 && saved.blocks == 1 && rows > saved.rows;
  return (rows == saved.rows || may_have_grown) && cursor.digest(saved.rows) == saved.digest;
}

/// If the program has divided the same rows among another count of replicas, each goes on as far into its part. That
/// is exact for `rows[rank::replicas]`.
PositionWords redivided(PositionWords saved, const DataCursor& cursor, int64_t parts) {
  if (parts == saved.parts || cursor.loaders.empty()) return saved;
  const int64_t rows = cursor.shortest().rows();
  const auto all = [](int64_t each, int64_t count) { return static_cast<double>(each) * static_cast<double>(count); };
  if (std::abs(all(rows, parts) - all(saved.rows, saved.parts)) >= static_cast<double>(parts + saved.parts))
    return saved;
  saved.rows_consumed = std::min(rows, static_cast<int64_t>(all(saved.rows_consumed, saved.parts)) / parts);
  saved.rows = rows;
  return saved;
}

/// What `hetu/batches.<group>` stands for. Its loaders dropped a short batch unless told not to. Under placements each
/// replica read a block of the rows, and otherwise all of them.
EpochPoint point_after_count(const DataCursor& cursor, int64_t batches, const Job& job) {
  const Batching& batching = cursor.batching;
  const int64_t blocks = job.topology && job.topology->workers.placed() ? batching.replicas : 1;
  const Dataloader& loader = cursor.shortest();
  const int64_t rows = std::max<int64_t>(loader.rows() / blocks, 1);
  const int64_t size = std::min(loader.batch_size(), rows);
  const int64_t count = loader.options().drop_last.value_or(true) ? rows / size : ceil_div(rows, size);
  const int64_t samples = batches % count * batching.batch_size * blocks;
  return {batches / count, samples, samples > 0 ? blocks : 1};
}

Tensor read_position_entry(StoredTensors& tensors, const std::string& name, DType dtype, const Shape& shape,
                           const InputFile& file) {
  const auto entry = tensors.find(name);
  if (entry == tensors.end()) return {};
  const TensorType& type = entry->second.type();
  const bool fits = shape.is_known() ? type.shape == shape : type.shape.rank() == shape.rank();
  file.expect(type.dtype == dtype && fits, "it is damaged: \"{}\" is {}", name, type);
  return entry->second.read();
}

}  // namespace

std::map<std::string, Tensor> position_entries(const VariableStore& store) {
  std::map<std::string, Tensor> entries;
  for (const auto& [name, cursor] : named_cursors(store)) {
    const auto words = std::bit_cast<PositionArray>(words_of(*cursor, store.job));
    entries[message("{}{}", kPositionPrefix, name)] =
        Tensor::from(std::vector(words.begin(), words.end()), {std::ssize(words)});
    const std::vector<uint8_t> bookmark(cursor->bookmark.begin(), cursor->bookmark.end());
    if (!bookmark.empty())
      entries[message("{}{}", kBookmarkPrefix, name)] = Tensor::from(bookmark, {std::ssize(bookmark)});
  }
  return entries;
}

// Groups may come and go between saving and loading: one that is new starts at its first batch.
SavedPositions::SavedPositions(const VariableStore& store, StoredTensors& tensors, const InputFile& file) {
  const auto cursors = named_cursors(store);
  // A count of batches does not say whether its group trained, but its file shows whether any did.
  const bool counts_apply = tensors.contains("hetu/schedule.0") != store.scheduled_nodes().empty();
  const auto expect_count = [&](int64_t count, int64_t least, int64_t most) {
    file.expect(count >= least && count <= most, "it is damaged: a loader's position is {}", count);
  };
  for (const auto& [name, cursor] : cursors) {
    Position& position = positions_.emplace_back(Position{cursor});
    const auto read = [&](std::string_view prefix, const std::string& rest, DType dtype, const Shape& shape) {
      return read_position_entry(tensors, message("{}{}", prefix, rest), dtype, shape, file);
    };
    PositionArray array{};
    if (const Tensor entry = read(kPositionPrefix, name, DType::Int64, {std::ssize(array)}); entry.defined()) {
      std::ranges::copy(entry.values<int64_t>(), array.begin());
      auto saved = std::bit_cast<PositionWords>(array);
      for (const int64_t count : {saved.batches, saved.epoch, saved.rows}) expect_count(count, 0, kMostCounted);
      expect_count(saved.rows_consumed, 0, saved.rows);
      expect_count(saved.blocks, 1, std::max<int64_t>(saved.rows, 1));
      expect_count(saved.parts, 1, INT32_MAX);
      saved = redivided(saved, *cursor, parts_of(*cursor, store.job));
      const bool goes_on = order_holds(*cursor, saved);
      if (!goes_on && !cursor->trains) continue;
      position.batches = saved.batches;
      if (const Tensor bytes = read(kBookmarkPrefix, name, DType::UInt8, {kUnknownSize}); bytes.defined())
        position.bookmark.assign(bytes.values<uint8_t>().begin(), bytes.values<uint8_t>().end());
      if (cursor->loaders.empty()) continue;
      const int64_t samples = saved.rows_consumed / cursor->batching.rows_per_sample(cursor->shortest());
      position.point = goes_on ? EpochPoint{saved.epoch, samples, saved.blocks}
                               : EpochPoint{saved.epoch + (saved.rows_consumed > 0 ? 1 : 0)};
    } else if (const Tensor count = read(kBatchCountPrefix, cursor->group, DType::Int64, {}); count.defined()) {
      expect_count(count.values<int64_t>().front(), 0, kMostCounted);
      if (counts_apply) position.batches = count.values<int64_t>().front();
      if (!cursor->loaders.empty()) position.point = point_after_count(*cursor, position.batches, store.job);
    }
  }
  std::erase_if(tensors, [](const auto& item) {
    return std::ranges::any_of(std::array{kPositionPrefix, kBookmarkPrefix, kBatchCountPrefix},
                               [&](std::string_view prefix) { return item.first.starts_with(prefix); });
  });
}

void SavedPositions::apply() const {
  for (const auto& [cursor, point, batches, bookmark] : positions_) {
    cursor->point = cursor->batching.settled(point);
    cursor->batches = batches;
    cursor->bookmark = bookmark;
    ++cursor->loads;
  }
}

}  // namespace hetu
