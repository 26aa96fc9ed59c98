#include "runtime/job/feed_types.h"

#include <algorithm>
#include <utility>

#include "hetu/core/communicator.h"

namespace hetu {
namespace {

// The dtype, whether it is sparse, the rank and the extents.
constexpr int64_t kHeader = 3;
constexpr int64_t kWords = kHeader + kMaxRank;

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
                      std::span<std::vector<FeedType>* const> micro_batches) {
  const Communicator group = Communicator::group(involved);
  const Tensor own = Tensor::full({1, std::ssize(micro_batches), std::ssize(slots), kWords}, 0, DType::Int64);
  int64_t* words = own.values<int64_t>().data();
  for (const std::vector<FeedType>* types : micro_batches) {
    for (const FeedType& fed : *types) encode(fed.type, std::exchange(words, words + kWords));
  }
  const Tensor all = group.all_gather(own);
  for (size_t batch = 0; batch < micro_batches.size(); ++batch) {
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      const auto type_on = [&](int rank) {
        const Tensor theirs = all.rows(std::ranges::find(involved, rank) - involved.begin(), 1);
        return decode(&theirs.values<int64_t>()[(batch * slots.size() + slot) * kWords]);
      };
      const ProcessGroup& owners = slots[slot].owners;
      for (const int owner : owners) {
        const TensorType& type = (*micro_batches[batch])[slot].type = type_on(owners.front());
        require(type_on(owner) == type, ErrorKind::Shape,
                "{}: rank {} was fed {}, but rank {} {}. They must be fed alike", *slots[slot].node, owners.front(),
                type, owner, type_on(owner));
      }
    }
  }
}

}  // namespace hetu
