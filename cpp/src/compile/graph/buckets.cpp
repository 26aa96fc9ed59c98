#include "compile/graph/buckets.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>

#include "hetu/core/error.h"
#include "hetu/ops/collectives.h"

namespace hetu {
namespace {

constexpr size_t kMaxBuckets = 8;

// Without a strategy. What the last bucket holds cannot overlap the backward pass, so it is small.
constexpr double kLastPercentage = 3.46;

// The rest is cut into parts of at least this size, which start on their way sooner than one would.
constexpr size_t kLeastBucketBytes = size_t{4} << 20;

// Less than this is over before a second transfer could begin.
constexpr size_t kLeastSplitBytes = size_t{256} << 10;

// A member this many times smaller than the next is its bias or the like, and is made along with it.
constexpr size_t kSlightRatio = 16;

struct Strategy {
  std::vector<int64_t> last_indices;
  std::vector<double> percentages;
};

std::mutex strategies_mutex;

Strategy& strategy_of(const Communicator& group) {
  static auto* const strategies = new std::map<int64_t, Strategy>;
  return (*strategies)[group.id()];
}

std::vector<double> default_percentages(size_t bytes) {
  if (bytes < kLeastSplitBytes) return {100};
  const size_t parts = std::clamp<size_t>(bytes / kLeastBucketBytes, 1, kMaxBuckets - 1);
  std::vector<double> percentages(parts, (100 - kLastPercentage) / static_cast<double>(parts));
  percentages.push_back(kLastPercentage);
  return percentages;
}

void require_few(size_t count) {
  require(count >= 1 && count <= kMaxBuckets, ErrorKind::Value, "a split strategy has 1 to {} segments, not {}",
          kMaxBuckets, count);
}

}  // namespace

void set_split_strategy_by_index(const Communicator& group, const std::vector<int64_t>& last_indices) {
  require_few(last_indices.size());
  require(last_indices[0] >= 0 && std::ranges::adjacent_find(last_indices, std::greater_equal()) == last_indices.end(),
          ErrorKind::Value, "the indices of a split strategy must ascend from 0 or more");
  const std::scoped_lock lock(strategies_mutex);
  strategy_of(group).last_indices = last_indices;
}

void set_split_strategy_by_size(const Communicator& group, const std::vector<double>& percentages) {
  require_few(percentages.size());
  const double total = std::accumulate(percentages.begin(), percentages.end(), 0.0);
  require(std::ranges::min(percentages) > 0 && std::abs(total - 100) < 1e-3, ErrorKind::Value,
          "the percentages of a split strategy must be above 0 and total 100, but total {}", total);
  const std::scoped_lock lock(strategies_mutex);
  strategy_of(group).percentages = percentages;
}

std::vector<bool> bucket_ends(const Communicator& group, std::span<const size_t> sizes) {
  const std::scoped_lock lock(strategies_mutex);
  const Strategy& strategy = strategy_of(group);
  std::vector<bool> ends(sizes.size());
  ends.back() = true;
  if (strategy.percentages.empty() && !strategy.last_indices.empty()) {
    for (const int64_t index : strategy.last_indices)
      ends[std::min(static_cast<size_t>(index), ends.size() - 1)] = true;
    return ends;
  }
  const size_t total = std::accumulate(sizes.begin(), sizes.end(), size_t{0});
  double border = 0;
  size_t next = 0;
  size_t bytes = 0;
  // Each bucket ends as near to its border as a member does.
  for (const double percentage : strategy.percentages.empty() ? default_percentages(total) : strategy.percentages) {
    border += percentage / 100 * static_cast<double>(total);
    while (next < sizes.size() && static_cast<double>(2 * bytes + sizes[next]) <= 2 * border) bytes += sizes[next++];
    if (next > 0) ends[next - 1] = true;
  }
  // Even if the first layer is most of the model, the others need not wait for it.
  if (strategy.percentages.empty() && total >= kLeastSplitBytes && std::ranges::count(ends, true) == 1) {
    size_t first = sizes.size() - 1;
    for (size_t largest = sizes[first]; first > 0; largest = std::max(largest, sizes[--first])) {
      if (sizes[first - 1] * kSlightRatio >= largest && largest * kSlightRatio >= total) break;
    }
    if (first > 0) ends[first - 1] = true;
  }
  return ends;
}

}  // namespace hetu
