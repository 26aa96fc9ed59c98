#include "runtime/servers/server_link.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "train/update_rules.h"

namespace hetu {
namespace {

constexpr int64_t kRowsPerCachedRow = 10;
constexpr int64_t kRowsWithoutCap = 1'000'000;  // what a dynamic table counts as

// Fewer rows than this arrive sooner in the push's reply than in a message of their own.
constexpr size_t kLeastEarlyBytes = size_t{256} * 1024;

bool same_ids(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return std::ranges::equal(a.values<int64_t>(), b.values<int64_t>());
}

void deliver(const ServerLink::Prefetch& prefetch, const Tensor& out) {
  if (prefetch.order.empty()) return out.copy_from(prefetch.rows);
  const size_t bytes = out.bytes() / prefetch.order.size();
  const auto* row = static_cast<const char*>(prefetch.rows.data());
  for (const size_t place : prefetch.order) {
    std::memcpy(static_cast<char*>(out.data()) + place * bytes, row, bytes);
    row += bytes;
  }
}

}  // namespace

ServerLink::ServerLink(std::shared_ptr<ServerClient> client, const ServerOptions& options, bool averages)
    : client_(std::move(client)), options_(options), gradient_scale_(averages ? 1.0 / client_->workers() : 1) {
  require(options.staleness.value_or(0) >= 0 && options.cache_bound >= 0, ErrorKind::Value,
          "staleness and cache_bound count updates, and cannot be negative");
}

void ServerLink::add(int64_t node, const ServedTensor& tensor) {
  const std::scoped_lock lock(mutex_);
  Variable& variable = variables_.try_emplace(node, *client_, tensor).first->second;
  if (!options_.cache || tensor.kind == ServedTensor::Kind::Dense) return;
  const Shape& shape = tensor.type.shape;
  const int64_t rows = variable.is_dynamic() ? tensor.dynamic.max_rows.value_or(kRowsWithoutCap) : shape[0];
  variable.cache = std::make_unique<EmbeddingCache>(tensor.key, rows / kRowsPerCachedRow, shape.slice(1).elements(),
                                                    *options_.cache, options_.cache_bound);
  variable.cache->rows_may_be_absent = variable.is_dynamic();
}

ServerLink::Variable& ServerLink::variable(int64_t node) {
  const std::scoped_lock lock(mutex_);
  return variables_.at(node);
}

void ServerLink::read(std::span<const Read> reads, const void* reader, bool pushes) {
  const std::scoped_lock lock(mutex_);
  await_replies();
  if (std::exchange(reader_, reader) != reader) {
    for (auto& [node, variable] : variables_) variable.prefetch.reset();
  }
  Exchange exchange{.trains = pushes};
  for (const Read& read : reads) {
    read.variable->is_trained = read.trains;
    const std::optional<Prefetch> prefetch = std::exchange(read.variable->prefetch, {});
    if (prefetch && prefetch->sent && same_ids(prefetch->ids, read.ids)) deliver(*prefetch, read.out);
    else add_pull(exchange, *read.variable, read.ids, read.out);
  }
  send(exchange);
  await_replies();
}

void ServerLink::expect(std::span<const Forecast> forecasts, bool pushes) {
  const std::scoped_lock lock(mutex_);
  await_replies();
  Exchange exchange{.trains = pushes};
  for (const Forecast& forecast : forecasts) {
    Variable& variable = *forecast.variable;
    Shape shape = variable.type.shape;
    if (forecast.ids.defined()) shape[0] = forecast.ids.elements();
    variable.prefetch = {.ids = forecast.ids, .rows = Tensor::empty(shape, variable.type.dtype)};
    if (!pushes) add_prefetch(exchange, variable);
    else if (forecast.changing.defined() && !variable.cache && !options_.staleness) add_early_rows(exchange, forecast);
  }
  send(exchange);
}

void ServerLink::push(std::span<const Push> pushes) {
  const std::scoped_lock lock(mutex_);
  if (!lookups_.empty()) await_replies();
  Exchange exchange;
  const bool flushes = flushes_.exchange(false);
  for (const Push& push : pushes) add_push(exchange, push, flushes);
  for (auto& [node, variable] : variables_) {
    if (variable.prefetch && variable.prefetch->sent) variable.prefetch.reset();
    if (variable.prefetch) add_prefetch(exchange, variable);
  }
  // A run that reads nothing has waited for nothing, and must not get far ahead of the servers.
  const std::vector<std::shared_ptr<ServerReply>> earlier = std::exchange(replies_, {});
  send(exchange);
  for (const std::shared_ptr<ServerReply>& reply : earlier) reply->wait();
}

void ServerLink::settle() {
  const std::scoped_lock lock(mutex_);
  await_replies();
  Exchange exchange;
  for (auto& [node, variable] : variables_) add_flush(exchange, variable);
  send(exchange);
  await_replies();
}

void ServerLink::forget() {
  const std::scoped_lock lock(mutex_);
  await_replies();
  for (auto& [node, variable] : variables_) {
    variable.prefetch.reset();
    if (variable.cache) variable.cache->clear();
  }
}

void ServerLink::add_pull(Exchange& exchange, Variable& variable, const Tensor& ids, const Tensor& out) {
  if (variable.cache && ids.defined()) {
    if (!exchange.trains) add_flush(exchange, variable);
    exchange.pulls.push_back(variable.cache->begin_lookup(ids, out, !exchange.trains));
    exchange.lookups.push_back(variable.cache.get());
  } else {
    add_flush(exchange, variable);
    exchange.pulls.push_back({.key = variable.key, .out = out, .ids = ids, .merge = false});
  }
  exchange.pulls.back().trains = variable.is_trained;
}

void ServerLink::add_flush(Exchange& exchange, Variable& variable) {
  if (!variable.cache) return;
  variable.cache->flush();
  add_late(exchange, variable);
}

void ServerLink::add_late(Exchange& exchange, Variable& variable) {
  ServerPush push = variable.cache->take_late();
  push.gradient = variable.last_step;
  if (push.ids.elements() > 0) exchange.pushes.push_back(std::move(push));
}

void ServerLink::add_prefetch(Exchange& exchange, Variable& variable) {
  Prefetch& prefetch = *variable.prefetch;
  prefetch.sent = true;
  if (prefetch.order.empty()) return add_pull(exchange, variable, prefetch.ids, prefetch.rows);
  const int64_t late = prefetch.ids.elements() - prefetch.early;
  add_pull(exchange, variable, prefetch.ordered_ids.rows(prefetch.early, late),
           prefetch.rows.rows(prefetch.early, late));
}

void ServerLink::add_early_rows(Exchange& exchange, const Forecast& forecast) {
  Prefetch& prefetch = *forecast.variable->prefetch;
  if (prefetch.rows.bytes() < kLeastEarlyBytes) return;
  changing_.clear();
  for (const int64_t id : forecast.changing.values<int64_t>()) changing_.add(id);
  const std::span<const int64_t> ids = forecast.ids.values<int64_t>();
  std::vector<size_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  const auto late = std::ranges::stable_partition(order, [&](size_t place) { return !changing_.contains(ids[place]); });
  const int64_t early = std::ssize(order) - std::ssize(late);
  if (prefetch.rows.rows(0, early).bytes() < kLeastEarlyBytes) return;

  prefetch.ordered_ids = Tensor::empty({std::ssize(order)}, DType::Int64);
  std::ranges::transform(order, prefetch.ordered_ids.values<int64_t>().begin(),
                         [&](size_t place) { return ids[place]; });
  prefetch.order = std::move(order);
  prefetch.early = early;
  add_pull(exchange, *forecast.variable, prefetch.ordered_ids.rows(0, early), prefetch.rows.rows(0, early));
}

void ServerLink::add_push(Exchange& exchange, const Push& push, bool flushes) const {
  Variable& variable = *push.variable;
  if (!push.gradient.rows.defined()) {
    exchange.pushes.push_back({.key = variable.key,
                               .values = Tensor::empty({0}, variable.gradient_row().dtype),
                               .ids = Tensor::empty({0}, DType::Int64),
                               .ends_step = true});
    return;
  }
  ServedStep step = push.step;
  // Unless they are combined, the workers' pushes are an update each, and must share the decay as they do the mean.
  if (options_.staleness != 0) {
    step.l2reg /= client_->workers();
    step.weight_decay /= client_->workers();
  }
  const auto& [ids, rows, counts] = push.gradient;
  ServerPush sent{
      .key = variable.key, .values = rows, .ids = ids, .counts = counts, .merge = false, .scale = push.scale};
  if (variable.cache && ids.defined()) {
    // Only SGD is linear: each gradient can take its own rate along, and a copy can follow it without the servers.
    const bool linear = variable.rule == &sgd_rule();
    variable.cache->update(push.gradient, linear ? push.scale * step.rate : push.scale,
                           linear && step.weight_decay == 0 ? -1 : 0);
    if (flushes) variable.cache->flush();
    sent = variable.cache->take_due();
    if (linear) step = {.rate = 1, .weight_decay = step.rate * step.weight_decay};
    variable.last_step = {step.rate, step.count};
    if (variable.is_dynamic()) add_late(exchange, variable);
  } else if (variable.cache) {
    add_flush(exchange, variable);
    variable.cache->clear();
  }
  sent.gradient = step;
  sent.ends_step = true;
  exchange.pushes.push_back(std::move(sent));
}

void ServerLink::send(const Exchange& exchange) {
  if (exchange.pushes.empty() && exchange.pulls.empty()) return;
  replies_.push_back(client_->exchange(exchange.pushes, exchange.pulls, options_.staleness));
  lookups_.insert(lookups_.end(), exchange.lookups.begin(), exchange.lookups.end());
}

void ServerLink::await_replies() {
  for (const std::shared_ptr<ServerReply>& reply : replies_) reply->wait();
  replies_.clear();
  for (EmbeddingCache* cache : std::exchange(lookups_, {})) cache->end_lookup();
}

}  // namespace hetu
