// A .npy file, as `Executor::load` reads it.
#include <cstring>

#include "fuzzer.h"
#include "io/npy.h"

namespace hetu::fuzz {
namespace {

std::string written(const Tensor& tensor) {
  const std::filesystem::path path = scratch_folder() / "written.npy";
  AtomicFile file(path);
  write_npy(file, tensor.type(), [&](const Box&) { return tensor; });
  file.close();
  file.publish();
  return read_file(path);
}

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  return text.replace(text.find(old), old.size(), with);
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> files;
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16, DType::Int64, DType::Bool}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{2, 3, 2}}) {
      const std::string file = written(Tensor::full(shape, 1, dtype));
      files.insert(files.end(), {file, replaced(file, "False", "True "), replaced(file, "'<", "'>")});
    }
  }
  return files;
}

void try_input(std::string_view bytes) {
  StoredTensor stored = open_npy(write_scratch("input.npy", bytes));
  const Tensor whole = stored.read();
  check(whole.type() == stored.type() && whole.bytes() <= bytes.size(),
        "the tensor is not the one that the file holds");
  whole.to(DType::Float32);
  if (whole.shape().empty()) return;
  // As the second of two workers reads it.
  const Box rows = Box::whole(whole.shape()).share(1, 2);
  const Tensor part = stored.read(rows);
  check(std::memcmp(part.data(), whole.rows(rows.begin[0], rows.size[0]).data(), part.bytes()) == 0,
        "a part differs from the whole");
}

}  // namespace hetu::fuzz
