#include <list>

#include "checkpoint/persistence.h"
#include "checkpoint/restoration.h"
#include "io/npy.h"

namespace hetu {
namespace {

using Access = StateLock::Access;
using Record = VariableStore::Record;
using Role = StateSpec::Role;

// A name stays one file name within the folder.
std::filesystem::path file_for(const std::filesystem::path& folder, const std::string& name) {
  std::string escaped;
  for (const char letter : name) {
    if (letter == '/') escaped += "%2F";
    else if (letter == '%') escaped += "%25";
    else if (letter == '\0') escaped += "%00";
    else escaped += letter;
  }
  return folder / (escaped + ".npy");
}

/// The records that a classic folder holds, by the names of their files. One that is alone there needs no suffix.
NamedRecords folder_records(const VariableStore& store) {
  std::vector<Record> records = store.records();
  std::erase_if(records,
                [](const Record& record) { return record.role != Role::Trainable && record.role != Role::Statistic; });
  std::map<std::string, int> claims;
  for (const Record& record : records) {
    ++claims[record.stem];
    if (record.name != record.stem) ++claims[record.name];
  }
  NamedRecords by_file;
  for (const Record& record : records) by_file[claims[record.stem] == 1 ? record.stem : record.name] = record;
  return by_file;
}

// Suffixes count the namesakes, so a model with fewer of them would give its variables one another's values.
void refuse_extra_namesakes(const VariableStore& store, const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::map<std::string, int64_t> suffixed;
  for (const Record& record : store.records()) {
    names.insert(record.name);
    if (record.role == Role::Trainable || record.role == Role::Frozen)
      suffixed[record.stem] += record.name != record.stem ? 1 : 0;
  }
  for (const auto& [stem, count] : suffixed) {
    const std::string next = message("{}.{}", stem, count);
    std::error_code error;
    require(count == 0 || names.contains(next) || !std::filesystem::exists(file_for(folder, next), error),
            ErrorKind::Value,
            "cannot load {}: it has {}.npy, so it was saved with more than this model's {} variables named \"{}\". "
            "Give them distinct names, or delete that file if it is stale",
            folder.string(), next, count, stem);
  }
}

}  // namespace

void save_folder(VariableStore& store, const std::filesystem::path& folder) {
  const StateLock::Hold hold(store.lock, Access::Read);
  const NamedRecords records = folder_records(store);
  const Peers peers = peers_for(store, records, "save");
  peers.together([&] { settle(store); });
  // No file is replaced until all are written, so a full disk leaves the old ones whole.
  std::list<AtomicFile> files;
  std::exception_ptr failure;  // It waits, since the others go on sending their parts.
  visit_whole(store, records, peers, [&](const std::string& name, const Holding& holding) {
    if (!peers.leads() || failure) return;
    try {
      const auto leftovers = files.empty() ? AtomicFile::Leftovers::Remove : AtomicFile::Leftovers::Keep;
      write_npy(files.emplace_back(file_for(folder, name), leftovers), holding.whole,
                [&](const Box& run) { return holding.read(run); });
      files.back().close();
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });
  peers.together([&] {
    if (failure) std::rethrow_exception(failure);
    for (AtomicFile& file : files) file.publish();
  });
}

void load_folder(VariableStore& store, const std::filesystem::path& folder) {
  const StateLock::Hold hold(store.lock, Access::Write);
  const NamedRecords records = folder_records(store);
  const Peers peers = peers_for(store, records, "load");
  Restoration restoration(store, peers, message("cannot load {}", folder.string()));
  peers.together([&] {
    refuse_extra_namesakes(store, folder);
    for (const auto& [name, record] : records) {
      const std::filesystem::path path = file_for(folder, name);
      // The original Hetu saved no statistics.
      std::error_code error;
      if (record.role != Role::Statistic || std::filesystem::exists(path, error))
        restoration.add(record, open_npy(path));
    }
  });
  restoration.apply();
}

}  // namespace hetu
