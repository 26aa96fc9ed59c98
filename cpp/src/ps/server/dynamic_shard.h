#pragma once

#include "ps/server/shard_optimizer.h"
#include "ps/wire/operation.h"
#include "tables/dynamic_table.h"

namespace hetu::ps {

/// One server's keys of a dynamic table. Its `Shard` locks it, and keeps the workers' clocks.
class DynamicShard {
 public:
  DynamicShard(const ServedTensor& tensor, int servers);

  /// Throws unless an operation on some rows fits.
  void check(const Operation& op) const;

  void set_rule(const ServedRule& rule);
  /// Admits the keys of these pushes, and makes one update of them.
  void apply(std::span<const Operation* const> pushes);
  void pull(const Operation& op, Writer& reply) const;
  void write(const Operation& op);

  DynamicTable table;

 private:
  std::vector<Tensor> states() const;

  std::unique_ptr<ShardOptimizer> optimizer_;
};

}  // namespace hetu::ps
