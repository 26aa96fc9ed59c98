#include "ps/server/shard.h"

#include <cstring>
#include <mutex>

#include "hetu/core/settings.h"
#include "ps/server/shard_optimizer.h"

namespace hetu::ps {
namespace {

/// Of a push in pieces, unless the shard is larger.
constexpr size_t kMaxPushBytes = size_t{4} << 30;

constexpr size_t kRowsAhead = 24;
constexpr int64_t kDrawsForThread = 1 << 14;

/// Calls `use(i, row)` for the row of each id, which is in the cache by then.
template <class Use>
void for_rows(const Tensor& table, size_t row_bytes, std::span<const int64_t> ids, const Use& use) {
  const auto row = [&, base = bytes_of(table)](size_t i) { return base + static_cast<size_t>(ids[i]) * row_bytes; };
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kRowsAhead < ids.size()) __builtin_prefetch(row(i + kRowsAhead));
    use(i, row(i));
  }
}

void write_rows(const Tensor& table, size_t row_bytes, std::span<const int64_t> ids, Writer& reply) {
  std::byte* out = reply.block(ids.size() * row_bytes);
  for_rows(table, row_bytes, ids,
           [&](size_t i, const std::byte* row) { std::memcpy(out + i * row_bytes, row, row_bytes); });
}

void add_to(const Tensor& target, const Operation& op) {
  if (!op.has(Operation::ByIds)) return add_bytes(target.dtype(), bytes_of(target) + op.first, op.values);
  for_rows(target, op.row_bytes, op.ids, [&](size_t i, std::byte* row) {
    add_bytes(target.dtype(), row, op.values.subspan(i * op.row_bytes, op.row_bytes));
  });
}

Tensor initial_values(const ServedTensor& tensor, const RowLayout& layout, int server) {
  const int64_t width = tensor.type.shape[1];
  const Shape shape{layout.rows_of(server), width};
  if (!tensor.sampler) return Tensor::full(shape, tensor.fill, tensor.type.dtype);
  const Tensor drawn = Tensor::empty(shape);
  const std::span<float> values = drawn.values<float>();
  const auto draw = [&](int64_t first, int64_t rows) {
    tensor.sampler->draw(values.subspan(static_cast<size_t>(first * width), static_cast<size_t>(rows * width)),
                         tensor.seed, tensor.number, layout.row_at(server, first) * width);
  };
  if (layout.in_runs() || width == 0) {
    draw(0, shape[0]);
  } else {
    // A wide row is drawn on several threads itself.
    const int parts = width < kDrawsForThread ? parts_for(drawn.elements(), kDrawsForThread, num_threads()) : 1;
    parallel_for(shape[0], parts, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) draw(row, 1);
    });
  }
  return drawn.to(tensor.type.dtype);
}

}  // namespace

Shard::Shard(const ServedTensor& tensor, int server, int servers, const Finished& finished)
    : tensor(tensor),
      finished_(finished),
      values_(initial_values(tensor, layout_of(tensor, servers), server)),
      pushers_(finished.size()) {
  if (tensor.kind == ServedTensor::Kind::VersionedTable) versions_ = lazy_zeros({values_.shape()[0]}, DType::Int64);
}

Shard::~Shard() = default;

const Tensor& Shard::state_for(const Operation& op) const {
  const int states = optimizer_ ? static_cast<int>(optimizer_->states.size()) : 1;
  require(op.state < states, ErrorKind::Index, "tensor {} has {} slots, and so no state {}", tensor.key, states - 1,
          op.state);
  const Tensor& state = op.state == 0 ? values_ : optimizer_->states[static_cast<size_t>(op.state)];
  require(op.row_bytes == row_bytes_of(state.type()), ErrorKind::Shape,
          "state {} of tensor {} has rows of {} bytes, not {}", op.state, tensor.key, row_bytes_of(state.type()),
          op.row_bytes);
  return state;
}

