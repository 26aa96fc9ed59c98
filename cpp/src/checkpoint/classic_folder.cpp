#include <algorithm>
#include <random>
#include <sstream>

#include "checkpoint/former_names.h"
#include "checkpoint/overwriting.h"
#include "checkpoint/per_rank_names.h"
#include "checkpoint/persistence.h"
#include "checkpoint/restoration.h"
#include "io/checksum.h"
#include "io/file_set.h"
#include "io/npy.h"
#include "runtime/namesakes.h"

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

bool has_file(const std::filesystem::path& folder, const std::string& name) {
  std::error_code error;
  return std::filesystem::exists(file_for(folder, name), error);
}

/// The comment in a file's header. Every field is empty for a file that another program wrote.
struct Stamp {
  static constexpr std::string_view kMark = "hetu-save";
  static constexpr std::string_view kFrozen = "frozen";

  static Stamp parse(const std::string& comment) {
    Stamp stamp;
    std::istringstream words(comment);
    if (std::string mark; words >> mark && mark == kMark)
      std::getline(words >> stamp.names >> stamp.values >> stamp.role >> std::ws, stamp.use);
    return stamp;
  }

  std::string str() const { return message("{} {} {} {} {}", kMark, names, values, role, use); }

  std::string names;   ///< A digest of the names of all files of that save.
  std::string values;  ///< One of their values.
  std::string role;
  std::string use;  ///< See `describe_uses`.
};

Stamp stamp_for(const NamedRecords& records) {
  Checksum names;
  uint64_t values = digest_of_held(records);
  for (const auto& [name, record] : records) {
    names.add(name.c_str(), name.size() + 1);
    // The servers' tensors are read only once, after the header is written.
    if (record.remote) values += std::random_device()();
  }
  return {.names = std::to_string(names.value), .values = std::to_string(values)};
}

/// The records that a classic folder holds, by the names of their files. One that is alone there, but for frozen
/// variables, needs no suffix.
NamedRecords folder_records(const VariableStore& store, const std::vector<Record>& records) {
  const auto is_learned = [](const Record& record) {
    return record.role == Role::Trainable || record.role == Role::Statistic;
  };
  std::map<std::string, int> claims;
  for (const Record& record : records) {
    require(!is_keyed(record), ErrorKind::Value,
            "a folder of .npy files cannot hold the dynamic table \"{}\". Use save_checkpoint and load_checkpoint",
            record.name);
    if (!is_learned(record)) continue;
    ++claims[record.stem];
    if (record.name != record.stem) ++claims[record.name];
  }
  NamedRecords by_file;
  for (const Record& record : records) {
    if (is_learned(record)) by_file[claims[record.stem] == 1 ? record.stem : record.name] = record;
  }
  for (const Record& record : records) {
    if (record.role != Role::Frozen || store.replicas.is_divided_data(record.key)) continue;
    std::string name = record.name;
    while (!by_file.emplace(name, record).second) name += ".frozen";
  }
  return by_file;
}

// Suffixes count the namesakes, so a model with fewer of them would give its variables one another's values.
void refuse_extra_namesakes(const std::vector<Record>& records, const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::set<std::string> frozen;
  std::map<std::string, int64_t> suffixed;
  for (const Record& record : records) {
    names.insert(record.name);
    if (record.role == Role::Frozen) frozen.insert(record.stem);
    if (record.role == Role::Trainable || record.role == Role::Frozen)
      suffixed[record.stem] += record.name != record.stem ? 1 : 0;
  }
  for (const auto& [stem, count] : suffixed) {
    const std::string next = message("{}.{}", stem, count);
    if (count == 0 || names.contains(next) || !has_file(folder, next)) continue;
    std::string comment;
    open_npy(file_for(folder, next), &comment);
    // A frozen one that comes after all trainable ones has moved none of those.
    require(Stamp::parse(comment).role == Stamp::kFrozen && !frozen.contains(stem), ErrorKind::Value,
            "cannot load {}: it has {}.npy, so it was saved with more than this model's {} variables named \"{}\". "
            "Give them distinct names, or delete that file if it is stale",
            folder.string(), next, count, stem);
  }
}

