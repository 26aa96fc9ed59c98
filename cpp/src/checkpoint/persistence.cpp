#include "checkpoint/persistence.h"

#include <algorithm>
#include <cstdio>

#include "checkpoint/background_save.h"
#include "checkpoint/changed_settings.h"
#include "checkpoint/former_names.h"
#include "checkpoint/overwriting.h"
#include "checkpoint/per_rank_names.h"
#include "checkpoint/positions.h"
#include "checkpoint/restoration.h"
#include "checkpoint/shards.h"
#include "primitives/precision/autoflex.h"
#include "runtime/namesakes.h"
#include "train/optimizer_settings.h"

namespace hetu {
namespace {

using Access = StateLock::Access;
using Record = VariableStore::Record;

constexpr std::string_view kFormat = "hetu-checkpoint";
constexpr std::string_view kOneFile = "1";
constexpr std::string_view kInShards = "2";
constexpr std::string_view kUserPrefix = "user.";

/// Removes and returns one of a checkpoint's own small tensors; undefined if it is absent.
Tensor take_internal(StoredTensors& tensors, const std::string& name, const TensorType& type, const InputFile& file) {
  const auto entry = tensors.extract(name);
  if (!entry) return {};
  file.expect(entry.mapped().type() == type, "it is damaged: \"{}\" is not {}", name, type);
  return entry.mapped().read();
}

/// Autoflex's states are numbered by the graph. If it had nodes that this one lacks, none of them is used.
void take_flex_states(const VariableStore& store, StoredTensors& tensors, Restoration& restoration,
                      const InputFile& file) {
  std::vector<Record> states;
  bool all_known = true;
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with(kFlexPrefix)) continue;
    const std::optional<StateKey> key = store.flex_key_named(name);
    all_known &= key.has_value();
    states.push_back({.key = key.value_or(StateKey{}), .name = name});
  }
  for (const Record& state : states) {
    const Tensor saved = take_internal(tensors, state.name, {DType::Float64, {Autoflex::kElements}}, file);
    if (all_known) restoration.add(state, StoredTensor(saved));
  }
}

Metadata header_for(const VariableStore& store, std::string_view version, const Metadata& users) {
  Metadata header{{"format", std::string(kFormat)}, {"version", std::string(version)}};
  header.merge(store.uses());
  for (const auto& [key, value] : users) header[std::string(kUserPrefix) + key] = value;
  if (!users.empty()) header["user_checksum"] = checksum(users);
  return header;
}

/// Refuses a file that is no checkpoint of ours, and returns the user's part of its metadata.
Metadata read_header(const SafetensorsReader& reader, const InputFile& file) {
  Metadata metadata = reader.metadata();
  file.expect(metadata["format"] == kFormat, "it is no checkpoint of Hetu's. For plain weights, use load_state_dict");
  file.expect(metadata["version"] == kOneFile || metadata["version"] == kInShards,
              "its format version is \"{}\", but this Hetu reads versions {} and {}. Upgrade Hetu", metadata["version"],
              kOneFile, kInShards);
  file.expect(metadata.contains("checksum"), "it is damaged: it has no checksum");
  Metadata users;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kUserPrefix)) users[key.substr(kUserPrefix.size())] = value;
  }
  file.expect(metadata["user_checksum"] == (users.empty() ? "" : checksum(users)),
              "it is damaged: its metadata does not match its checksum");
  return users;
}

/// The very tensors of the state, which the caller has locked, and the schedules and positions as tensors.
Holdings checkpoint_holdings(VariableStore& store, const Peers& peers) {
  Holdings holdings;
  for (const Record& record : store.records()) {
    if (const std::optional<Holding> holding = holding_to_save(store, record, peers))
      holdings[own_name(store, record, record.name)] = *holding;
  }
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    require(holdings.emplace(name, Holding{tensor.type(), Box::whole(tensor.shape()), tensor}).second, ErrorKind::Value,
            "cannot save a variable named \"{}\": checkpoints use that name themselves", name);
  };
  for (const auto& [name, tensor] : SavedRates::entries_of(store.scheduled_nodes())) add(name, tensor);
  for (const auto& [name, tensor] : position_entries(store)) add(name, tensor);
  return holdings;
}

void save_in_one_file(const Holdings& holdings, const std::filesystem::path& path, const Metadata& header,
                      const SaveOptions& options) {
  // Opened here, so that a wrong path is refused at once.
  const std::filesystem::path target = options.background && !path.empty() ? std::filesystem::absolute(path) : path;
  const auto file = std::make_shared<AtomicFile>(target);
  StateDict tensors;
  for (const auto& [name, holding] : holdings) {
    tensors[name] = options.background ? holding.tensor.copy_to(cpu()) : holding.tensor;
  }
  auto write = [file, target, tensors = std::move(tensors), header, options] {
    write_safetensors(*file, tensors, header);
    file->close();
    file->publish();
    remove_shards(target);
    if (options.when_saved) options.when_saved();
  };
  if (options.background) save_in_background(std::move(write));
  else write();
}

