#include "train/batching.h"

#include <algorithm>
#include <numeric>

#include "core/parallel.h"

namespace hetu {

std::optional<Batching> Batching::of(std::span<const Dataloader> loaders, bool drops) {
  const auto any_says = [&](bool choice) {
    return std::ranges::any_of(loaders, [&](const Dataloader& each) { return each.options().drop_last == choice; });
  };
  Batching batching{.samples = 0,
                    .batch_size = 0,
                    .drops_last = any_says(true) || (drops && !any_says(false)),
                    .shuffles = loaders.front().options().shuffle};
  const auto count_of = [&](const Dataloader& loader) {
    const bool drops_own = loader.options().drop_last.value_or(batching.drops_last);
    return drops_own ? loader.rows() / loader.batch_size() : ceil_div(loader.rows(), loader.batch_size());
  };
  const int64_t count = count_of(loaders.front());
  for (const Dataloader& loader : loaders) {
    if (count_of(loader) != count) return std::nullopt;
    batching.samples = std::gcd(batching.samples, loader.rows());
    batching.batch_size = std::gcd(batching.batch_size, loader.batch_size());
  }
  // Of loaders that are not in proportion, all that is known is that their batches belong together.
  if (!std::ranges::all_of(loaders, [&](const Dataloader& loader) { return batching.fits(loader); })) {
    batching.samples = count;
    batching.batch_size = 1;
  }
  return batching;
}

bool Batching::fits(const Dataloader& loader) const {
  return loader.batch_size() % batch_size == 0 && loader.rows() % samples == 0 &&
         loader.rows() / samples == rows_per_sample(loader);
}

int64_t Batching::global_size(EpochPoint point) const {
  const int64_t left = samples - point.samples;
  const bool lends = avoids_empty_parts && !drops_last && left > global_size() && left >= 2 * replicas;
  return std::min(global_size(), lends ? left - replicas : left);
}

int64_t Batching::batch_num() const {
  return std::max(longest_epoch, drops_last ? samples / global_size() : ceil_div(samples, global_size()));
}

EpochPoint Batching::settled(EpochPoint point) const {
  return samples - point.samples < (drops_last ? global_size() : 1) ? EpochPoint{point.epoch + 1} : point;
}

EpochPoint Batching::after(EpochPoint point, int64_t batches) const {
  for (; batches > 0; --batches) {
    point.samples += global_size(point);
    point = settled(point);
  }
  return point;
}

BatchSpan Batching::own_batch(EpochPoint point) const {
  const int64_t each = global_size(point) / replicas;
  const int64_t spare = global_size(point) % replicas;
  const bool in_turns = point.blocks > 1;
  point.samples += in_turns ? replica : replica * each + std::min(replica, spare);
  return {point, each + (replica < spare ? 1 : 0), in_turns ? replicas : 1};
}

}  // namespace hetu