/// The store's records, under today's names unless only the former ones find all weights in the folder.
std::vector<Record> records_as_in(const VariableStore& store, const std::filesystem::path& folder) {
  const auto all_found = [&](const std::vector<Record>& records) {
    return std::ranges::all_of(folder_records(store, records), [&](const auto& item) {
      return item.second.role != Role::Trainable || has_file(folder, item.first) || has_file(folder, item.second.name);
    });
  };
  const std::vector<Record> records = store.records();
  const std::vector<Record> former = former_records(store);
  return former.empty() || all_found(records) || !all_found(former) ? records : former;
}

void read_folder(const VariableStore& store, const std::filesystem::path& folder, Restoration& restoration) {
  const std::string source = message("cannot load {}", folder.string());
  const std::vector<Record> records = records_as_in(store, folder);
  refuse_extra_namesakes(records, folder);
  std::map<std::string, std::pair<std::string, std::string>> saves;  // by `Stamp::names`: the values, and a file
  Metadata uses;
  std::string absent;
  for (const auto& [common, record] : folder_records(store, records)) {
    const std::string own = own_name(store, record, common);
    const std::string& usual = has_file(folder, own) || !has_file(folder, common) ? own : common;
    // It had a suffix if its namesakes were not frozen then.
    const std::string& name = !has_file(folder, usual) && has_file(folder, record.name) ? record.name : usual;
    // A frozen variable that is not random may be an input that each program makes for itself, such as a mask.
    const bool is_frozen = record.role == Role::Frozen;
    const bool is_random = is_frozen && store.owner(record.key).data().states.front().sampler.has_value();
    if (record.role != Role::Trainable && !has_file(folder, name)) {
      if (is_random) absent = name;
      continue;
    }
    std::string comment;
    StoredTensor value = open_npy(file_for(folder, name), &comment);
    if (is_frozen && !is_random && record.whole && value.type().shape != record.whole->shape) continue;
    restoration.add(record, std::move(value));

    const Stamp stamp = Stamp::parse(comment);
    if (stamp.names.empty()) continue;
    if (!stamp.use.empty()) uses[std::string(kUsePrefix) + record.name] = stamp.use;
    const auto& [values, first] = saves.try_emplace(stamp.names, stamp.values, name).first->second;
    require(values == stamp.values, ErrorKind::Io,
            "{}: {}.npy and {}.npy are of two different saves. To mix them on purpose, write one anew with numpy.save",
            source, first, name);
  }
  // Folders without stamps have no frozen variables, and those of the original Hetu no statistics either.
  require(absent.empty() || saves.empty(), ErrorKind::Io, "{}: {}.npy is missing", source, absent);
  refuse_swapped(uses, store.uses(), source);
}

}  // namespace

void save_folder(VariableStore& store, const std::filesystem::path& folder) {
  const StateLock::Hold hold(store.lock, Access::Read);
  refuse_overwriting(store, folder);
  const NamedRecords records = for_every_replica(store, folder_records(store, store.records()));
  const Peers peers = peers_for(store, records, "save");
  peers.together([&] { settle(store); });
  Stamp stamp = stamp_for(records);
  Metadata uses = store.uses();
  FileSet files;
  std::exception_ptr failure;  // It waits, since the others go on sending their parts.
  visit_whole(store, records, peers, [&](const std::string& name, const Holding& holding) {
    if (!peers.leads() || failure) return;
    const Record& record = records.at(name);
    stamp.role = record.role == Role::Frozen ? Stamp::kFrozen : "learned";
    stamp.use = uses[std::string(kUsePrefix) + record.name];
    try {
      files.add(file_for(folder, name), [&](AtomicFile& file) {
        write_npy(file, holding.whole, [&](const Box& run) { return holding.read(run); }, stamp.str());
      });
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });
  peers.together([&] {
    if (failure) std::rethrow_exception(failure);
    files.commit();
  });
}

void load_folder(VariableStore& store, const std::filesystem::path& folder) {
  const StateLock::Hold hold(store.lock, Access::Write);
  const Peers peers = peers_for(store, folder_records(store, store.records()), "load");
  Restoration restoration(store, peers, message("cannot load {}", folder.string()));
  peers.together([&] {
    std::error_code error;
    require(std::filesystem::is_directory(folder / ".", error), ErrorKind::Io, "cannot load {}: it is no folder",
            folder.string());
    FileSet::read(folder, [&] { read_folder(store, folder, restoration); });
  });
  restoration.apply();
}

}  // namespace hetu
