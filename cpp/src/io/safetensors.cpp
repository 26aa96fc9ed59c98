#include "io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <utility>

#include "io/box.h"
#include "io/checksum.h"
#include "io/json_reader.h"

namespace hetu {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr size_t kMaxHeaderBytes = 100'000'000;
constexpr size_t kCacheLineBytes = 64;

/// Such as "BF16".
std::string dtype_name(const DTypeInfo& info) {
  std::string name(info.name);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

void add_label(Checksum& sum, const std::string& name, const TensorType& type) {
  const std::string label = name + type.str();
  sum.add(label.data(), label.size());
}

std::string checksum(const StateDict& tensors) {
  Checksum sum;
  for (const auto& [name, tensor] : tensors) {
    add_label(sum, name, tensor.type());
    sum.add(tensor.to(cpu()).data(), tensor.bytes());
  }
  return std::to_string(sum.value);
}

SafetensorsReader::Entry entry_of(const Json& item) {
  const auto field = [&](const char* name) -> const Json& {
    require(item.contains(name), ErrorKind::Value, "it has no {}", name);
    return item[name];
  };
  const std::string dtype = text_of(field("dtype"));
  const auto* known = std::ranges::find(kDTypes, dtype, dtype_name);
  require(known != kDTypes.end(), ErrorKind::Value, "it has the unsupported dtype {}", dtype);
  const TensorType type{known->dtype, Shape(list_of(field("shape"), integer_of))};
  const std::vector<int64_t> ends = list_of(field("data_offsets"), integer_of);
  require(
      ends.size() == 2 && ends[0] >= 0 && ends[0] <= ends[1] && static_cast<size_t>(ends[1] - ends[0]) == type.bytes(),
      ErrorKind::Value, "it has the wrong size");
  return {type, static_cast<size_t>(ends[0])};
}

/// With the length before it, and the names in the order of their bytes.
std::pair<std::string, std::vector<std::string>> header_of(const std::map<std::string, TensorType>& types,
                                                           const Metadata& metadata, size_t least_bytes = 0) {
  // Whole cache lines come first, and then wider elements, which keeps every tensor aligned for readers that map it.
  std::vector<std::string> order;
  order.reserve(types.size());
  for (const auto& [name, type] : types) order.push_back(name);
  std::ranges::stable_sort(order, std::greater(), [&](const auto& name) {
    const TensorType& type = types.at(name);
    return std::pair(type.bytes() % kCacheLineBytes == 0, size_of(type.dtype));
  });

  require(metadata.size() < kMaxItemValues, ErrorKind::Value, "cannot save metadata of {} keys or more",
          kMaxItemValues);
  Json header{{"__metadata__", metadata}};
  size_t offset = 0;
  for (const std::string& name : order) {
    const TensorType& type = types.at(name);
    header[name] = {{"dtype", dtype_name(info_of(type.dtype))},
                    {"shape", std::vector(type.shape.begin(), type.shape.end())},
                    {"data_offsets", {offset, offset + type.bytes()}}};
    offset += type.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail(ErrorKind::Value, "cannot save a name or metadata that is not UTF-8: {}", error.what());
  }
  text.resize(std::max(text.size() + sizeof(uint64_t), least_bytes) - sizeof(uint64_t), ' ');
  text.append((kCacheLineBytes - (sizeof(uint64_t) + text.size()) % kCacheLineBytes) % kCacheLineBytes, ' ');
  const uint64_t length = text.size();
  require(length <= kMaxHeaderBytes, ErrorKind::Value, "cannot save: the names and metadata take more than {} bytes",
          kMaxHeaderBytes);
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  return {std::move(text), std::move(order)};
}

}  // namespace

std::string checksum(const Metadata& metadata) {
  Checksum sum;
  // The NUL that ends each string keeps them apart.
  for (const auto& [key, value] : metadata) sum.add(key.c_str(), key.size() + 1).add(value.c_str(), value.size() + 1);
  return std::to_string(sum.value);
}

std::vector<std::string> write_safetensors_header(AtomicFile& file, const std::map<std::string, TensorType>& types,
                                                  const Metadata& metadata) {
  auto [text, order] = header_of(types, metadata);
  file.write(text.data(), text.size());
  return std::move(order);
}

void write_safetensors(AtomicFile& file, const StateDict& tensors, Metadata metadata) {
  StoredTensors stored;
  for (const auto& [name, tensor] : tensors) stored.try_emplace(name, tensor);
  write_safetensors(file, std::move(stored), std::move(metadata));
}

// The checksum goes by the names, and so the writing does. The header follows, in room for the longest checksum.
void write_safetensors(AtomicFile& file, StoredTensors tensors, Metadata metadata) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : tensors) types[name] = tensor.type();
  metadata["checksum"] = std::to_string(UINT64_MAX);
  const auto [room, order] = header_of(types, metadata);
  std::map<std::string_view, size_t> offsets;
  size_t end = room.size();
  for (const std::string& name : order) offsets[name] = std::exchange(end, end + types.at(name).bytes());

  Checksum sum;
  for (auto& [name, tensor] : tensors) {
    add_label(sum, name, tensor.type());
    file.seek(offsets.at(name));
    for (const Box& run : Box::whole(tensor.type().shape).runs(tensor.type().dtype)) {
      const Tensor values = tensor.read(run);
      sum.add(values.data(), values.bytes());
      file.write(values.data(), values.bytes());
    }
  }
  metadata["checksum"] = std::to_string(sum.value);
  const std::string header = header_of(types, metadata, room.size()).first;
  file.seek(0);
  file.write(header.data(), header.size());
}

