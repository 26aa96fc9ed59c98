#include "core/first_touch.h"

#include "core/parallel.h"
#include "hetu/core/settings.h"

namespace hetu {
namespace {

constexpr int64_t kSmallestPage = 4096;
constexpr int64_t kPagesWorthAThread = 32;

}  // namespace

Tensor resident_tensor(const TensorType& type, Device device) {
  Tensor tensor = Tensor::empty(type.shape, type.dtype, device);
  const int64_t pages = static_cast<int64_t>(tensor.bytes()) / kSmallestPage;
  const int parts = parts_for(pages, kPagesWorthAThread, num_threads());
  if (parts == 1 || !tensor.device().is_cpu()) return tensor;
  parallel_for(pages, parts, [bytes = static_cast<char*>(tensor.data())](Range range) {
    for (int64_t page = range.begin; page < range.end; ++page) bytes[page * kSmallestPage] = 0;
  });
  return tensor;
}

}  // namespace hetu
