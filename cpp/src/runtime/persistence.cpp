#include "runtime/persistence.h"

#include <algorithm>
#include <list>

#include "hetu/train/schedules.h"
#include "ops/autoflex.h"
#include "runtime/background_save.h"
#include "runtime/npy.h"
#include "runtime/safetensors.h"

namespace hetu {
namespace {

using Access = StateLock::Access;
using Record = VariableStore::Record;
using Role = StateSpec::Role;

constexpr std::string_view kFormat = "hetu-checkpoint";
constexpr std::string_view kVersion = "1";
constexpr std::string_view kUserPrefix = "user.";

/// Values that have been checked, and wait to be written.
class Restoration {
 public:
  Restoration(VariableStore& store, std::string source) : store_(store), source_(std::move(source)) {}

  void add(const Record& record, const Tensor& value) {
    require(value.defined(), ErrorKind::Value, "{}: \"{}\" is undefined", source_, record.name);
    // Statistics that no run has sized yet take the size that they were saved with.
    const TensorType type = record.tensor.defined() ? record.tensor.type()
                                                    : TensorType{arithmetic_dtype(value.dtype()), {value.elements()}};
    require(value.shape() == type.shape, ErrorKind::Shape, "{}: \"{}\" is {}, but the model needs the shape {}",
            source_, record.name, value.type(), type.shape);
    values_.emplace_back(record.key, value.to(type.dtype));
  }

  /// Adds the entry of `values` that is named like `record`, and removes it there.
  void take(const Record& record, StateDict& values, bool required) {
    if (const auto entry = values.extract(record.name)) add(record, entry.mapped());
    else if (record.fallback) add(record, Tensor::full({}, *record.fallback, record.tensor.dtype()));
    else
      require(!required || !record.tensor.defined(), ErrorKind::Value, "{}: \"{}\" is missing", source_, record.name);
  }

  void refuse_unexpected(const StateDict& left) const {
    if (left.empty()) return;
    fail(ErrorKind::Value, "{}: the model has no \"{}\" (unexpected names: {})", source_, left.begin()->first,
         left.size());
  }

  void apply() const {
    // Scales that were predicted for other weights would clip these.
    store_.forget_flex_scales();
    for (const auto& [key, value] : values_) store_.tensor(key, value.type()).copy_from(value);
  }