void Shard::check(const Operation& op) const {
  const std::shared_lock lock(mutex_);
  const Tensor& state = state_for(op);
  if (op.has(Operation::ByIds)) {
    const int64_t highest = op.ids.empty() ? -1 : std::ranges::max(op.ids);
    require(highest < state.shape()[0], ErrorKind::Index, "row {} is beyond its {} rows of tensor {}", highest,
            state.shape()[0], tensor.key);
  } else {
    require(op.first + op.bytes <= state.bytes() && (op.first | op.bytes) % size_of(state.dtype()) == 0,
            ErrorKind::Index, "{} bytes from {} on are no range of its {} of tensor {}", op.bytes, op.first,
            state.type(), tensor.key);
  }
  require(!op.has(Operation::Gradient) || optimizer_, ErrorKind::Value, "tensor {} has no optimizer to take a gradient",
          tensor.key);
  require(op.code != Operation::Code::Pull || !op.has(Operation::Numbered) || versions_.defined(), ErrorKind::Value,
          "tensor {} has no versions", tensor.key);
}

void Shard::set_rule(const ServedRule& rule) {
  const std::scoped_lock lock(mutex_);
  if (!optimizer_ || optimizer_->rule != rule)
    optimizer_ = std::make_unique<ShardOptimizer>(rule, values_, optimizer_.get());
}

void Shard::write(const Operation& op) {
  const std::scoped_lock lock(mutex_);
  std::ranges::copy(op.values, bytes_of(state_for(op)) + op.first);
  if (op.state == 0) ++whole_updates_;
}

std::optional<int> Shard::behind(int64_t clock) const {
  for (size_t worker = 0; worker < pushers_.size(); ++worker) {
    if (pushers_[worker].clock < clock && !has_left(worker)) return static_cast<int>(worker);
  }
  return {};
}

std::optional<int> Shard::push(int worker, Operation& op, const std::shared_ptr<const void>& message) {
  const std::scoped_lock lock(mutex_);
  Pusher& pusher = pushers_[static_cast<size_t>(worker)];
  if (op.has(Operation::EndsStep) && !pusher.held.empty()) return behind(pusher.clock).value_or(worker);

  const Operation flags{.flags = op.flags};
  pusher.arriving_bytes += op.bytes + op.ids.size() + kOperationOverhead;
  pusher.arriving.push_back({std::move(op), message});
  const bool fits = pusher.arriving_bytes <= kMaxPushBytes + values_.bytes();
  if (flags.has(Operation::Continued) && fits) return {};
  Pieces pieces = std::exchange(pusher.arriving, {});
  pusher.arriving_bytes = 0;
  require(fits, ErrorKind::Memory, "a push is over {} bytes larger than the shard of tensor {}", kMaxPushBytes,
          tensor.key);

  if (flags.has(Operation::EndsStep) && flags.has(Operation::Held)) pusher.held = std::move(pieces);
  else apply(std::move(pieces));
  if (flags.has(Operation::EndsStep)) ++pusher.clock;
  apply_held();
  return {};
}

std::optional<int> Shard::holding_back(int worker) const {
  const std::shared_lock lock(mutex_);
  const Pusher& pusher = pushers_[static_cast<size_t>(worker)];
  return pusher.held.empty() ? std::nullopt : std::optional(behind(pusher.clock).value_or(worker));
}

void Shard::apply_held() {
  // It is found once, since a worker that finished in the middle of the loop would split a step in two.
  int64_t reached = INT64_MAX;
  for (size_t worker = 0; worker < pushers_.size(); ++worker) {
    if (!has_left(worker)) reached = std::min(reached, pushers_[worker].clock);
  }
  Pieces step;
  for (Pusher& pusher : pushers_) {
    if (pusher.clock > reached) continue;
    std::ranges::move(pusher.held, std::back_inserter(step));
    pusher.held.clear();
  }
  apply(std::move(step));
}

void Shard::apply(Pieces pieces) try {
  for (const Piece& piece : pieces) count_updates(piece.op);
  const auto sums =
      std::ranges::stable_partition(pieces, [](const Piece& piece) { return piece.op.has(Operation::Gradient); });
  if (sums.begin() != pieces.begin()) apply_gradient({pieces.begin(), sums.begin()});
  for (const Piece& piece : sums) add_to(values_, piece.op);
} catch (const std::exception&) {
  throw LostUpdate(current_error().about(message("cannot update tensor {}", tensor.key)));
}

