#include "mutation.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fuzzer.h"
#include "hetu/core/error.h"
#include "hetu/runtime/front_end.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace hetu::fuzz {
namespace {

std::string mutated(std::string_view bytes) {
  std::string room = std::string(bytes) + std::string(32, ' ');
  room.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(room.data()), bytes.size(), room.size()));
  return room;
}

std::string with_changed_header(std::string_view file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const std::string header = mutated(file.substr(sizeof length, length));
  const std::string_view data = file.substr(sizeof length + length);
  length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(data);
}

void change_values(Tensor& tensor, Choices& choices) {
  if (tensor.dtype() == DType::UInt8) {
    tensor = tensor_of(mutated(bytes_of(tensor)));
  } else if (tensor.elements() > 0) {
    const auto position = static_cast<int64_t>(choices.below(static_cast<size_t>(tensor.elements())));
    tensor.reshaped({tensor.elements()})
        .rows(position, 1)
        .copy_from(Tensor::full({1}, choices.number(), DType::Float64));
  }
}

}  // namespace

int64_t Choices::integer() {
  static constexpr auto kExtremes = std::to_array<int64_t>(
      {INT64_MIN, INT32_MIN, -13, 13, 200, 1 << 20, INT32_MAX, 1LL << 32, 1LL << 52, 1LL << 62, INT64_MAX});
  if (one_in(8)) return among(kExtremes);
  return static_cast<int64_t>(one_in(2) ? below(2) + 1 : below(8)) - 1;
}

double Choices::number() {
  static constexpr auto kExtremes = std::to_array<double>({NAN, HUGE_VAL, -HUGE_VAL, 1e300, 1e-300, -0.0});
  if (one_in(8)) return among(kExtremes);
  return static_cast<double>(integer()) / (one_in(2) ? 1 : 4);
}

Shape Choices::shape() {
  Shape extents = Shape::filled(static_cast<int>(below(5)), 2);
  for (int64_t& extent : extents) extent = one_in(3) ? static_cast<int64_t>(below(5)) : extent;
  return extents;
}

Tensor Choices::tensor(const Shape& shape, DType dtype) {
  std::vector<double> values(static_cast<size_t>(shape.elements()));
  for (double& value : values) value = static_cast<double>(below(2));
  return Tensor::from(values, shape).to(dtype);
}

Tensor tensor_of(std::string_view bytes) {
  return Tensor::from(std::vector<uint8_t>(bytes.begin(), bytes.end()), {std::ssize(bytes)});
}

std::string_view bytes_of(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

void change_content(Content& content, Choices& choices) {
  auto& [tensors, metadata] = content;
  if (tensors.empty() || metadata.empty()) return;
  auto& [name, tensor] = choices.among(tensors);
  switch (choices.below(12)) {
    case 0: tensors[mutated(name)] = tensor; break;
    case 1: tensors.erase(std::string(name)); break;
    case 2: tensor = tensor.to(static_cast<DType>(choices.below(8))); break;
    case 3:
    case 4: tensor = choices.tensor(choices.shape(), tensor.dtype()); break;
    case 5: {
      auto& [key, value] = choices.among(metadata);
      if (choices.one_in(4)) metadata[mutated(key)] = value;
      else value = mutated(value);
      break;
    }
    default: change_values(tensor, choices);
  }
}

size_t mutate_file(std::span<uint8_t> room, size_t size, unsigned seed, const Change& change) {
  Choices choices(seed);
  const std::string_view old(reinterpret_cast<const char*>(room.data()), size);
  std::string file;
  try {
    const std::filesystem::path path = write_scratch("mutant", old);
    auto [tensors, metadata] = load_tensors(path);
    if (choices.one_in(10)) {
      file = choices.one_in(4) ? mutated(old) : with_changed_header(old);
    } else {
      Content content{std::move(tensors), std::move(metadata)};
      for (size_t count = 1 + choices.below(2); count > 0; --count) change(content, choices);
      save_tensors(path, content.tensors, content.metadata);
      file = read_file(path);
    }
  } catch (const Error&) {
    file = mutated(old);
  }
  if (file.size() > room.size()) return size;
  std::ranges::copy(file, room.begin());
  return file.size();
}

}  // namespace hetu::fuzz
