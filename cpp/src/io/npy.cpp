#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace hetu {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kComment = " # ";
constexpr size_t kMaxNpyHeaderBytes = 65535;

/// Such as "f4". NumPy has none for bfloat16.
std::string type_code(const DTypeInfo& info) {
  return info.kind == DTypeKind::BFloat ? "" : info.name.front() + std::to_string(info.bytes);
}

/// The text between `open` and `close` after `key`, in the header's Python dictionary.
std::string_view field(const InputFile& file, std::string_view header, std::string_view key, char open, char close) {
  const size_t colon = header.find(':', header.find(key));
  const size_t begin = header.find(open, colon);
  const size_t end = begin == std::string_view::npos ? begin : header.find(close, begin + 1);
  file.expect(end != std::string_view::npos, "it is damaged: its header has no {}", key);
  return header.substr(begin + 1, end - begin - 1);
}

Shape parse_shape(const InputFile& file, std::string_view text) {
  Shape shape;
  for (size_t next = text.find_first_not_of(", L"); next != std::string_view::npos;) {
    int64_t extent = 0;
    const auto [end, error] = std::from_chars(text.data() + next, text.data() + text.size(), extent);
    file.expect(error == std::errc() && extent >= 0, "it is damaged: its shape is invalid");
    file.expect(shape.rank() < kMaxRank, "it has more than {} axes", kMaxRank);
    shape.push_back(extent);
    next = text.find_first_not_of(", L", static_cast<size_t>(end - text.data()));
  }
  try {
    shape.elements();
  } catch (const Error& error) {
    file.expect(false, "it is damaged: {}", error.what());
  }
  return shape;
}

Tensor from_column_major(const Tensor& stored) {
  Tensor result = Tensor::empty(stored.shape(), stored.dtype());
  const Shape& shape = stored.shape();
  const Shape strides = dense_strides(shape);
  const size_t size = size_of(stored.dtype());
  for (int64_t position = 0, count = stored.elements(); position < count; ++position) {
    int64_t target = 0;
    for (int64_t axis = 0, rest = position; axis < shape.rank(); rest /= shape[axis++]) {
      target += rest % shape[axis] * strides[axis];
    }
    std::memcpy(static_cast<char*>(result.data()) + static_cast<size_t>(target) * size,
                static_cast<const char*>(stored.data()) + static_cast<size_t>(position) * size, size);
  }
  return result;
}

}  // namespace

void write_npy(AtomicFile& file, const TensorType& type, const std::function<Tensor(const Box&)>& read,
               std::string_view comment) {
  const DType dtype = type.dtype == DType::BFloat16 ? DType::Float32 : type.dtype;
  std::string extents;
  for (const int64_t extent : type.shape) extents += message("{},", extent);
  std::string header =
      message("{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }", type_code(info_of(dtype)), extents);
  if (!comment.empty()) header.append(kComment).append(comment);
  const size_t preamble = kMagic.size() + 4;
  header.resize((preamble + header.size()) / 64 * 64 + 63 - preamble, ' ');
  header += '\n';
  const std::array<uint16_t, 2> version_and_length{1, static_cast<uint16_t>(header.size())};
  file.write(kMagic.data(), kMagic.size());
  file.write(version_and_length.data(), 4);
  file.write(header.data(), header.size());
  for (const Box& run : Box::whole(type.shape).runs(dtype)) {
    const Tensor host = read(run).to(cpu()).to(dtype);
    file.write(host.data(), host.bytes());
  }
}

StoredTensor open_npy(const std::filesystem::path& path, std::string* comment) {
  const auto opened = std::make_shared<InputFile>(path);
  InputFile& file = *opened;
  file.expect(file.read_text(kMagic.size()) == kMagic, "it is no .npy file");
  const int version = static_cast<unsigned char>(file.read_text(2).front());
  file.expect(version >= 1 && version <= 3, "its .npy version, {}, is unknown", version);
  uint32_t length = 0;
  file.read(&length, version == 1 ? 2 : 4);
  file.expect(length <= kMaxNpyHeaderBytes, "its header is longer than {} bytes", kMaxNpyHeaderBytes);
  const std::string header = file.read_text(length);
  if (const size_t mark = header.find(kComment); comment != nullptr && mark != std::string::npos) {
    *comment = header.substr(mark + kComment.size());
    comment->erase(comment->find_last_not_of(" \n") + 1);
  }

  const std::string_view code = field(file, header, "descr", '\'', '\'');
  // A structured dtype begins with the name of a field.
  const bool is_plain = code.find_first_of("<>|=") == 0 && code.size() == 3;
  const auto* known = is_plain ? std::ranges::find(kDTypes, code.substr(1), type_code) : kDTypes.end();
  file.expect(known != kDTypes.end(), "its dtype is none of Hetu's");
  const DType dtype = known->dtype;
  const Shape shape = parse_shape(file, field(file, header, "shape", '(', ')'));
  const size_t bytes = TensorType{dtype, shape}.bytes();
  file.expect(bytes <= file.bytes_left(), "it is truncated: {} of its {} bytes of data are left", file.bytes_left(),
              bytes);

  const bool column_major = field(file, header, "fortran_order", ':', ',').find("True") != std::string_view::npos;
  if (!column_major && code.front() != '>') return {{dtype, shape}, StoredTensor::Location{opened, file.position()}};

  const Tensor tensor = Tensor::empty(shape, dtype);
  file.read(tensor.data(), tensor.bytes());
  if (code.front() == '>') {
    char* const end = static_cast<char*>(tensor.data()) + tensor.bytes();
    for (auto* element = static_cast<char*>(tensor.data()); element != end; element += size_of(dtype)) {
      std::reverse(element, element + size_of(dtype));
    }
  }
  return StoredTensor(column_major ? from_column_major(tensor) : tensor);
}

}  // namespace hetu
