#include "checkpoint/tables/changes.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "checkpoint/tables/delta_format.h"

namespace hetu {
namespace {

using enum KeyedRows::Listing;

// A smaller tensor takes less room than the entries of its changes.
constexpr size_t kLeastDeltaBytes = 4096;

Tensor rows_at_ids(const Tensor& table, const std::vector<int64_t>& ids) {
  const Tensor rows = Tensor::empty(with_rows(table.type(), std::ssize(ids)).shape, table.dtype());
  const size_t bytes = row_of(table.type()).bytes();
  for (size_t i = 0; i < ids.size(); ++i) {
    std::memcpy(static_cast<char*>(rows.data()) + i * bytes,
                static_cast<const char*>(table.data()) + static_cast<size_t>(ids[i]) * bytes, bytes);
  }
  return rows;
}

/// In rising order. None if they are unknown.
std::optional<std::vector<int64_t>> changed_on_servers(const KeyedRows* rows) {
  const std::optional<int64_t> count = rows != nullptr ? rows->count(0, Changed) : std::nullopt;
  if (!count) return std::nullopt;
  const Tensor listed = rows->keys(0, Changed, 0, *count);
  std::vector ids(listed.values<int64_t>().begin(), listed.values<int64_t>().end());
  std::ranges::sort(ids);
  return ids;
}

void add_keyed_changes(const KeyedTable& table, const Peers& peers, Holdings& holdings) {
  const bool is_known = table.rows->count(0, Removed).has_value();
  for (const KeyedTable::Group& group : table.groups) {
    add_holdings(table, group, is_known ? Changed : All, is_known ? kDeltaRows : "", peers, holdings);
    if (!is_known) continue;
    holdings[delta_entry(kRemovedKeys, group.keys)] = listed_keys(*table.rows, group.columns[0].number, Removed, peers);
    const Tensor name =
        Tensor::from(std::vector<uint8_t>(group.keys.begin(), group.keys.end()), {std::ssize(group.keys)});
    for (const KeyedTable::Group::Column& column : group.columns)
      holdings[delta_entry(kDeltaKeys, column.name)] = whole_holding(name);
  }
}

}  // namespace

bool Changes::follows(const VariableStore& store, const NamedRecords& records) const {
  return !id_.empty() && id_ == store.checkpoint_id &&
         std::ranges::equal(std::views::keys(watches_), std::views::keys(records));
}

void Changes::narrow(const NamedRecords& records, const Peers& peers, Holdings& holdings) const {
  std::map<int64_t, std::optional<std::vector<int64_t>>> served;  // by key, for a table and its slots
  for (const auto& [name, record] : records) {
    const auto whole = holdings.find(name);
    if (whole == holdings.end() || whole->second.whole.bytes() < kLeastDeltaBytes) continue;
    const TensorType type = whole->second.whole;
    std::optional<std::vector<int64_t>> ids;
    if (const auto& watch = watches_.at(name); watch && !watch->all) ids = watch->ids();
    if (record.remote) {
      if (!served.contains(record.remote->key))
        served[record.remote->key] = changed_on_servers(record.remote->by_keys().get());
      ids = served[record.remote->key];
    }
    const TensorType row = row_of(type);
    const DType id_type = type.shape[0] <= INT32_MAX ? DType::Int32 : DType::Int64;
    if (!ids || ids->size() * (row.bytes() + size_of(id_type)) >= type.bytes()) continue;

    holdings.erase(whole);
    const int64_t count = std::ssize(*ids);
    const Tensor list = Tensor::from(*ids, {count});
    holdings[delta_entry(kDeltaIds, name)] = whole_holding(list.to(id_type));
    const Box share = share_of_rows({}, count, peers);
    holdings[delta_entry(kDeltaRows, name)] =
        record.remote ? holding_by_keys(record.remote->by_keys(), record.remote->state, row, count,
                                        list.rows(share.begin[0], share.size[0]), peers)
                      : whole_holding(rows_at_ids(record.tensor, *ids));
  }
  for (const KeyedTable& table : keyed_tables(records, true)) add_keyed_changes(table, peers, holdings);
}

void Changes::restart(VariableStore& store, const NamedRecords& records, const Peers& peers, std::string id) {
  id_ = store.checkpoint_id = std::move(id);
  watches_.clear();
  for (const auto& [name, record] : records) {
    // Then all workers have the same rows, and note the same changes.
    const bool is_whole = record.tensor.defined() && !is_divided(store, record) &&
                          !store.replicas.is_per_rank(record.key) && !store.replicas.is_divided_data(record.key);
    watches_[name] = is_whole ? store.watches.watch(record.key) : nullptr;
    if (record.column.table && record.column.number == 0) record.column.table->watch();
    if (!record.remote || record.remote->state != 0 || !peers.leads()) continue;
    if (const auto rows = record.remote->by_keys()) rows->watch();
  }
}

}  // namespace hetu
