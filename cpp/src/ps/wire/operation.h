// The items of a request.
#pragma once

#include "backend/server_client.h"
#include "ps/wire/row_layout.h"
#include "ps/wire/wire.h"

namespace hetu::ps {

inline constexpr size_t kMaxOperations = 65536;
inline constexpr int64_t kBarrierKey = INT64_MIN;

/// Of a row that travels with its id.
inline constexpr size_t kMaxRowBytes = kMaxMessageBytes / 2;

/// What a reply may need for an operation, and for each of its ids, beside the values. So may a request.
inline constexpr size_t kOperationOverhead = 128;
inline constexpr size_t kIdOverhead = 20;
/// How far ahead a server asks for the rows that it will copy.
inline constexpr size_t kRowsAhead = 24;

struct Operation {
  enum class Code : uint8_t {
    Create,
    SetRule,
    Release,
    Delete,
    Push,
    Pull,
    Write,
    Gather,
    AddToRecord,
    ReadRecord,
    List,
    Watch,
    Reset
  };

  enum Flag : uint8_t {
    ByIds = 1,     ///< It names rows, and not a range of bytes.
    Numbered = 2,  ///< A push has counts, or a pull has versions.
    Gradient = 4,
    EndsStep = 8,
    Held = 16,       ///< The push waits for the other workers' pushes of its step.
    Continued = 32,  ///< The push is a piece, and is applied with the last.
    Keyed = 64,      ///< Its ids are the keys of a dynamic table.
    Trains = 128,    ///< See `ServerPull`.
    Late = Trains,   ///< See `ServerPush`.
  };

  /// Writes all but the block of values that follows if `has_values`.
  void write(Writer& writer);
  static Operation read(Reader& reader);

  bool has(Flag flag) const { return (flags & flag) != 0; }
  bool has_values() const { return code == Code::Push || code == Code::Write || code == Code::AddToRecord; }

  Code code = Code::Create;
  int64_t key = 0;
  uint8_t flags = 0;
  int state = 0;
  size_t row_bytes = 0;  ///< As the worker believes. For a record, all of its bytes.
  size_t first = 0;      ///< The range, within the shard or record.
  size_t bytes = 0;
  std::vector<int64_t> ids;      ///< Within the shard.
  std::vector<int64_t> numbers;  ///< Counts, or one more than each version.
  int64_t bound = 0;
  int64_t staleness = -1;
  KeyedRows::Listing listing = KeyedRows::Listing::All;
  int64_t table_step = 0;
  uint64_t seed = 0;
  ServedStep step;
  std::shared_ptr<ServedTensor> tensor;  ///< It is a matrix.
  ServedRule rule;
  std::string text;
  std::span<const std::byte> values;  ///< Within the message that it was read from.
};

RowLayout layout_of(const ServedTensor& tensor, int servers);

inline std::byte* bytes_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); }

/// Of one row.
size_t row_bytes_of(const TensorType& type);

}  // namespace hetu::ps
