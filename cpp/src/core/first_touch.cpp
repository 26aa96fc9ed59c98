#include "core/first_touch.h"

#include <system_error>
#include <thread>
#include <vector>

#include "core/parallel.h"
#include "hetu/core/settings.h"

namespace hetu {
namespace {

constexpr int64_t kSmallestPage = 4096;
constexpr int64_t kPagesWorthAThread = 64;

void touch(char* bytes, Range pages) {
  for (int64_t page = pages.begin; page < pages.end; ++page) bytes[page * kSmallestPage] = 0;
}

}  // namespace

Tensor resident_tensor(const TensorType& type, Device device) {
  Tensor tensor = Tensor::empty(type.shape, type.dtype, device);
  const int64_t pages = static_cast<int64_t>(tensor.bytes()) / kSmallestPage;
  const int parts = parts_for(pages, kPagesWorthAThread, num_threads());
  if (parts == 1 || !tensor.device().is_cpu()) return tensor;
  // Not the team, whose threads would stay: a program may well fork after merely building a graph.
  std::vector<std::jthread> helpers;
  auto* bytes = static_cast<char*>(tensor.data());
  try {
    for (int part = 1; part < parts; ++part) helpers.emplace_back(touch, bytes, share_of(pages, part, parts));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the pages then come when they are written
  }
  touch(bytes, share_of(pages, 0, parts));
  return tensor;
}

}  // namespace hetu
