#include "ps/client/client.h"
#include "ps/client/served_rows.h"

#include <algorithm>

#include "primitives/along_axis.h"

namespace hetu::ps {
namespace {

using Code = Operation::Code;

constexpr size_t kTransferBytes = size_t{8} << 20;

void check(const ServedTensor& tensor) {
  const TensorType& type = tensor.type;
  require(is_floating(type.dtype), ErrorKind::Type, "servers hold floats, but tensor {} is {}", tensor.key, type);
  require(type.shape.rank() > 0 && std::ranges::min(type.shape) >= 0, ErrorKind::Shape,
          "tensor {} is {}, but needs an axis and no negative size", tensor.key, type);
  require(!tensor.value.defined() || tensor.value.elements() == type.shape.elements(), ErrorKind::Shape,
          "tensor {} is {}, but its value is {}", tensor.key, type, tensor.value.type());
}

/// What the workers must agree on, short enough to travel.
std::string summary_of(const std::vector<ServedTensor>& tensors) {
  constexpr size_t kShown = 400;
  std::string text;
  for (const ServedTensor& tensor : tensors) {
    text += message("{}{} of kind {} as {}", text.empty() ? "" : ", ", tensor.type, static_cast<int>(tensor.kind),
                    tensor.key);
  }
  if (text.size() > kShown) return message("{}... ({})", text.substr(0, kShown), std::hash<std::string>()(text));
  return text.empty() ? "nothing" : text;
}

}  // namespace

Tensor checked_ids(const Tensor& ids, const ServedTensor& tensor) {
  if (!ids.defined()) return {};
  const auto check = [&, rows = tensor.type.shape[0], exact = exact_ids(ids.dtype())]<class Id>(Id id) {
    require(id >= 0 && id < static_cast<Id>(rows), ErrorKind::Index,
            "id {} is out of range for tensor {}, which has {} rows", id, tensor.key, rows);
    if (id < static_cast<Id>(exact)) return;
    fail(ErrorKind::Index, "the id {} is too large for {} to tell from its neighbours. Use integers",
         static_cast<int64_t>(id), ids.type());
  };
  const Tensor wide = ids.to(cpu()).to(is_floating(ids.dtype()) ? DType::Float64 : DType::Int64);
  if (wide.dtype() == DType::Float64) std::ranges::for_each(wide.values<double>(), check);
  else std::ranges::for_each(wide.values<int64_t>(), check);
  return wide.to(DType::Int64);
}

std::shared_ptr<ServerReply> Client::send(Batch batch) {
  require(!is_inherited(), ErrorKind::Communication, "a forked child cannot use the servers of its parent");
  return connections_.send(std::move(batch));
}

void Client::declare(const std::vector<ServedTensor>& tensors) {
  for (const ServedTensor& tensor : tensors) check(tensor);
  const std::vector<std::string> summaries = all_gather(summary_of(tensors));
  const auto creator = std::ranges::find_if_not(summaries, &std::string::empty);
  for (auto other = creator; other != summaries.end(); ++other) {
    require(other->empty() || *other == *creator, ErrorKind::Communication,
            "workers must declare the same tensors, but worker {} has {} and worker {} has {}",
            creator - summaries.begin(), *creator, other - summaries.begin(), *other);
  }
  std::string outcome;  // an error's kind, then its text
  try {
    if (creator - summaries.begin() == rank()) create(tensors);
  } catch (const Error& error) {
    outcome = static_cast<char>(error.kind()) + std::string(error.what()).substr(0, kMaxTextBytes - 1);
  }
  outcome = all_gather(outcome)[static_cast<size_t>(creator - summaries.begin())];
  if (!outcome.empty()) throw Error(static_cast<ErrorKind>(outcome[0]), outcome.substr(1));

  const std::scoped_lock lock(mutex_);
  for (const ServedTensor& tensor : tensors) (tensors_[tensor.key].tensor = tensor).value = {};
}

void Client::create(const std::vector<ServedTensor>& tensors) {
  Batch batch(servers());
  for (const ServedTensor& tensor : tensors) {
    auto matrix = std::make_shared<ServedTensor>(tensor);
    matrix->type.shape = {tensor.type.shape[0], tensor.type.shape.slice(1).elements()};
    if (tensor.value.defined()) matrix->sampler.reset();
    batch.add_for_all({.code = Code::Create, .key = tensor.key, .tensor = std::move(matrix)});
  }
  send(std::move(batch))->wait();
  for (const ServedTensor& tensor : tensors) {
    if (!tensor.value.defined()) continue;
    transfer(Code::Write, tensor, 0, 0, tensor.value.to(cpu()).to(tensor.type.dtype).reshaped(tensor.type.shape));
  }
}

void Client::set_rule(int64_t key, const ServedRule& rule) {
  Batch batch(servers());
  batch.add_for_all({.code = Code::SetRule, .key = describe(key).key, .rule = rule});
  send(std::move(batch))->wait();
}

const Client::Declared& Client::declared(int64_t key) const {
  const auto found = tensors_.find(key);
  require(found != tensors_.end(), ErrorKind::Value, "this worker has not initialised a tensor {} on the servers", key);
  return found->second;
}

ServedTensor Client::describe(int64_t key) const {
  const std::scoped_lock lock(mutex_);
  return declared(key).tensor;
}

int64_t Client::clock(int64_t key) const {
  const std::scoped_lock lock(mutex_);
  return declared(key).clock;
}

void Client::forget(int64_t key) {
  const std::scoped_lock lock(mutex_);
  tensors_.erase(key);
}

void Client::release(int64_t key) noexcept try {
  if (ended()) return;
  forget(key);
  Batch batch(servers());
  batch.add_for_all({.code = Code::Release, .key = key});
  send(std::move(batch));
} catch (const std::exception&) {
  fail_job(current_error());
}

std::shared_ptr<ServerReply> Client::exchange(std::span<const ServerPush> pushes, std::span<const ServerPull> pulls,
                                              std::optional<int64_t> staleness) {
  require(staleness.value_or(0) >= 0, ErrorKind::Value, "staleness is {}, but cannot be negative",
          staleness.value_or(0));
  Batch batch(servers());
  for (const ServerPush& push : pushes) batch.push(describe(push.key), push, staleness == 0);
  for (const ServerPull& pull : pulls) batch.pull(describe(pull.key), pull, staleness);
  std::shared_ptr<ServerReply> reply = send(std::move(batch));
  const std::scoped_lock lock(mutex_);
  for (const ServerPush& push : pushes) {
    if (const auto found = tensors_.find(push.key); push.ends_step && found != tensors_.end()) ++found->second.clock;
  }
  return reply;
}

std::vector<std::string> Client::all_gather(const std::string& text) {
  require(text.size() <= kMaxTextBytes, ErrorKind::Value, "cannot gather {} bytes: the limit is {}", text.size(),
          kMaxTextBytes);
  const auto texts = std::make_shared<std::vector<std::string>>(workers());
  Batch batch(servers());
  batch.add(0, {.code = Code::Gather, .key = kBarrierKey, .text = text}, [texts](Reader& reader) {
    for (std::string& each : *texts) reader.text(each);
    return int64_t{0};
  });
  for (int server = 1; server < servers(); ++server) batch.add(server, {.code = Code::Gather, .key = kBarrierKey});
  send(std::move(batch))->wait();
  return *texts;
}

void Client::read(int64_t key, int state, int64_t first, const Tensor& rows) {
  transfer(Code::Pull, describe(key), state, first, rows);
}

void Client::write(int64_t key, int state, int64_t first, const Tensor& rows) {
  transfer(Code::Write, describe(key), state, first, rows);
}

void Client::transfer(Code code, const ServedTensor& tensor, int state, int64_t first, const Tensor& rows) {
  const DType dtype = state > 0 && is_half(tensor.type.dtype) ? DType::Float32 : tensor.type.dtype;
  require(rows.defined() && rows.device().is_cpu() && rows.dtype() == dtype && rows.shape().rank() > 0, ErrorKind::Type,
          "rows of tensor {} must be {} on the CPU, not {}", tensor.key, name_of(dtype), rows.type());
  const int64_t count = rows.shape()[0];
  require(state >= 0 && first >= 0 && first <= tensor.type.shape[0] - count, ErrorKind::Index,
          "tensor {} is {}, and has no {} rows from {} on in a state {}", tensor.key, tensor.type, count, first, state);
  const auto piece = static_cast<int64_t>(kTransferBytes / (row_bytes_of(rows.type()) + 1) + 1);
  for (int64_t done = 0; done < count; done += piece) {
    Batch batch(servers());
    batch.transfer(code, tensor, state, first + done, rows.rows(done, std::min(piece, count - done)));
    send(std::move(batch))->wait();
  }
}

std::shared_ptr<KeyedRows> Client::rows_by_keys(int64_t key) {
  const ServedTensor tensor = describe(key);
  return tensor.kind == ServedTensor::Kind::Dense ? nullptr : std::make_shared<ServedRows>(*this, tensor);
}

void Client::before_finish(std::weak_ptr<const std::function<void()>> hook, bool at_barriers) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(hooks_, [](const Hook& old) { return old.function.expired(); });
  hooks_.push_back({std::move(hook), at_barriers});
}

