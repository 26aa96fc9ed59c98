#include "checkpoint/persistence.h"
#include "checkpoint/new_variables.h"
#include "checkpoint/tables/changes.h"
#include "checkpoint/tables/delta_merge.h"
#include "runtime/servers/served_variables.h"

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

/// The very tensors of the state, which the caller has locked, and the schedules and positions as tensors. Dynamic
/// tables are left out.
Holdings checkpoint_holdings(VariableStore& store, const Peers& peers) {
  Holdings holdings;
  for (const Record& record : store.records()) {
    if (const std::optional<Holding> holding = holding_to_save(store, record, peers))
      holdings[own_name(store, record, record.name)] = *holding;
    if (const RowSums* sums = store.servers() != nullptr ? store.servers()->accumulation(record.key) : nullptr) {
      const auto [ids, rows, counts] = sums->copy();
      const Tensor both = Tensor::empty({2, ids.elements()}, DType::Int64);
      std::ranges::copy(counts.values<int64_t>(),
                        std::ranges::copy(ids.values<int64_t>(), both.values<int64_t>().begin()).out);
      holdings[record.name] = whole_holding(record.key.slot % 2 == 0 ? both : rows);
    }
  }
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    require(holdings.emplace(name, whole_holding(tensor)).second, ErrorKind::Value,
            "cannot save a variable named \"{}\": checkpoints use that name themselves", name);
  };
  for (const auto& [name, tensor] : SavedRates::entries_of(store.scheduled_nodes())) add(name, tensor);
  for (const auto& [name, tensor] : position_entries(store)) add(name, tensor);
  return holdings;
}

/// Reads what would otherwise be read as it is written.
void hold_in_memory(Holdings& holdings) {
  for (auto& [name, holding] : holdings) {
    if (!holding.fetch) continue;
    holding.tensor = Tensor::empty(holding.box.size, holding.whole.dtype);
    for (const Box& run : holding.box.runs(holding.whole.dtype))
      holding.fetch(run.begin[0], holding.tensor.rows(run.begin[0] - holding.box.begin[0], run.size[0]));
    holding.fetch = nullptr;
  }
}

void save_in_one_file(const Holdings& holdings, const std::filesystem::path& path, const Metadata& header,
                      const SaveOptions& options) {
  // Opened here, so that a wrong path is refused at once.
  const std::filesystem::path target = options.background && !path.empty() ? std::filesystem::absolute(path) : path;
  const auto file = std::make_shared<AtomicFile>(target);
  StoredTensors tensors;
  for (const auto& [name, holding] : holdings) {
    if (!options.background) tensors.emplace(name, holding.stored());
    else tensors.try_emplace(name, holding.fetch ? holding.stored().read() : holding.tensor.copy_to(cpu()));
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
                         const InputFile& file, IncompatibleKeys* unfitting) {
  migrate_names(store, tensors);
  keep_own_entries(store, tensors);
  refuse_other_replicas(store, tensors, restoration.source());
  if (unfitting != nullptr) {
    *unfitting = drop_unfitting_variables(store, tensors);
    const auto is_weight = [](const auto& item) { return !item.first.starts_with(kInternalPrefix); };
    file.expect(std::ranges::any_of(tensors, is_weight), "none of its variables is the model's");
  }
  const bool drops_step = adapt_to_settings(store, tensors, restoration.source(), unfitting != nullptr);
  NamedRecords records = all_records(store);
  std::erase_if(records, [](const auto& item) { return item.second.key.slot < 0; });
  restoration.take_all(records, tensors, unfitting == nullptr);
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
  const std::string_view unused = scheduled.empty() || unfitting != nullptr ? kInternalPrefix : kLossScalePrefix;
  std::erase_if(tensors, [&](const auto& item) {
    return item.first.starts_with(unused) || item.first.starts_with(kLossScalePrefix);
  });
  restoration.refuse_unexpected(tensors);
  return progress;
}

}  // namespace

void save_checkpoint(VariableStore& store, const std::filesystem::path& path, const SaveOptions& options,
                     Changes* changes, const std::filesystem::path& previous) {
  const Peers peers = peers_present(store, "save_checkpoint", path);
  peers.together(wait_for_checkpoint);
  const StateLock::Hold hold(store.lock, Access::Read);
  refuse_overwriting(store, path);
  const NamedRecords records = all_records(store);

  // A save that failed has left no file of the id from which the changes count.
  const std::vector<std::string> proposals = peers.gather([&] {
    settle(store);
    if (changes == nullptr) return std::string();
    const bool follows =
        !previous.empty() && changes->follows(store, records) && lineage_of(previous).id == store.checkpoint_id;
    return fresh_token() + (follows ? "+" : "");
  });
  const bool is_delta = std::ranges::all_of(proposals, [](const std::string& each) { return each.ends_with('+'); });
  Lineage lineage{proposals.front().substr(0, proposals.front().find('+'))};
  if (is_delta) lineage = {lineage.id, previous.filename(), store.checkpoint_id};

  Holdings holdings;
  peers.together([&] {
    holdings = checkpoint_holdings(store, peers);
    if (is_delta) return changes->narrow(records, peers, holdings);
    for (const KeyedTable& table : keyed_tables(records, true)) {
      for (const KeyedTable::Group& group : table.groups)
        add_holdings(table, group, KeyedRows::Listing::All, "", peers, holdings);
    }
  });
  const bool in_shards = peers.size() > 1 || store.servers() != nullptr;
  if (changes != nullptr) {
    peers.together([&] {
      changes->restart(store, records, peers, lineage.id);
      if (is_delta && in_shards && options.background) hold_in_memory(holdings);
    });
  }
  Metadata header = checkpoint_header(in_shards, lineage, options.metadata);
  header.merge(store.uses());
  if (in_shards) save_in_shards(peers, std::move(holdings), path, header, options);
  else save_in_one_file(holdings, path, header, options);
}

Metadata load_checkpoint(VariableStore& store, const std::filesystem::path& path, IncompatibleKeys* unfitting) {
  const Peers peers = peers_present(store, "load_checkpoint");
  peers.together(wait_for_checkpoint);
  const StateLock::Hold hold(store.lock, Access::Write);
  Restoration restoration(store, peers, message("cannot load {}", path.string()));
  Metadata users;
  Progress progress;
  const std::vector<std::string> versions = peers.gather([&] {
    const bool in_parts =
        peers.size() > 1 || store.servers() != nullptr || std::ranges::any_of(store.records(), is_keyed);
    std::vector<CheckpointFile> chain = open_with_ancestors(peers, path, in_parts);
    StoredTensors tensors = merge_deltas(chain);
    const CheckpointFile& newest = chain.front();
    users = newest.users;
    if (Metadata(newest.header)["workers"] != std::to_string(peers.size())) keep_divided_data(store, tensors);
    progress = take_checkpoint(store, std::move(tensors), restoration, *newest.file, unfitting);
    const Metadata uses = store.uses();
    refuse_swapped(newest.header, uses, restoration.source());
    if (unfitting != nullptr) refuse_shifted(newest.header, uses, restoration.source());
    return checksum(newest.header);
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