void Shard::apply_gradient(std::span<const Piece> pieces) {
  const Operation& first = pieces.front().op;
  if (std::ranges::any_of(pieces, [](const Piece& piece) { return !piece.op.has(Operation::ByIds); })) {
    if (pieces.size() == 1 && first.bytes == values_.bytes()) {
      return optimizer_->apply(
          first.step, Tensor::wrap(const_cast<std::byte*>(first.values.data()), values_.shape(), values_.dtype()));
    }
    const Tensor sum = Tensor::full(values_.shape(), 0, values_.dtype());
    for (const Piece& piece : pieces) add_to(sum, piece.op);
    return optimizer_->apply(first.step, sum);
  }

  int64_t count = 0;
  for (const Piece& piece : pieces) count += std::ssize(piece.op.ids);
  if (optimizer_->moves_all_rows()) ++whole_updates_;
  else if (count == 0) return;
  const Tensor ids = Tensor::empty({optimizer_->padded(count)}, DType::Int64);
  const Tensor rows = Tensor::empty({ids.elements(), values_.shape()[1]}, values_.dtype());
  auto next_id = ids.values<int64_t>().begin();
  std::byte* next_row = bytes_of(rows);
  for (const Piece& piece : pieces) {
    next_id = std::ranges::copy(piece.op.ids, next_id).out;
    next_row = std::ranges::copy(piece.op.values, next_row).out;
  }
  std::fill(next_id, ids.values<int64_t>().end(), -1);
  optimizer_->apply(first.step, rows, ids);
}

void Shard::count_updates(const Operation& op) {
  if (!versions_.defined()) return;
  if (!op.has(Operation::ByIds) && op.first == 0) ++whole_updates_;
  for_rows(versions_, sizeof(uint64_t), op.ids, [&](size_t i, std::byte* version) {
    *reinterpret_cast<uint64_t*>(version) += op.has(Operation::Numbered) ? static_cast<uint64_t>(op.numbers[i]) : 1;
  });
}

std::optional<int> Shard::pull(int worker, const Operation& op, Writer& reply) const {
  const std::shared_lock lock(mutex_);
  const Pusher& own = pushers_[static_cast<size_t>(worker)];
  if (op.staleness >= 0) {
    if (const auto slow = behind(own.clock - op.staleness)) return slow;
    // The last of the others has only just finished, and `release` is about to run.
    if (op.staleness == 0 && !own.held.empty()) return worker;
  }
  const Tensor& state = state_for(op);
  if (op.has(Operation::Numbered)) pull_newer(op, reply);
  else if (op.has(Operation::ByIds)) write_rows(state, op.row_bytes, op.ids, reply);
  else std::copy_n(bytes_of(state) + op.first, op.bytes, reply.block(op.bytes));
  return {};
}

void Shard::pull_newer(const Operation& op, Writer& reply) const {
  std::vector<int64_t> skipped;  // before each row that is sent
  std::vector<int64_t> versions;
  std::vector<int64_t> ids;
  size_t next = 0;
  for_rows(versions_, sizeof(uint64_t), op.ids, [&](size_t i, const std::byte* own) {
    const auto version = static_cast<int64_t>((*reinterpret_cast<const uint64_t*>(own) + whole_updates_) % INT64_MAX);
    if (op.numbers[i] > 0 && version - (op.numbers[i] - 1) <= op.bound) return;
    skipped.push_back(static_cast<int64_t>(i - std::exchange(next, i + 1)));
    versions.push_back(version);
    ids.push_back(op.ids[i]);
  });
  write_rows(state_for(op), op.row_bytes, ids, reply.list(skipped).list(versions));
}

bool Shard::release(int worker) {
  const std::scoped_lock lock(mutex_);
  pushers_[static_cast<size_t>(worker)].released = true;
  apply_held();
  for (size_t other = 0; other < pushers_.size(); ++other) {
    if (!has_left(other)) return false;
  }
  return true;
}

}  // namespace hetu::ps