void Client::run_hooks(bool at_barrier) {
  std::unique_lock lock(mutex_);
  const std::vector<Hook> hooks = hooks_;
  lock.unlock();
  for (const Hook& hook : hooks) {
    const auto function = hook.function.lock();
    if (function && (hook.at_barriers || !at_barrier) && !ended()) (*function)();
  }
}

void Client::meet() {
  run_barrier_hooks();
  if (servers() > 0) barrier();
  else connections_.member().meet();
}

void Client::add_cache(int64_t key, std::weak_ptr<RowCache> cache) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(caches_, [](const auto& old) { return old.second.expired(); });
  caches_.emplace(key, std::move(cache));
}

std::vector<std::shared_ptr<RowCache>> Client::caches_of(int64_t key) const {
  std::vector<std::shared_ptr<RowCache>> alive;
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = caches_.equal_range(key); entry != end; ++entry) {
    if (auto cache = entry->second.lock()) alive.push_back(std::move(cache));
  }
  return alive;
}

void Client::add_user() {
  const std::scoped_lock lock(users_mutex_);
  if (std::exchange(resting_, false)) connections_.member().rest(false);
  ++users_;
}

void Client::drop_user() noexcept try {
  if (ended()) return;
  const std::scoped_lock lock(users_mutex_);
  if (--users_ > 0) return;
  connections_.drain();
  resting_ = true;
  connections_.member().rest(true);
} catch (const std::exception&) {
  fail_job(current_error());
}

void Client::finish() try {
  run_hooks(false);
  connections_.finish();
} catch (const Error& error) {
  fail_job(error);
  throw;
} catch (const std::exception&) {
  fail_job({ErrorKind::Communication, "it was interrupted"});
  throw;
}

}  // namespace hetu::ps
