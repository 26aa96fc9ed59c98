#include "parallel/mesh.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

namespace hetu {

Mesh::Mesh(const ProcessGroup& ranks) {
  static const auto* const nobody = new ProcessGroup;
  static auto* const mutex = new std::mutex;
  static auto* const known = new std::map<ProcessGroup, bool>;
  ranks_ = nobody;
  if (ranks.empty()) return;
  const std::scoped_lock lock(*mutex);
  const auto [entry, is_new] = known->try_emplace(ranks);
  if (is_new) entry->second = std::ranges::adjacent_find(ranks, [](int a, int b) { return b != a + 1; }) == ranks.end();
  ranks_ = &entry->first;
  is_range_ = entry->second;
}

Mesh Mesh::range(int first, int size) {
  ProcessGroup ranks(static_cast<size_t>(size));
  std::iota(ranks.begin(), ranks.end(), first);
  return Mesh(ranks);
}

int Mesh::place_of(int rank) const {
  const int place =
      is_range_ ? rank - rank_at(0) : static_cast<int>(std::ranges::find(ranks(), rank) - ranks().begin());
  return place < size() ? place : -1;
}

bool Mesh::has_block(const Mesh& part) const {
  if (part == *this) return true;
  if (!is_range_ || !part.is_range_ || size() % part.size() != 0) return false;
  const int place = place_of(part.rank_at(0));
  return place >= 0 && place % part.size() == 0;
}

bool MeshAxis::is_apart_from(MeshAxis other) const {
  if (is_time() || other.is_time()) return is_time() != other.is_time();
  return stride % (other.stride * other.size) == 0 || other.stride % (stride * size) == 0;
}

ProcessGroup group_along(const Mesh& mesh, int place, const std::vector<MeshAxis>& axes) {
  ProcessGroup members{place};
  for (const MeshAxis axis : axes) {
    ProcessGroup more;
    for (int index = 0; index < axis.size; ++index) {
      for (const int member : members) more.push_back(member + (index - axis.index_of(place)) * axis.stride);
    }
    members = std::move(more);
  }
  for (int& member : members) member = mesh.rank_at(member);
  return members;
}

}  // namespace hetu
