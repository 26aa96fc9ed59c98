#include "checkpoint/checkpoint_file.h"

#include "checkpoint/shards.h"
#include "checkpoint/tables/delta_format.h"
#include "io/safetensors.h"

namespace hetu {
namespace {

constexpr std::string_view kFormat = "hetu-checkpoint";
constexpr std::string_view kOneFile = "1";
constexpr std::string_view kInShards = "2";
constexpr std::string_view kDelta = "3";
constexpr std::string_view kUserPrefix = "user.";

/// Refuses a file that is no checkpoint of ours, and returns the user's part of its metadata.
Metadata read_header(Metadata metadata, const InputFile& file) {
  const std::string& version = metadata["version"];
  file.expect(metadata["format"] == kFormat, "it is no checkpoint of Hetu's. For plain weights, use load_state_dict");
  file.expect(version == kOneFile || version == kInShards || version == kDelta,
              "its format version is \"{}\", but this Hetu reads versions {} to {}. Upgrade Hetu", version, kOneFile,
              kDelta);
  file.expect(metadata.contains("checksum"), "it is damaged: it has no checksum");
  const std::string& parent = metadata["parent"];
  file.expect((version == kDelta) == !parent.empty() && parent.find('/') == std::string::npos &&
                  parent.find('\0') == std::string::npos,
              "it is damaged: only a delta has a parent, which is a file in its own folder");
  Metadata users;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kUserPrefix)) users[key.substr(kUserPrefix.size())] = value;
  }
  file.expect(metadata["user_checksum"] == (users.empty() ? "" : checksum(users)),
              "it is damaged: its metadata does not match its checksum");
  return users;
}

Lineage lineage_in(Metadata header) { return {header["id"], header["parent"], header["parent_id"]}; }

}  // namespace

Metadata checkpoint_header(bool in_shards, const Lineage& lineage, const Metadata& users) {
  Metadata header{{"format", std::string(kFormat)}, {"version", std::string(in_shards ? kInShards : kOneFile)}};
  if (!lineage.id.empty()) header["id"] = lineage.id;
  if (!lineage.parent.empty()) {
    header["version"] = kDelta;
    header["parent"] = lineage.parent;
    header["parent_id"] = lineage.parent_id;
  }
  for (const auto& [key, value] : users) header[std::string(kUserPrefix) + key] = value;
  if (!users.empty()) header["user_checksum"] = checksum(users);
  return header;
}

Metadata checkpoint_metadata(const std::filesystem::path& path) {
  wait_for_checkpoint();
  InputFile file(path);
  return read_header(SafetensorsReader(file).metadata(), file);
}

Lineage lineage_of(const std::filesystem::path& path) {
  InputFile file(path);
  const Metadata header = SafetensorsReader(file).metadata();
  read_header(header, file);
  return lineage_in(header);
}

CheckpointFile::CheckpointFile(const Peers& peers, const std::filesystem::path& path, bool in_parts)
    : file(std::make_shared<InputFile>(path)) {
  SafetensorsReader reader(*file);
  header = reader.metadata();
  users = read_header(header, *file);
  lineage = lineage_in(header);
  if (header.at("version") == kInShards || (is_delta() && header.contains("shards"))) {
    tensors = open_shards(peers, reader, *file, path);
  } else if (in_parts || is_delta()) {
    reader.verify();
    for (const auto& [name, entry] : reader.entries())
      tensors.try_emplace(name, entry.type, StoredTensor::Location{file, entry.offset});
  } else {
    for (const auto& [name, tensor] : reader.read_tensors()) tensors.try_emplace(name, tensor);
  }
}

StoredTensor& CheckpointFile::entry(const std::string& name) {
  expect(tensors.contains(name), "it is damaged, or of another model: it lacks \"{}\"", name);
  return tensors.at(name);
}

std::vector<CheckpointFile> open_with_ancestors(const Peers& peers, const std::filesystem::path& path, bool in_parts,
                                                const std::string& known) {
  std::vector<CheckpointFile> chain;
  chain.emplace_back(peers, path, in_parts);
  while (chain.back().is_delta() && (known.empty() || chain.back().lineage.parent_id != known)) {
    const Lineage child = chain.back().lineage;
    const std::filesystem::path parent = behind_links(path).parent_path() / child.parent;
    std::error_code error;
    chain.back().expect(std::filesystem::is_regular_file(parent, error),
                        "it is a delta, and needs {}, which is missing. Copy or move them together", parent.string());
    chain.back().expect(std::ssize(chain) <= kMostDeltas, "it is damaged: it ends a chain of over {} deltas",
                        kMostDeltas);
    CheckpointFile older(peers, parent, true);
    chain.back().expect(!child.parent_id.empty() && older.lineage.id == child.parent_id,
                        "it is a delta, and {} is not the checkpoint that it followed", parent.string());
    chain.push_back(std::move(older));
  }
  return chain;
}

}  // namespace hetu
