#include "checkpoint/tables/keyed_table.h"

#include <algorithm>

namespace hetu {
namespace {

using Listing = KeyedRows::Listing;

int column_of(const VariableStore::Record& record) {
  return record.remote ? record.remote->state : record.column.number;
}

bool share_a_table(const VariableStore::Record& a, const VariableStore::Record& b) {
  return a.remote ? b.remote && a.remote->key == b.remote->key : a.column.table == b.column.table;
}

}  // namespace

std::vector<KeyedTable> keyed_tables(const NamedRecords& records, bool usage) {
  std::vector<KeyedTable> tables;
  for (const auto& [name, values] : records) {
    if (!is_keyed(values) || column_of(values) != 0) continue;
    KeyedTable& table = tables.emplace_back(KeyedTable{name, values.column.table, values.column.table});
    if (values.remote) table.rows = values.remote->by_keys();
    require(!records.contains(keys_of_table(name)), ErrorKind::Value,
            R"(the keys of the dynamic table "{}" need the name "{}", which a variable has)", name,
            keys_of_table(name));
    KeyedTable::Group rows{keys_of_table(name), {{name, 0, row_of(values.whole.value_or(TensorType{}))}}};
    for (const auto& [other, record] : records) {
      if (other != name && share_a_table(values, record))
        rows.columns.push_back({other, column_of(record), row_of(record.whole.value_or(TensorType{}))});
    }
    table.groups.push_back(std::move(rows));
    if (!usage) continue;
    const std::string stem = std::string(kInternalPrefix) + name;
    const TensorType pair{DType::Int32, {2}};
    table.groups[0].columns.push_back({stem + ".usage", KeyedRows::kUsage, pair});
    table.groups.push_back({stem + ".waiting.keys", {{stem + ".waiting.usage", KeyedRows::kWaitingUsage, pair}}});
    table.step = stem + ".step";
  }
  return tables;
}

Box share_of_rows(const TensorType& row, int64_t count, const Peers& peers) {
  return Box::whole(Shape{count}.followed_by(row.shape)).share(peers.rank(), peers.size());
}

Holding holding_by_keys(std::shared_ptr<KeyedRows> rows, int column, const TensorType& row, int64_t count,
                        const Tensor& keys, const Peers& peers) {
  const Box share = share_of_rows(row, count, peers);
  const auto fetch = [rows = std::move(rows), column, keys, first = share.begin[0]](int64_t begin, const Tensor& out) {
    rows->read(column, keys.rows(begin - first, out.shape()[0]), out);
  };
  return {.whole = {row.dtype, Shape{count}.followed_by(row.shape)}, .box = share, .fetch = fetch};
}

Holding listed_keys(const KeyedRows& rows, int column, Listing listing, const Peers& peers) {
  const int64_t count = rows.count(column, listing).value_or(0);
  const Box share = share_of_rows({}, count, peers);
  const Tensor keys = rows.keys(column, listing, share.begin[0], share.size[0]);
  // Others may train on while one worker reads.
  if (peers.size() == 1) return whole_holding(keys);
  require(keys.shape() == share.size, ErrorKind::Value, "a dynamic table has changed while it was being saved");
  return {{DType::Int64, {count}}, share, keys};
}

void add_holdings(const KeyedTable& table, const KeyedTable::Group& group, Listing listing, std::string_view prefix,
                  const Peers& peers, Holdings& holdings) {
  const Holding keys = listed_keys(*table.rows, group.columns[0].number, listing, peers);
  holdings[std::string(prefix) + group.keys] = keys;
  for (const auto& [name, number, row] : group.columns)
    holdings[std::string(prefix) + name] =
        holding_by_keys(table.rows, number, row, keys.whole.shape[0], keys.tensor, peers);
  if (!table.step.empty()) holdings[table.step] = whole_holding(Tensor::from(std::vector{table.rows->step()}, {}));
}

Holdings whole_keyed_tables(const NamedRecords& records, bool usage) {
  Holdings holdings;
  for (const KeyedTable& table : keyed_tables(records, usage)) {
    for (const KeyedTable::Group& group : table.groups) add_holdings(table, group, Listing::All, "", Peers(), holdings);
  }
  return holdings;
}

StoredKeyedTable::StoredKeyedTable(KeyedTable table, StoredTensors& tensors, bool required, std::string_view source)
    : table_(std::move(table)), step_(table_.rows->step()) {
  for (const KeyedTable::Group& group : table_.groups) {
    const auto keys = tensors.extract(group.keys);
    const bool has_values = &group == &table_.groups.front();
    require(keys || (!has_values && !required), ErrorKind::Value, "{}: \"{}\" is missing", source, group.keys);
    if (!keys) continue;
    const TensorType& list = keys.mapped().type();
    require((list.dtype == DType::Int64 || list.dtype == DType::UInt64) && list.shape.rank() == 1, ErrorKind::Type,
            "{}: \"{}\" is {}, but keys must be a vector of 64-bit integers", source, group.keys, list);
    for (const KeyedTable::Group::Column& column : group.columns) {
      auto rows = tensors.extract(column.name);
      require(rows || (column.number != 0 && !required), ErrorKind::Value, "{}: \"{}\" is missing", source,
              column.name);
      // A new row has what a state starts from.
      if (!rows || (column.number != 0 && rows.mapped().is_filled())) continue;
      const Shape shape = list.shape.followed_by(column.row.shape);
      require(rows.mapped().type().shape == shape, ErrorKind::Shape,
              "{}: \"{}\" is {}, but its {} keys need the shape {}", source, column.name, rows.mapped().type(),
              list.shape[0], shape);
      columns_.push_back({column, keys.mapped(), std::move(rows.mapped())});
    }
  }
  if (auto step = tensors.extract(table_.step)) {
    const double count = step.mapped().type().shape.empty() ? step.mapped().read().item() : -1;
    require(count >= 0 && count <= INT32_MAX, ErrorKind::Io, "{}: \"{}\" is no count", source, table_.step);
    step_ = static_cast<int64_t>(count);
  }
}

void StoredKeyedTable::verify(const Peers& peers) {
  for (Column& column : columns_) {
    const int64_t count = column.keys.type().shape[0];
    column.keys.verify(share_of_rows({}, count, peers));
    column.rows.verify(share_of_rows(column.wanted.row, count, peers));
  }
}

void StoredKeyedTable::write_to(KeyedRows& rows, const Peers& peers) {
  for (auto& [wanted, keys, values] : columns_) {
    for (const Box& run : share_of_rows(wanted.row, keys.type().shape[0], peers).runs(wanted.row.dtype)) {
      const Tensor own = keys.read({{run.begin[0]}, {run.size[0]}});
      rows.write(wanted.number, Tensor::wrap(own.data(), own.shape(), DType::Int64),
                 values.read(run).to(wanted.row.dtype));
    }
  }
}

}  // namespace hetu