SafetensorsReader::SafetensorsReader(InputFile& file) : file_(file) {
  uint64_t length = 0;
  file.read(&length, sizeof length);
  file.expect(length <= kMaxHeaderBytes, "it is no safetensors file, or its header is longer than {} bytes",
              kMaxHeaderBytes);
  const std::string header = file.read_text(length);
  try {
    read_json_object(header, 1, [this](const std::string& name, size_t, const Json& item) {
      try {
        if (name != "__metadata__") entries_[name] = entry_of(item);
        else
          for (const auto& [key, value] : fields_of(item)) metadata_[key] = text_of(value);
      } catch (const Error& error) {
        throw error.about(message("\"{}\"", name));
      }
    });
  } catch (const Error& error) {
    file.expect(false, "it is damaged, or no safetensors file: {}", error.what());
  }

  std::vector<std::tuple<size_t, size_t, std::string_view>> extents;
  extents.reserve(entries_.size());
  for (auto& [name, entry] : entries_) {
    extents.emplace_back(entry.offset, entry.offset + entry.type.bytes(), name);
    entry.offset += file.position();
  }
  std::ranges::sort(extents);
  size_t end = 0;
  for (const auto& [first, last, name] : extents) {
    file.expect(first == end, "it is damaged: \"{}\" does not follow the tensor before it", name);
    end = last;
  }
  file.expect(end <= file.bytes_left(), "it is truncated: {} of its {} bytes of data are left", file.bytes_left(), end);
  file.expect(end == file.bytes_left(), "it is damaged: {} bytes follow its last tensor", file.bytes_left() - end);
}

void SafetensorsReader::expect_checksum(const std::string& actual) const {
  const auto recorded = metadata_.find("checksum");
  file_.expect(recorded == metadata_.end() || recorded->second == actual,
               "it is damaged: its content does not match its checksum");
}

StateDict SafetensorsReader::read_tensors(bool (*maps)(const TensorType&)) {
  StateDict tensors;
  std::shared_ptr<void> mapping;
  for (const auto& [name, entry] : entries_) {
    if (maps != nullptr && maps(entry.type) && entry.offset % kCacheLineBytes == 0) {
      if (!mapping) mapping = file_.map();
      void* data = static_cast<char*>(mapping.get()) + entry.offset;
      tensors[name] = Tensor::wrap(data, entry.type.shape, entry.type.dtype, cpu(), mapping);
      continue;
    }
    const Tensor& tensor = tensors[name] = Tensor::empty(entry.type.shape, entry.type.dtype);
    file_.seek(entry.offset);
    file_.read(tensor.data(), tensor.bytes());
  }
  if (metadata_.contains("checksum")) expect_checksum(checksum(tensors));
  return tensors;
}

void SafetensorsReader::verify() {
  Checksum sum;
  for (const auto& [name, entry] : entries_) {
    add_label(sum, name, entry.type);
    file_.seek(entry.offset);
    for (const Box& run : Box::whole(entry.type.shape).runs(entry.type.dtype)) {
      const Tensor values = Tensor::empty(run.size, entry.type.dtype);
      file_.read(values.data(), values.bytes());
      sum.add(values.data(), values.bytes());
    }
  }
  expect_checksum(std::to_string(sum.value));
}

}  // namespace hetu
