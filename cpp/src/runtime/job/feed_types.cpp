#include "runtime/job/feed_types.h"

#include <algorithm>

#include "hetu/core/communicator.h"
#include "io/checksum.h"

namespace hetu {
namespace {

// The dtype, whether it is sparse, the rank, the digest and the extents.
constexpr int64_t kDigest = 3;
constexpr int64_t kHeader = 4;
constexpr int64_t kWords = kHeader + kMaxRank;

/// Of some elements from all over the feed, so that a large one costs no more. 0 if there are none to read.
int64_t sample_digest(const FeedType& fed, const void* address) {
  constexpr size_t kSamples = 256;
  if (fed.type.csr || !fed.device.is_cpu() || fed.type.bytes() == 0) return 0;
  const auto count = static_cast<size_t>(fed.type.shape.elements());
  const size_t width = size_of(fed.type.dtype);
  Checksum sum;
  for (size_t i = 0; i < count; i += (count / kSamples) | 1)
    sum.add(static_cast<const char*>(address) + i * width, width);
  return static_cast<int64_t>(sum.value);
}

void encode(const TensorType& type, int64_t* words) {
  words[0] = static_cast<int64_t>(type.dtype);
  words[1] = type.csr ? 1 : 0;
  words[2] = type.shape.rank();
  std::ranges::copy(type.shape, words + kHeader);
}

TensorType decode(const int64_t* words) {
  return {static_cast<DType>(words[0]), Shape(std::span(words + kHeader, static_cast<size_t>(words[2]))),
          words[1] != 0};
}

}  // namespace

void share_feed_types(const ProcessGroup& involved, const std::vector<FedNode>& slots,
                      std::span<const FedSlots> micro_batches) {
  const Communicator group = Communicator::group(involved);
  const Tensor own = Tensor::full({1, std::ssize(micro_batches), std::ssize(slots), kWords}, 0, DType::Int64);
  int64_t* words = own.values<int64_t>().data();
  for (const auto& [types, addresses] : micro_batches) {
    for (size_t slot = 0; slot < slots.size(); ++slot, words += kWords) {
      const ProcessGroup& owners = slots[slot].owners;
      encode((*types)[slot].type, words);
      if (owners.size() > 1 && std::ranges::count(owners, involved[static_cast<size_t>(group.rank())]) > 0)
        words[kDigest] = sample_digest((*types)[slot], addresses[slot]);
    }
  }
  const Tensor all = group.all_gather(own);
  for (size_t batch = 0; batch < micro_batches.size(); ++batch) {
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      const auto words_of = [&](int rank) {
        const Tensor theirs = all.rows(std::ranges::find(involved, rank) - involved.begin(), 1);
        return &theirs.values<int64_t>()[(batch * slots.size() + slot) * kWords];
      };
      const auto type_on = [&](int rank) { return decode(words_of(rank)); };
      const ProcessGroup& owners = slots[slot].owners;
      for (const int owner : owners) {
        const TensorType& type = (*micro_batches[batch].types)[slot].type = type_on(owners.front());
        require(type_on(owner) == type, ErrorKind::Shape,
                "{}: rank {} was fed {}, but rank {} {}. They must be fed alike", *slots[slot].node, owners.front(),
                type, owner, type_on(owner));
        const int64_t first = words_of(owners.front())[kDigest];
        const int64_t other = words_of(owner)[kDigest];
        require(first == other || first == 0 || other == 0, ErrorKind::Value,
                "{}: ranks {} and {} were fed different values, but they divide the work on one batch. Feed them the "
                "same, and seed whatever draws or shuffles it",
                *slots[slot].node, owners.front(), owner);
      }
    }
  }
}

}  // namespace hetu