/// With `in_parts` they stay in the file, which takes a second pass over it.
StoredTensors open_one_file(SafetensorsReader& reader, const std::shared_ptr<InputFile>& file, bool in_parts) {
  StoredTensors tensors;
  if (in_parts) {
    reader.verify();
    for (const auto& [name, entry] : reader.entries()) {
      tensors.try_emplace(name, entry.type, StoredTensor::Location{file, entry.offset});
    }
  } else {
    for (const auto& [name, tensor] : reader.read_tensors()) tensors.try_emplace(name, tensor);
  }
  return tensors;
}

/// A job of another size has divided its data otherwise, and no saved part is this rank's.
void keep_divided_data(const VariableStore& store, StoredTensors& tensors) {
  for (const Record& record : store.records()) {
    if (store.replicas.is_divided_data(record.key))
      tensors.insert_or_assign(record.name, StoredTensor(record.tensor.copy_to(cpu())));
  }
}

/// What a checkpoint holds besides the store's tensors.
struct Progress {
  SavedRates rates;
  SavedPositions positions;
  bool drops_step = false;
};

Progress take_checkpoint(const VariableStore& store, StoredTensors tensors, Restoration& restoration,
                         const InputFile& file) {
  migrate_names(store, tensors);
  keep_own_entries(store, tensors);
  refuse_other_replicas(store, tensors, restoration.source());
  const bool drops_step = adapt_to_settings(store, tensors, restoration.source());
  for (const Record& record : store.records()) {
    if (record.key.slot >= 0) restoration.take(record, tensors, true);
  }
  take_flex_states(store, tensors, restoration, file);
  Progress progress{.drops_step = drops_step};
  progress.positions = SavedPositions(store, tensors, file);
  const std::vector<Node> scheduled = store.scheduled_nodes();
  const auto take = [&](const std::string& name) {
    const auto entry = tensors.extract(name);
    return entry ? entry.mapped().read() : Tensor();
  };
  progress.rates = SavedRates(scheduled, take, restoration.source());
  // An executor that does not train has no use for an optimizer's state, nor one in float32 for a loss scale.
  const std::string_view unused = scheduled.empty() ? kInternalPrefix : kLossScalePrefix;
  std::erase_if(tensors, [&](const auto& item) {
    return item.first.starts_with(unused) || item.first.starts_with(kLossScalePrefix);
  });
  restoration.refuse_unexpected(tensors);
  return progress;
}

}  // namespace

void save_checkpoint(VariableStore& store, const std::filesystem::path& path, const SaveOptions& options) {
  const Peers peers = peers_present(store, "save_checkpoint", path);
  peers.together(wait_for_checkpoint);
  const StateLock::Hold hold(store.lock, Access::Read);
  refuse_overwriting(store, path);
  Holdings holdings;
  peers.together([&] {
    settle(store);
    holdings = checkpoint_holdings(store, peers);
  });
  if (peers.size() == 1 && store.servers() == nullptr)
    save_in_one_file(holdings, path, header_for(store, kOneFile, options.metadata), options);
  else save_in_shards(peers, std::move(holdings), path, header_for(store, kInShards, options.metadata), options);
}

Metadata checkpoint_metadata(const std::filesystem::path& path) {
  wait_for_checkpoint();
  InputFile file(path);
  return read_header(SafetensorsReader(file), file);
}

Metadata load_checkpoint(VariableStore& store, const std::filesystem::path& path) {
  const Peers peers = peers_present(store, "load_checkpoint");
  peers.together(wait_for_checkpoint);
  const StateLock::Hold hold(store.lock, Access::Write);
  Restoration restoration(store, peers, message("cannot load {}", path.string()));
  Metadata users;
  Progress progress;
  const std::vector<std::string> versions = peers.gather([&] {
    const auto file = std::make_shared<InputFile>(path);
    SafetensorsReader reader(*file);
    users = read_header(reader, *file);
    const bool in_parts = peers.size() > 1 || store.servers() != nullptr;
    StoredTensors tensors = reader.metadata().at("version") == kInShards ? open_shards(peers, reader, *file, path)
                                                                         : open_one_file(reader, file, in_parts);
    if (Metadata(reader.metadata())["workers"] != std::to_string(peers.size())) keep_divided_data(store, tensors);
    progress = take_checkpoint(store, std::move(tensors), restoration, *file);
    refuse_swapped(reader.metadata(), store.uses(), message("cannot load {}", path.string()));
    return checksum(reader.metadata());
  });
  const auto other = std::ranges::find_if(versions, [&](const std::string& each) { return each != versions.front(); });
  require(other == versions.end(), ErrorKind::Io, "cannot load {}: rank {} has opened another checkpoint than rank 0",
          path.string(), other - versions.begin());

  peers.together([&] { progress.rates.resume(); });
  restoration.apply();
  if (peers.size() > 1) store.replicas.forget();
  store.refresh_seed();
  progress.positions.apply();
  if (progress.drops_step && peers.rank() == 0) {
    std::fprintf(stderr,
                 "hetu: %s was saved within an accumulated step, which cannot go on under this program's settings. "
                 "The gradients of that step are dropped\n",
                 path.c_str());
  }
  return users;
}

}  // namespace hetu
