#include "runtime/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

namespace hetu {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr size_t kMaxHeaderBytes = 100'000'000;
constexpr int kMaxNesting = 3;

// In the order of DType.
constexpr std::array<std::string_view, 8> kDTypeNames{"F32", "F64", "F16", "BF16", "I32", "I64", "U8", "BOOL"};

// Each step is invertible, so no change to a single word goes unnoticed.
uint64_t mix(uint64_t sum, const void* data, size_t bytes) {
  const auto absorb = [&](uint64_t word) { sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15U, 29); };
  const auto* next = static_cast<const char*>(data);
  for (; bytes >= 8; next += 8, bytes -= 8) {
    uint64_t word = 0;
    std::memcpy(&word, next, 8);
    absorb(word);
  }
  for (; bytes > 0; --bytes) absorb(static_cast<unsigned char>(*next++));
  return sum;
}

std::string checksum(const StateDict& tensors) {
  uint64_t sum = 1;
  for (const auto& [name, tensor] : tensors) {
    const std::string label = name + tensor.type().str();
    sum = mix(mix(sum, label.data(), label.size()), tensor.to(cpu()).data(), tensor.bytes());
  }
  return std::to_string(sum);
}

}  // namespace

std::string checksum(const Metadata& metadata) {
  uint64_t sum = 1;
  // The NUL that ends each string keeps them apart.
  for (const auto& [key, value] : metadata)
    sum = mix(mix(sum, key.c_str(), key.size() + 1), value.c_str(), value.size() + 1);
  return std::to_string(sum);
}

void write_safetensors(AtomicFile& file, const StateDict& tensors, Metadata metadata) {
  // Wider elements come first, which keeps every tensor aligned for readers that map the file.
  std::vector<const StateDict::value_type*> order;
  for (const auto& item : tensors) order.push_back(&item);
  std::ranges::stable_sort(order, std::greater(), [](const auto* item) { return size_of(item->second.dtype()); });

  metadata["checksum"] = checksum(tensors);
  Json header{{"__metadata__", metadata}};
  size_t offset = 0;
  for (const auto* item : order) {
    const Tensor& tensor = item->second;
    header[item->first] = {{"dtype", kDTypeNames[static_cast<size_t>(tensor.dtype())]},
                           {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail(ErrorKind::Value, "cannot save a name or metadata that is not UTF-8: {}", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  require(length <= kMaxHeaderBytes, ErrorKind::Value, "cannot save: the names and metadata take more than {} bytes",
          kMaxHeaderBytes);
  file.write(&length, sizeof length);
  file.write(text.data(), text.size());
  for (const auto* item : order) file.write(item->second.to(cpu()).data(), item->second.bytes());
}

SafetensorsReader::SafetensorsReader(InputFile& file) : file_(file) {
  uint64_t length = 0;
  file.read(&length, sizeof length);
  file.expect(length <= kMaxHeaderBytes, "it is no safetensors file");
  try {
    parse(file.read_text(length));
  } catch (const Json::exception& error) {
    // What the parser quotes from the file may be no text at all.
    file.expect(false, "it is damaged, or no safetensors file (JSON error {})", error.id);
  } catch (const Error& error) {
    file.expect(error.kind() == ErrorKind::Io, "it is damaged: {}", error.what());
    throw;
  }

  std::ranges::sort(entries_, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  size_t end = 0;
  for (const Entry& entry : entries_) {
    file.expect(entry.begin == end, "it is damaged: \"{}\" does not follow the tensor before it", entry.name);
    end = entry.end;
  }
  file.expect(end <= file.bytes_left(), "it is truncated: {} of its {} bytes of data are left", file.bytes_left(), end);
  file.expect(end == file.bytes_left(), "it is damaged: {} bytes follow its last tensor", file.bytes_left() - end);
}

void SafetensorsReader::parse(const std::string& header) {
  // A callback would check this while parsing, but makes the parser quadratic.
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < header.size(); ++i) {
    if (header[i] == '"') quoted = !quoted;
    else if (quoted) i += header[i] == '\\' ? 1 : 0;
    else if (header[i] == '[' || header[i] == '{') file_.expect(++depth <= kMaxNesting, "its header nests too deeply");
    else if (header[i] == ']' || header[i] == '}') --depth;
  }
  const Json json = Json::parse(header);
  file_.expect(json.is_object(), "it is no safetensors file");
  for (const auto& [name, item] : json.items()) {
    if (name == "__metadata__") {
      metadata_ = item.get<Metadata>();
      continue;
    }
    const auto dtype = item.at("dtype").get<std::string>();
    const auto* known = std::ranges::find(kDTypeNames, dtype);
    file_.expect(known != kDTypeNames.end(), "\"{}\" has the unsupported dtype {}", name, dtype);
    const TensorType type{static_cast<DType>(known - kDTypeNames.begin()),
                          Shape(item.at("shape").get<std::vector<int64_t>>())};
    const auto [begin, end] = item.at("data_offsets").get<std::array<size_t, 2>>();
    file_.expect(begin <= end && end - begin == type.bytes(), "it is damaged: \"{}\" has the wrong size", name);
    entries_.push_back({name, type, begin, end});
  }
}

StateDict SafetensorsReader::read_tensors() {
  StateDict tensors;
  for (const Entry& entry : entries_) {
    const Tensor& tensor = tensors[entry.name] = Tensor::empty(entry.type.shape, entry.type.dtype);
    file_.read(tensor.data(), tensor.bytes());
  }
  const auto recorded = metadata_.find("checksum");
  file_.expect(recorded == metadata_.end() || recorded->second == checksum(tensors),
               "it is damaged: its content does not match its checksum");
  return tensors;
}

}  // namespace hetu
