// Changes to safetensors files that keep their lengths and checksums true, and so reach the code behind those checks.
// An input is still a real file, which Python can load too.
#pragma once

#include <functional>
#include <random>
#include <span>

#include "hetu/runtime/executor.h"

namespace hetu::fuzz {

class Choices {
 public:
  explicit Choices(unsigned seed) : engine_(seed) {}

  size_t below(size_t count) { return engine_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }

  template <class Items>
  auto& among(Items& items) {
    return *std::next(std::begin(items),
                      static_cast<ptrdiff_t>(below(static_cast<size_t>(std::ranges::distance(items)))));
  }

  // Mostly small, and sometimes extreme.
  int64_t integer();
  double number();

  /// Up to 4 axes of up to 4.
  Shape shape();

  /// Of small whole numbers, which can pass for ids and sizes.
  Tensor tensor(const Shape& shape, DType dtype);

 private:
  std::mt19937 engine_;
};

struct Content {
  StateDict tensors;
  Metadata metadata;
};

Tensor tensor_of(std::string_view bytes);
std::string_view bytes_of(const Tensor& tensor);

/// Changes a name, a type, a value or the bytes of a tensor, or the metadata.
void change_content(Content& content, Choices& choices);

using Change = std::function<void(Content&, Choices&)>;

/// Does the work of `LLVMFuzzerCustomMutator`. Sometimes it leaves out `change`, and damages the file's very bytes.
size_t mutate_file(std::span<uint8_t> room, size_t size, unsigned seed, const Change& change);

}  // namespace hetu::fuzz
