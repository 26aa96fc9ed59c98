// Operators that take ids. Ids may have any dtype; floats are truncated.
#pragma once

#include "hetu/core/dynamic_table.h"
#include "hetu/graph/node.h"

namespace hetu {

/// The rows of `table` at `ids`. An id out of range refuses the run. The table's gradient is row-sparse.
Node embedding_lookup_op(const Node& table, const Node& ids, const Site& site = {});

/// `padding_id`, if there is one, reads zeros, and its row is never updated. A negative one counts from the end. Of
/// hashed ids it is the id before hashing, and in a dynamic table it is a key.
Node embedding_lookup_op(const Node& table, const Node& ids, std::optional<int64_t> padding_id, const Site& site = {});

/// The table's gradient, which is fetched as IndexedSlices.
Node embedding_lookup_gradient_op(const Node& gradient, const Node& ids, const Shape& table_shape,
                                  const Site& site = {});

enum class BagMode : uint8_t { Sum, Mean };

struct BagOptions {
  BagMode mode = BagMode::Sum;
  Node weights;                       ///< If defined, a factor for each id. Only for sums.
  std::optional<int64_t> padding_id;  ///< Left out of its bag, and of a mean's count.
  bool include_last_offset = false;   ///< The offsets end with the count of ids, as those of a CSR matrix do.
};

/// The sum or mean of the rows of each bag; zeros for an empty one. `ids` is a vector, and `offsets` has the position
/// in it where each bag starts. With undefined offsets, the bags are the last axis of `ids`.
///
/// The table's gradient is row-sparse. Ids and weights that are fed may differ in length from run to run without a
/// new plan, if nothing reads them but bags and `hash_ids_op`.
Node embedding_bag_op(const Node& table, const Node& ids, const Node& offsets = {}, const BagOptions& options = {},
                      const Site& site = {});

/// Spreads any integers evenly over the int64 ids below `buckets`, alike on every device and in every release.
Node hash_ids_op(const Node& ids, int64_t buckets, uint64_t seed = 0, const Site& site = {});

/// The int64 key of each string, alike on every device and in every release. The empty string gives -1. Strings are
/// uint8, with a last axis for their bytes, which are padded with zeros.
Node hash_strings_op(const Node& strings, const Site& site = {});
/// That form of a list of strings, each of up to 4,096 bytes.
Tensor encode_strings(const std::vector<std::string_view>& strings);

/// A variable with a row for each 64-bit key that training has met, which lookups and bags read by those keys. It stays
/// on the host or on servers. `row` is a result of `hetu::init`, and gives each row its shape and its first values.
Node dynamic_table(const std::string& name, const Node& row, const DynamicTableOptions& options = {},
                   const Site& site = {});

enum class OutOfRange : uint8_t { Error, Zeros };

/// Appends an axis of `classes`. The id -1 gives zeros. By default any other id out of range refuses the run.
Node one_hot_op(const Node& ids, int64_t classes, const Site& site = {});
Node one_hot_op(const Node& ids, int64_t classes, OutOfRange out_of_range, const Site& site = {});

}  // namespace hetu