 private:
  VariableStore& store_;
  std::string source_;
  std::vector<std::pair<StateKey, Tensor>> values_;
};

std::string position_name(const std::string& group) { return message("{}batches.{}", kInternalPrefix, group); }

/// Removes and returns one of a checkpoint's own small tensors; undefined if it is absent.
Tensor take_internal(StateDict& tensors, const std::string& name, const TensorType& type, const InputFile& file) {
  const auto entry = tensors.extract(name);
  if (!entry) return {};
  file.expect(entry.mapped().type() == type, "it is damaged: \"{}\" is not {}", name, type);
  return entry.mapped();
}

/// Autoflex's states are numbered by the graph. If it had nodes that this one lacks, none of them is used.
void take_flex_states(const VariableStore& store, StateDict& tensors, Restoration& restoration, const InputFile& file) {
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
    if (all_known) restoration.add(state, saved);
  }
}

Metadata header_for(const Metadata& users) {
  Metadata header{{"format", std::string(kFormat)}, {"version", std::string(kVersion)}};
  for (const auto& [key, value] : users) header[std::string(kUserPrefix) + key] = value;
  if (!users.empty()) header["user_checksum"] = checksum(users);
  return header;
}

/// Refuses a file that is no checkpoint of ours, and returns the user's part of its metadata.
Metadata read_header(const SafetensorsReader& reader, const InputFile& file) {
  Metadata metadata = reader.metadata();
  file.expect(metadata["format"] == kFormat, "it is no checkpoint of Hetu's. For plain weights, use load_state_dict");
  file.expect(metadata["version"] == kVersion,
              "its format version is \"{}\", but this Hetu reads version {}. Upgrade Hetu", metadata["version"],
              kVersion);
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
StateDict checkpoint_tensors(VariableStore& store) {
  StateDict tensors;
  for (const Record& record : store.records()) {
    if (record.tensor.defined()) tensors[record.name] = record.tensor;
  }
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    require(tensors.emplace(name, tensor).second, ErrorKind::Value,
            "cannot save a variable named \"{}\": checkpoints use that name themselves", name);
  };
  for (const auto& [name, schedule] : store.schedules()) {
    const Scheduler::State state = schedule->state();
    add(name, Tensor::from(std::vector(state.begin(), state.end()), {std::ssize(state)}));
  }
  for (const std::string& group : store.loader_groups()) {
    add(position_name(group), Tensor::from(std::vector{store.batches_consumed(group)}, {}));
  }
  return tensors;
}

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
std::map<std::string, Record> folder_records(const VariableStore& store) {
  std::vector<Record> records = store.records();
  std::erase_if(records,
                [](const Record& record) { return record.role != Role::Trainable && record.role != Role::Statistic; });
  std::map<std::string, int> claims;
  for (const Record& record : records) {
    ++claims[record.stem];
    if (record.name != record.stem) ++claims[record.name];
  }
  std::map<std::string, Record> by_file;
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

StateDict read_state_dict(VariableStore& store) {
  const StateLock::Hold hold(store.lock, Access::Read);
  StateDict values;
  for (const Record& record : store.records()) {
    if (record.role != Role::Internal && record.tensor.defined()) values[record.name] = record.tensor.copy_to(cpu());
  }
  return values;
}

void write_state_dict(VariableStore& store, const StateDict& values, bool strict) {
  const StateLock::Hold hold(store.lock, Access::Write);
  // Copies, since a value may be a view of a variable that is written before it.
  StateDict left;
  for (const auto& [name, value] : values) left[name] = value.defined() ? value.copy_to(cpu()) : value;
  Restoration restoration(store, "cannot load the state dict");
  for (const Record& record : store.records()) {
    if (record.role != Role::Internal) restoration.take(record, left, strict);
  }
  // PyTorch counts a batch norm's batches, which only its momentum=None reads.
  std::erase_if(left, [](const auto& item) { return ("." + item.first).ends_with(".num_batches_tracked"); });
  if (strict) restoration.refuse_unexpected(left);
  restoration.apply();
}

void save_checkpoint(VariableStore& store, const std::filesystem::path& path, const SaveOptions& options) {
  wait_for_checkpoint();
  const StateLock::Hold hold(store.lock, Access::Read);
  StateDict tensors = checkpoint_tensors(store);
  // Opened here, so that a wrong path is refused at once.
  const auto file =
      std::make_shared<AtomicFile>(options.background && !path.empty() ? std::filesystem::absolute(path) : path);
  if (options.background) {
    for (auto& [name, tensor] : tensors) tensor = tensor.copy_to(cpu());
  }
  auto write = [file, tensors = std::move(tensors), options] {
    write_safetensors(*file, tensors, header_for(options.metadata));
    file->close();
    file->publish();
    if (options.when_saved) options.when_saved();
  };
  if (options.background) save_in_background(std::move(write));
  else write();
}

Metadata checkpoint_metadata(const std::filesystem::path& path) {
  wait_for_checkpoint();
  InputFile file(path);
  return read_header(SafetensorsReader(file), file);
}

Metadata load_checkpoint(VariableStore& store, const std::filesystem::path& path) {
  wait_for_checkpoint();
  InputFile file(path);
  SafetensorsReader reader(file);
  Metadata users = read_header(reader, file);
  StateDict tensors = reader.read_tensors();

  const StateLock::Hold hold(store.lock, Access::Write);
  Restoration restoration(store, message("cannot load {}", path.string()));
  for (const Record& record : store.records()) {
    if (record.key.slot >= 0) restoration.take(record, tensors, true);
  }
  take_flex_states(store, tensors, restoration, file);
  std::vector<std::pair<std::shared_ptr<Scheduler>, Scheduler::State>> schedules;
  for (const auto& [name, schedule] : store.schedules()) {
    Scheduler::State state{};
    const Tensor saved = take_internal(tensors, name, {DType::Float64, {std::ssize(state)}}, file);
    file.expect(saved.defined(), "it is damaged: \"{}\" is missing", name);
    std::ranges::copy(saved.values<double>(), state.begin());
    schedules.emplace_back(schedule, state);
  }
  // Groups may come and go between saving and loading: one that is new starts at its first batch.
  std::map<std::string, int64_t> positions;
  for (const std::string& group : store.loader_groups()) {
    const Tensor saved = take_internal(tensors, position_name(group), {DType::Int64, {}}, file);
    positions[group] = saved.defined() ? saved.values<int64_t>().front() : 0;
    file.expect(positions[group] >= 0, "it is damaged: a loader's position is negative");
  }
  // An executor that does not train has no use for an optimizer's state, nor one in float32 for a loss scale.
  const std::string unused = schedules.empty() ? std::string(kInternalPrefix) : position_name("");
  std::erase_if(tensors, [&](const auto& item) {
    return item.first.starts_with(unused) || item.first.starts_with(kLossScalePrefix);
  });
  restoration.refuse_unexpected(tensors);

  restoration.apply();
  store.refresh_seed();
  for (const auto& [schedule, state] : schedules) schedule->restore(state);
  for (const auto& [group, position] : positions) store.batches_consumed(group) = position;
  return users;
}

void save_folder(VariableStore& store, const std::filesystem::path& folder) {
  const StateLock::Hold hold(store.lock, Access::Read);
  // No file is replaced until all are written, so a full disk leaves the old ones whole.
  std::list<AtomicFile> files;
  for (const auto& [name, record] : folder_records(store)) {
    if (!record.tensor.defined()) continue;
    write_npy(files.emplace_back(file_for(folder, name)), record.tensor);
    files.back().close();
  }
  for (AtomicFile& file : files) file.publish();
}

void load_folder(VariableStore& store, const std::filesystem::path& folder) {
  const StateLock::Hold hold(store.lock, Access::Write);
  Restoration restoration(store, message("cannot load {}", folder.string()));
  refuse_extra_namesakes(store, folder);
  for (const auto& [name, record] : folder_records(store)) {
    const std::filesystem::path path = file_for(folder, name);
    // The original Hetu saved no statistics.
    std::error_code error;
    if (record.role == Role::Statistic && !std::filesystem::exists(path, error)) continue;
    InputFile file(path);
    restoration.add(record, read_npy(file));
  }
  restoration.apply();
}

}  // namespace hetu
