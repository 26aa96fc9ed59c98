#include "checkpoint/weight_files.h"

#include <algorithm>

#include "checkpoint/tables/delta_merge.h"
#include "hetu/runtime/checkpoints.h"
#include "hetu/runtime/files.h"
#include "io/file_set.h"
#include "io/json_reader.h"
#include "io/safetensors.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeightsSuffix = ".safetensors";
constexpr std::string_view kIndexSuffix = ".safetensors.index.json";
constexpr size_t kMaxIndexBytes = 100'000'000;

/// Hugging Face's usual names, or else the folder's only index or file.
fs::path weights_in(const fs::path& folder) {
  std::vector<fs::path> indexes;
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(kIndexSuffix)) indexes.push_back(entry->path());
    if (name.ends_with(kWeightsSuffix)) files.push_back(entry->path());
  }
  require(!error, ErrorKind::Io, "cannot list {}: {}", folder.string(), error.message());
  for (const std::string_view suffix : {kWeightsSuffix, kIndexSuffix}) {
    if (fs::path usual = folder / message("model{}", suffix); fs::exists(usual, error)) return usual;
  }
  const std::vector<fs::path>& found = indexes.empty() ? files : indexes;
  require(found.size() == 1, ErrorKind::Io,
          "cannot load {}: it has {} *{} and {} *{}. Name one file, or a folder with one. For .npy files, use load",
          folder.string(), indexes.size(), kIndexSuffix, files.size(), kWeightsSuffix);
  return found.front();
}

WeightFiles open_weight_file(const fs::path& path) {
  const auto file = std::make_shared<InputFile>(path);
  SafetensorsReader reader(*file);
  WeightFiles weights{{}, reader.metadata()};
  // Another writer's "checksum" may mean anything.
  const bool is_ours = weights.metadata["format"].starts_with("hetu-");
  if (is_ours && (weights.metadata.contains("shards") || weights.metadata.contains("parent"))) {
    std::vector<CheckpointFile> chain = open_with_ancestors(Peers(), path, true);
    weights.tensors = merge_deltas(chain);
    return weights;
  }
  if (is_ours) reader.verify();
  for (const auto& [name, entry] : reader.entries())
    weights.tensors.try_emplace(name, entry.type, StoredTensor::Location{file, entry.offset});
  return weights;
}

WeightFiles open_indexed(const fs::path& path) {
  InputFile index(path);
  index.expect(index.bytes_left() <= kMaxIndexBytes, "it is longer than {} bytes", kMaxIndexBytes);
  std::map<std::string, std::vector<std::string>> names_by_shard;
  try {
    read_json_object(index.read_text(index.bytes_left()), 1, [&](const std::string& key, size_t, const Json& item) {
      if (key != "weight_map") return;
      for (const auto& [name, shard] : fields_of(item)) names_by_shard[text_of(shard)].push_back(name);
    });
  } catch (const Error& error) {
    index.expect(false, "it is damaged, or no index of shards: {}", error.what());
  }
  index.expect(!names_by_shard.empty(), "it has no weight_map, so it is no index of shards");
  WeightFiles weights;
  for (const auto& [shard, names] : names_by_shard) {
    const fs::path relative(shard);
    index.expect(relative.is_relative() && std::find(relative.begin(), relative.end(), "..") == relative.end(),
                 "its shard \"{}\" lies outside its folder", shard);
    StoredTensors tensors = open_weight_file(path.parent_path() / relative).tensors;
    for (const std::string& name : names) {
      index.expect(tensors.contains(name), R"(its shard "{}" lacks "{}")", shard, name);
      weights.tensors.insert(tensors.extract(name));
    }
  }
  return weights;
}

}  // namespace

WeightFiles open_weights(const fs::path& path) {
  wait_for_checkpoint();
  std::error_code error;
  const fs::path file = fs::is_directory(path, error) ? weights_in(path) : path;
  return file.extension() == ".json" ? open_indexed(file) : open_weight_file(file);
}

std::pair<StateDict, Metadata> read_weights(const fs::path& path) {
  auto [stored, metadata] = open_weights(path);
  StateDict tensors;
  for (auto& [name, tensor] : stored) {
    if (!name.starts_with(kInternalPrefix)) tensors[name] = tensor.read();
  }
  return {std::move(tensors), std::move(metadata)};
}

void read_together(const fs::path& folder, const std::function<void()>& read) { FileSet::read(folder, read); }

}  // namespace hetu
