#include "ps/server/dynamic_shard.h"

#include <algorithm>
#include <cstring>

#include "train/update_rules.h"

namespace hetu::ps {
namespace {

Tensor keys_in(const Operation& op) {
  return Tensor::wrap(const_cast<int64_t*>(op.ids.data()), {std::ssize(op.ids)}, DType::Int64);
}

}  // namespace

DynamicShard::DynamicShard(const ServedTensor& tensor, int servers)
    : table({tensor.type, tensor.dynamic, tensor.sampler, tensor.seed, tensor.number, tensor.fill, servers}) {}

void DynamicShard::check(const Operation& op) const {
  require(op.has(Operation::Keyed), ErrorKind::Value, "tensor {} is a dynamic table, and takes only keys", op.key);
  TensorType row = table.row_type(op.state);
  if (op.code == Operation::Code::Push) row.dtype = arithmetic_dtype(row.dtype);
  require(op.row_bytes == row.bytes(), ErrorKind::Shape, "state {} of tensor {} has rows of {} bytes, not {}", op.state,
          op.key, row.bytes(), op.row_bytes);
  require(op.code != Operation::Code::Push || op.ids.empty() || (op.has(Operation::Gradient) && optimizer_),
          ErrorKind::Value, "tensor {} is a dynamic table, and takes only gradients for its optimizer", op.key);
  require(op.state == 0 || (!op.has(Operation::Trains) && !op.has(Operation::Numbered)), ErrorKind::Value,
          "state {} of tensor {} has no versions and no first values", op.state, op.key);
}

std::vector<Tensor> DynamicShard::states() const {
  std::vector<Tensor> columns;
  columns.reserve(static_cast<size_t>(table.columns()));
  for (int column = 0; column < table.columns(); ++column) columns.push_back(table.column(column, table.capacity()));
  return columns;
}

void DynamicShard::set_rule(const ServedRule& rule) {
  if (optimizer_ && optimizer_->rule == rule) return;
  const UpdateRule& formulas = rule_named(rule.name);
  require(!formulas.moves_all_rows && (table.columns() == 1 || (optimizer_ && optimizer_->rule.name == rule.name)),
          ErrorKind::Value, "a dynamic table cannot take the rule \"{}\"", rule.name);
  while (table.columns() <= std::ssize(formulas.slots))
    table.add_column(slot_type(formulas, table.spec.type), rule.slot_fill);
  optimizer_ = std::make_unique<ShardOptimizer>(rule, states());
}

void DynamicShard::apply(std::span<const Operation* const> pushes) {
  const SparseGradient gradient = optimizer_->join(pushes);
  table.begin(gradient.count);
  auto* rows = static_cast<int64_t*>(gradient.ids.data());
  for (const Operation* push : pushes) {
    table.find(push->ids, rows);
    const int64_t* counts = push->has(Operation::Numbered) ? push->numbers.data() : nullptr;
    if (push->has(Operation::Late)) table.count_late({rows, push->ids.size()}, counts);
    else table.admit(push->ids, rows, counts);
    rows += push->ids.size();
  }
  optimizer_->move_to(states());
  optimizer_->apply(pushes.front()->step, gradient.rows, gradient.ids);
  table.commit();
}

void DynamicShard::pull(const Operation& op, Writer& reply) const {
  const auto rows_at = [&](std::byte* out) {
    return Tensor::wrap(out, {static_cast<int64_t>(op.bytes)}, DType::UInt8);
  };
  if (op.state != 0) return table.read(op.state, keys_in(op), rows_at(reply.block(op.bytes)));

  std::vector<int64_t> rows(op.ids.size());
  table.find(op.ids, rows.data());
  std::vector<size_t> sent;
  std::vector<int64_t> skipped;  // before each row that is sent
  std::vector<int64_t> versions;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (op.has(Operation::Numbered)) {
      // A cached row's gradients may not come for long. A version falls if its key has been evicted and admitted anew.
      if (rows[i] >= 0 && op.has(Operation::Trains)) table.keep_alive(rows[i]);
      const int64_t version = rows[i] >= 0 ? table.occurrences(rows[i]) : 0;
      const int64_t cached = op.numbers[i] - 1;
      if (cached > 0 && version >= cached && version - cached <= op.bound) continue;
      skipped.push_back(static_cast<int64_t>(sent.empty() ? i : i - sent.back() - 1));
      versions.push_back(version);
    }
    sent.push_back(i);
  }
  if (op.has(Operation::Numbered)) reply.list(skipped).list(versions);

  std::byte* out = reply.block(sent.size() * op.row_bytes);
  const auto row_of = [&, base = static_cast<const std::byte*>(table.address(0))](size_t i) {
    return base + static_cast<size_t>(std::max<int64_t>(rows[i], 0)) * op.row_bytes;
  };
  for (size_t place = 0; place < sent.size(); ++place, out += op.row_bytes) {
    __builtin_prefetch(row_of(sent[std::min(place + kRowsAhead, sent.size() - 1)]));
    const size_t i = sent[place];
    if (rows[i] >= 0) std::memcpy(out, row_of(i), op.row_bytes);
    else if (op.has(Operation::Trains) && table.admits(op.ids[i])) table.draw_first_value(op.ids[i], out);
    else std::memset(out, 0, op.row_bytes);
  }
}

void DynamicShard::write(const Operation& op) {
  table.write(op.state, keys_in(op),
              Tensor::wrap(const_cast<std::byte*>(op.values.data()), {std::ssize(op.values)}, DType::UInt8));
}

}  // namespace hetu::ps
