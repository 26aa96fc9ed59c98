#include "parallel/spread.h"

#include <algorithm>

namespace hetu {

void for_each_run(const Share& share, const Shape& whole, const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  int outer = whole.rank();
  while (outer > 0 && share.size[outer - 1] == whole[outer - 1]) --outer;
  const int64_t length = share.size.slice(std::max(outer - 1, 0)).elements();
  const Shape strides = dense_strides(whole);
  for (int64_t first = 0; first < share.size.elements(); first += length) {
    int64_t place = 0;
    int64_t rest = first;
    for (int axis = whole.rank(); axis-- > 0; rest /= share.size[axis]) {
      place += (share.begin[axis] + rest % share.size[axis]) * strides[axis];
    }
    visit(place, first, length);
  }
}

Spread Spread::copies(const Team& team, const Shape& shape) {
  return pieces(team, shape, Shape::filled(shape.rank(), 1));
}

Spread Spread::pieces(const Team& team, const Shape& shape, const Shape& parts) {
  Spread spread;
  for (const int rank : team) {
    Share share{rank, shape, shape};
    int64_t piece = std::ssize(spread.shares);
    for (int axis = shape.rank(); axis-- > 0; piece /= parts[axis]) {
      const int64_t index = piece % parts[axis];
      const int64_t length = shape[axis] / parts[axis];
      share.begin[axis] = index * length;
      share.size[axis] = index + 1 == parts[axis] ? shape[axis] - index * length : length;
    }
    spread.shares.push_back(share);
  }
  return spread;
}

const Share* Spread::of(int rank) const {
  const auto found = std::ranges::find(shares, rank, &Share::rank);
  return found == shares.end() ? nullptr : &*found;
}

int Spread::copy_number(const Share& share) const {
  return static_cast<int>(std::count_if(shares.data(), of(share.rank), [&](const Share& other) {
    return other.term == share.term && other.same_box(share);
  }));
}

Spread Spread::collapsed_to(const Shape& shape) const {
  Spread spread = *this;
  for (Share& share : spread.shares) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1) continue;
      share.begin[axis] = 0;
      share.size[axis] = 1;
    }
  }
  return spread;
}

Team Spread::team() const {
  Team ranks;
  for (const Share& share : shares) ranks.push_back(share.rank);
  return ranks;
}

bool Spread::partial() const {
  return std::ranges::any_of(shares, [](const Share& share) { return share.term != 0; });
}

}  // namespace hetu
