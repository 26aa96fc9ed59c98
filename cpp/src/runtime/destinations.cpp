#include "runtime/destinations.h"

#include <algorithm>

namespace hetu {
namespace {

bool may_fail(const Step& step) {
  return step.primitive->kind == PrimitiveKind::Control || step.primitive->communicates ||
         step.primitive->explain_fault != nullptr;
}

bool overlaps(const Tensor& tensor, const void* data, size_t bytes) {
  const auto own = reinterpret_cast<uintptr_t>(tensor.data());
  const auto other = reinterpret_cast<uintptr_t>(data);
  return own - other < bytes || other - own < tensor.bytes();
}

}  // namespace

bool suit_results(std::span<const Tensor> destinations, const CachedPlan& cached, const BoundFeeds& feeds) {
  constexpr uintptr_t kAlignment = 64;
  const auto is_dense = [](const FetchForm& form) { return form.kind == FetchForm::Kind::Dense; };
  if (destinations.empty() || destinations.size() != cached.forms.size() ||
      !std::ranges::all_of(cached.forms, is_dense) || std::ranges::any_of(cached.plan.steps, may_fail)) {
    return false;
  }
  const auto count_over = [&](const void* data, size_t bytes) {
    return std::ranges::count_if(destinations, [&](const Tensor& tensor) { return overlaps(tensor, data, bytes); });
  };
  const auto is_apart = [&](const Tensor& tensor) { return count_over(tensor.data(), tensor.bytes()) == 0; };
  const auto suits = [&](const Region& region) {
    const auto slot = static_cast<size_t>(region.slot);
    if (region.storage == Storage::State) return is_apart(region.tensor);
    if (region.storage == Storage::Feed)
      return region.type.csr || count_over(feeds.addresses[slot], region.type.bytes()) == 0;
    if (region.storage != Storage::Result) return true;
    const Tensor& tensor = destinations[slot];
    return tensor.defined() && tensor.type() == region.type && tensor.device() == region.device &&
           reinterpret_cast<uintptr_t>(tensor.data()) % kAlignment == 0 &&
           count_over(tensor.data(), tensor.bytes()) == 1;
  };
  return std::ranges::all_of(cached.plan.regions, suits) &&
         std::ranges::all_of(feeds.matrices, [&](const CsrMatrix& matrix) {
    return is_apart(matrix.values) && is_apart(matrix.row_starts) && is_apart(matrix.column_indices);
  });
}

}  // namespace hetu
