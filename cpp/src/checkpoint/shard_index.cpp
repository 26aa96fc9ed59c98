#include "checkpoint/shard_index.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "hetu/core/error.h"

namespace hetu {
namespace {

using Piece = ShardIndex::Piece;

class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view take(int64_t count) {
    require(count <= std::ssize(rest_), ErrorKind::Io, "its list of shards is cut short");
    const std::string_view taken = rest_.substr(0, static_cast<size_t>(count));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t word() {
    uint64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  int64_t up_to(int64_t most) {
    const uint64_t value = word();
    require(value <= static_cast<uint64_t>(most), ErrorKind::Io, "its list of shards has a number out of range");
    return static_cast<int64_t>(value);
  }

 private:
  std::string_view rest_;
};

std::vector<int64_t> key_of(const Box& box) {
  std::vector<int64_t> key(box.begin.begin(), box.begin.end());
  key.insert(key.end(), box.size.begin(), box.size.end());
  return key;
}

/// Takes a piece for each holder, in their order.
std::vector<Piece> assign_shards(const ShardIndex::Entry& held, std::vector<size_t>& loads) {
  std::map<std::pair<std::vector<int64_t>, uint64_t>, int> writers;
  const auto load = [&](int shard) -> size_t& { return loads[static_cast<size_t>(shard)]; };
  for (const Piece& piece : held.pieces) {
    int& writer = writers.try_emplace({key_of(piece.box), piece.checksum}, piece.holder).first->second;
    if (load(piece.holder) < load(writer)) writer = piece.holder;
  }
  std::vector<Piece> pieces;
  std::map<std::vector<int64_t>, uint64_t> usual;
  for (Piece piece : held.pieces) {
    piece.shard = writers.at({key_of(piece.box), piece.checksum});
    if (piece.shard == piece.holder) load(piece.shard) += TensorType{held.type.dtype, piece.box.size}.bytes();
    const auto [first, is_first] = usual.try_emplace(key_of(piece.box), piece.checksum);
    if (is_first || first->second != piece.checksum) pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace

Tensor Holding::read(const Box& rows) const {
  if (!fetch) return rows == box ? tensor : tensor.rows(rows.begin[0] - box.begin[0], rows.size[0]);
  const Tensor values = Tensor::empty(rows.size, whole.dtype);
  fetch(rows.begin[0], values);
  return values;
}

StoredTensor Holding::stored() const {
  if (!fetch) return StoredTensor(tensor);
  return {whole, [own = *this](int64_t first, int64_t count) {
    Box rows = own.box;
    rows.begin[0] = first;
    rows.size[0] = count;
    return own.read(rows);
  }};
}

std::vector<Piece> ShardIndex::Entry::tiling(int holder) const {
  std::map<std::vector<int64_t>, Piece> by_box;
  for (const Piece& piece : pieces) {
    const auto [chosen, is_first] = by_box.try_emplace(key_of(piece.box), piece);
    if (piece.holder == holder) chosen->second = piece;
  }
  std::vector<Piece> tiles;
  int64_t left = type.shape.elements();
  std::set<int> shards;
  for (const auto& [key, piece] : by_box) {
    require(shards.insert(piece.shard).second, ErrorKind::Value, "two parts of a tensor of {} are in one shard", type);
    if (left >= 0) left -= tiles.emplace_back(piece).box.size.elements();
  }
  require(left == 0, ErrorKind::Value, "the workers' parts of a tensor of {} do not add up to it", type);
  return tiles;
}

std::string ShardIndex::private_prefix(int holder) { return message("{}{}/", kPrivate, holder); }

std::string ShardIndex::describe(const Holdings& holdings) {
  ShardIndex own;
  for (const auto& [name, holding] : holdings) {
    own.entries[name].type = holding.whole;
    if (!holding.box.empty()) own.entries[name].pieces = {{holding.box, holding.checksum}};
  }
  return own.encode();
}

ShardIndex ShardIndex::merge(const std::vector<std::string>& descriptions) {
  ShardIndex index;
  int holder = 0;
  for (const std::string& description : descriptions) {
    for (const auto& [name, own] : decode(description).entries) {
      const bool usual = index.entries.try_emplace(name, Entry{own.type}).first->second.type == own.type;
      Entry& entry = index.entries[usual ? name : private_prefix(holder) + name];
      entry.type = own.type;
      for (const Piece& piece : own.pieces) entry.pieces.push_back({piece.box, piece.checksum, holder});
    }
    ++holder;
  }
  std::vector<size_t> loads(descriptions.size());
  for (auto& [name, entry] : index.entries) {
    entry.pieces = assign_shards(entry, loads);
    entry.tiling();  // What could not be loaded is not saved.
  }
  return index;
}

std::string ShardIndex::encode() const {
  std::string bytes;
  const auto put = [&](auto number) {
    const auto word = std::bit_cast<std::array<char, 8>>(static_cast<uint64_t>(number));
    bytes.append(word.data(), word.size());
  };
  for (const auto& [name, entry] : entries) {
    put(name.size());
    bytes += name;
    put(entry.type.dtype);
    put(entry.type.shape.rank());
    for (const int64_t extent : entry.type.shape) put(extent);
    put(entry.pieces.size());
    for (const Piece& piece : entry.pieces) {
      put(piece.holder);
      put(piece.shard);
      put(piece.checksum);
      for (const int64_t number : key_of(piece.box)) put(number);
    }
  }
  return bytes;
}

ShardIndex ShardIndex::decode(std::string_view bytes) {
  ShardIndex index;
  for (Cursor next(bytes); !next.done();) {
    Entry& entry = index.entries[std::string(next.take(next.up_to(INT64_MAX)))] = {};
    entry.type.dtype = static_cast<DType>(next.up_to(std::ssize(kDTypes) - 1));
    Shape& shape = entry.type.shape = Shape::filled(static_cast<int>(next.up_to(kMaxRank)), 0);
    for (int64_t& extent : shape) extent = next.up_to(INT64_MAX);
    for (int64_t count = next.up_to(INT64_MAX); count > 0; --count) {
      Piece& piece = entry.pieces.emplace_back(Piece{Box::whole(shape)});
      piece.holder = static_cast<int>(next.up_to(INT32_MAX));
      piece.shard = static_cast<int>(next.up_to(INT32_MAX));
      piece.checksum = next.word();
      Box& box = piece.box;
      for (int axis = 0; axis < shape.rank(); ++axis) box.begin[axis] = next.up_to(shape[axis]);
      for (int axis = 0; axis < shape.rank(); ++axis) box.size[axis] = next.up_to(shape[axis] - box.begin[axis]);
    }
  }
  return index;
}

}  // namespace hetu
