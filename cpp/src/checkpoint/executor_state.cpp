// The methods of the Executor that save and load, and those of its State that read what it would save.
#include "checkpoint/persistence.h"
#include "checkpoint/tables/keyed_table.h"

namespace hetu {

std::string State::name_of(const Node& variable) const {
  const std::optional<VariableStore::Record> record = store().record({variable.id(), 0});
  if (!record) fail(ErrorKind::Value, "{} is in none of the executor's groups", variable.data());
  return record->name;
}

int64_t State::row_count(const Node& table) const {
  const StateLock::Hold hold(store().lock, StateLock::Access::Read);
  const std::string name = name_of(table);
  const std::vector<KeyedTable> tables = keyed_tables({{name, all_records(store()).at(name)}}, false);
  require(!tables.empty(), ErrorKind::Value, "{} is no dynamic table", table.data());
  settle(store());
  return tables.front().rows->count(0, KeyedRows::Listing::All).value_or(0);
}

// NOLINTBEGIN(readability-make-member-function-const): loading changes the state that store() gives
StateDict Executor::state_dict() const { return read_state_dict(store()); }
IncompatibleKeys Executor::load_state_dict(const StateDict& values, bool strict) {
  return write_state_dict(store(), values, strict);
}
IncompatibleKeys Executor::load_state_dict(const std::filesystem::path& path, bool strict) {
  return write_state_dict(store(), path, strict);
}
void Executor::save_checkpoint(const std::filesystem::path& path, const SaveOptions& options) const {
  hetu::save_checkpoint(store(), path, options);
}
Metadata Executor::load_checkpoint(const std::filesystem::path& path) { return hetu::load_checkpoint(store(), path); }
IncompatibleKeys Executor::warm_start(const std::filesystem::path& path) {
  IncompatibleKeys keys;
  hetu::load_checkpoint(store(), path, &keys);
  return keys;
}

void Executor::save(const std::filesystem::path& folder) const { save_folder(store(), folder); }
void Executor::load(const std::filesystem::path& folder) { load_folder(store(), folder); }
// NOLINTEND(readability-make-member-function-const)

}  // namespace hetu
