#include "ps/server/shard.h"

#include <cstring>
#include <mutex>

#include "core/scaled_sum.h"
#include "graph/basic_primitives.h"
#include "hetu/core/settings.h"
#include "ps/server/dynamic_shard.h"

namespace hetu::ps {
namespace {

/// Of a push in pieces, unless the shard is larger.
constexpr size_t kMaxPushBytes = size_t{4} << 30;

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
  if (!op.has(Operation::ByIds))
    return write_scaled<true>(target.dtype(), bytes_of(target) + op.first, op.values.data(), op.bytes, 1);
  for_rows(target, op.row_bytes, op.ids, [&](size_t i, std::byte* row) {
    write_scaled<true>(target.dtype(), row, op.values.data() + i * op.row_bytes, op.row_bytes, 1);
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
    : tensor(tensor), finished_(finished), pushers_(finished.size()) {
  if (tensor.kind == ServedTensor::Kind::DynamicTable) dynamic_ = std::make_unique<DynamicShard>(tensor, servers);
  else values_ = initial_values(tensor, layout_of(tensor, servers), server);
  if (tensor.kind == ServedTensor::Kind::VersionedTable) versions_ = lazy_zeros({values_.shape()[0]}, DType::Int64);
}

Shard::~Shard() = default;

const Tensor& Shard::state_for(const Operation& op) const {
  const int states = optimizer_ ? static_cast<int>(optimizer_->states.size()) : 1;
  require(op.state < states, ErrorKind::Index, "tensor {} has {} slots, and so no state {}", tensor.key, states - 1,
          op.state);
  return op.state == 0 ? values_ : optimizer_->states[static_cast<size_t>(op.state)];
}

void Shard::check(const Operation& op) const {
  const std::shared_lock lock(mutex_);
  require(dynamic_ || (op.code != Operation::Code::Reset && !op.has(Operation::Keyed)), ErrorKind::Value,
          "tensor {} is no dynamic table", tensor.key);
  if (op.code == Operation::Code::Reset) return;
  if (dynamic_) return dynamic_->check(op);
  TensorType type = state_for(op).type();
  if (op.code == Operation::Code::Push) {
    require(!is_half(type.dtype) || op.has(Operation::Gradient) || op.bytes == 0, ErrorKind::Type,
            "tensor {} is in half precision, and takes only gradients", tensor.key);
    type.dtype = arithmetic_dtype(type.dtype);
  }
  require(op.row_bytes == row_bytes_of(type), ErrorKind::Shape, "state {} of tensor {} has rows of {} bytes, not {}",
          op.state, tensor.key, row_bytes_of(type), op.row_bytes);
  if (op.has(Operation::ByIds)) {
    const int64_t highest = op.ids.empty() ? -1 : std::ranges::max(op.ids);
    require(highest < type.shape[0], ErrorKind::Index, "row {} is beyond its {} rows of tensor {}", highest,
            type.shape[0], tensor.key);
  } else {
    require(op.first + op.bytes <= type.bytes() && (op.first | op.bytes) % size_of(type.dtype) == 0, ErrorKind::Index,
            "{} bytes from {} on are no range of its {} of tensor {}", op.bytes, op.first, type, tensor.key);
  }
  require(!op.has(Operation::Gradient) || optimizer_, ErrorKind::Value, "tensor {} has no optimizer to take a gradient",
          tensor.key);
  require(op.code != Operation::Code::Pull || !op.has(Operation::Numbered) || versions_.defined(), ErrorKind::Value,
          "tensor {} has no versions", tensor.key);
}

void Shard::set_rule(const ServedRule& rule) {
  const std::scoped_lock lock(mutex_);
  if (dynamic_) return dynamic_->set_rule(rule);
  if (optimizer_ && optimizer_->rule == rule) return;
  const bool keeps_slots = optimizer_ && optimizer_->rule.name == rule.name;
  optimizer_ = std::make_unique<ShardOptimizer>(rule, keeps_slots ? optimizer_->states : std::vector{values_});
  changed_.reset();
}

void Shard::write(const Operation& op) {
  const std::scoped_lock lock(mutex_);
  if (dynamic_) return dynamic_->write(op);
  std::copy_n(op.values.data(), op.values.size(), bytes_of(state_for(op)) + op.first);
  if (op.state == 0) ++whole_updates_;
  changed_.reset();
}

void Shard::list(const Operation& op, Writer& reply) const {
  const std::shared_lock lock(mutex_);
  const auto most = static_cast<int64_t>(op.bytes / sizeof(int64_t));
  if (dynamic_) {
    const DynamicTable& table = dynamic_->table;
    const Tensor keys = table.keys(op.state, op.listing, static_cast<int64_t>(op.first), most);
    reply.key(table.count(op.state, op.listing).value_or(-1)).key(table.step()).words(keys.values<int64_t>());
    return;
  }
  const bool is_known = changed_ && op.listing == KeyedRows::Listing::Changed;
  const std::vector<int64_t> ids = is_known ? changed_->ids() : std::vector<int64_t>();
  const std::span<const int64_t> rest = std::span(ids).subspan(std::min(op.first, ids.size()));
  reply.key(is_known ? std::ssize(ids) : -1).key(0).words(rest.first(std::min(static_cast<size_t>(most), rest.size())));
}

void Shard::watch() {
  const std::scoped_lock lock(mutex_);
  if (dynamic_) dynamic_->table.watch();
  else changed_.emplace();
}

void Shard::reset(const Operation& op) {
  const std::scoped_lock lock(mutex_);
  dynamic_->table.reset(op.table_step, op.seed);
  first_step_ = op.table_step - std::ranges::max(pushers_, {}, &Pusher::clock).clock;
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
  const bool fits = pusher.arriving_bytes <= kMaxPushBytes + (dynamic_ ? 0 : values_.bytes());
  if (flags.has(Operation::Continued) && fits) return {};
  Pieces pieces = std::exchange(pusher.arriving, {});
  pusher.arriving_bytes = 0;
  require(fits, ErrorKind::Memory, "a push is over {} bytes larger than the shard of tensor {}", kMaxPushBytes,
          tensor.key);

  if (flags.has(Operation::EndsStep) && flags.has(Operation::Held)) pusher.held = std::move(pieces);
  else apply(pieces, flags.has(Operation::EndsStep) ? pusher.clock + 1 : 0);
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
  int64_t clock = 0;
  for (Pusher& pusher : pushers_) {
    if (pusher.clock > reached) continue;
    if (!pusher.held.empty()) clock = std::max(clock, pusher.clock);
    std::ranges::move(pusher.held, std::back_inserter(step));
    pusher.held.clear();
  }
  apply(step, clock);
}

void Shard::apply(const Pieces& pieces, int64_t clock) try {
  std::vector<const Operation*> gradients;
  for (const Piece& piece : pieces) {
    count_updates(piece.op);
    if (piece.op.has(Operation::Gradient) && !(dynamic_ && piece.op.ids.empty())) gradients.push_back(&piece.op);
  }
  if (dynamic_) {
    if (!gradients.empty()) dynamic_->apply(gradients);
    if (clock > 0) dynamic_->table.advance_to(first_step_ + clock);
    return;
  }
  if (!gradients.empty()) apply_gradient(gradients);
  for (const Piece& piece : pieces) {
    if (!piece.op.has(Operation::Gradient) && piece.op.bytes > 0) add_to(values_, piece.op);
  }
} catch (const std::exception&) {
  throw LostUpdate(current_error().about(message("cannot update tensor {}", tensor.key)));
}

void Shard::apply_gradient(std::span<const Operation* const> pushes) {
  const Operation& first = *pushes.front();
  if (std::ranges::any_of(pushes, [](const Operation* push) { return !push->has(Operation::ByIds); })) {
    const TensorType type{arithmetic_dtype(values_.dtype()), values_.shape()};
    if (pushes.size() == 1 && first.bytes == type.bytes())
      return optimizer_->apply(first.step,
                               Tensor::wrap(const_cast<std::byte*>(first.values.data()), type.shape, type.dtype));
    const Tensor sum = Tensor::full(type.shape, 0, type.dtype);
    for (const Operation* push : pushes) add_to(sum, *push);
    return optimizer_->apply(first.step, sum);
  }

  const SparseGradient gradient = optimizer_->join(pushes);
  if (optimizer_->moves_all_rows()) {
    ++whole_updates_;
    changed_.reset();
  }
  if (optimizer_->moves_all_rows() || gradient.count > 0) optimizer_->apply(first.step, gradient.rows, gradient.ids);
}

void Shard::count_updates(const Operation& op) {
  if (!op.has(Operation::ByIds)) changed_.reset();
  if (changed_) changed_->add(op.ids);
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
  if (dynamic_) {
    dynamic_->pull(op, reply);
    return {};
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
