#include "ps/server/store.h"
#include "core/scaled_sum.h"

namespace hetu::ps {
namespace {

using Code = Operation::Code;

constexpr size_t kMaxRecordBytes = size_t{1} << 30;

}  // namespace

Request::Request(int worker, std::span<const std::byte> bytes, std::shared_ptr<const void> message)
    : worker(worker), number(Reader::number_of(bytes)), message(std::move(message)), reply(Kind::Reply, number) {
  Reader reader(bytes);
  expect(reader.kind() == Kind::Request, "a server takes none of its kind");
  size_t reply_bytes = kHeaderBytes;
  while (reader.left() > 0) {
    expect(operations.size() < kMaxOperations, "it has over {} operations", kMaxOperations);
    const Operation& op = operations.emplace_back(Operation::read(reader));
    expect(op.code != Code::Gather || (operations.size() == 1 && reader.left() == 0), "a barrier must come alone");
    if (op.code != Code::Pull && op.code != Code::ReadRecord && op.code != Code::List) continue;
    reply_bytes += kOperationOverhead + op.bytes + op.numbers.size() * kIdOverhead;
    require(reply_bytes <= kMaxMessageBytes, ErrorKind::Communication, "the reply would be over the limit of {} bytes",
            kMaxMessageBytes);
  }
}

Store::Store(int server, int servers, int workers, std::function<void()> on_progress)
    : server_(server),
      servers_(servers),
      finished_(static_cast<size_t>(workers)),
      on_progress_(std::move(on_progress)) {}

std::optional<int> Store::run(Request& request) {
  while (request.shards.size() < request.operations.size()) {
    request.shards.push_back(checked(request.operations[request.shards.size()]));
  }
  for (; request.next < request.operations.size(); ++request.next) {
    const auto awaited = perform(request, request.operations[request.next], request.shards[request.next].get());
    if (awaited) return awaited;
  }
  // A reply means that its pushes have been applied.
  for (size_t i = 0; i < request.operations.size(); ++i) {
    if (request.operations[i].code != Code::Push) continue;
    if (const auto awaited = request.shards[i]->holding_back(request.worker)) return awaited;
  }
  return {};
}

std::shared_ptr<Shard> Store::checked(const Operation& op) {
  if (op.code == Code::AddToRecord || op.code == Code::ReadRecord) {
    const std::scoped_lock lock(mutex_);
    check_record(op);
    return nullptr;
  }
  std::shared_ptr<Shard> shard = find(op.key);
  const bool accesses =
      op.code == Code::Push || op.code == Code::Pull || op.code == Code::Write || op.code == Code::Reset;
  const bool needs_shard = accesses || op.code == Code::SetRule || op.code == Code::List || op.code == Code::Watch;
  require(shard || !needs_shard, ErrorKind::Value, "it has no tensor {}", op.key);
  if (accesses) shard->check(op);
  return shard;
}

std::optional<int> Store::perform(Request& request, Operation& op, Shard* shard) {
  switch (op.code) {
    case Code::Create: create(*op.tensor); break;
    case Code::SetRule: shard->set_rule(op.rule); break;
    case Code::Release:
      if (shard != nullptr && shard->release(request.worker)) erase(op.key);
      on_progress_();
      break;
    case Code::Delete: erase(op.key); break;
    case Code::Push: {
      const bool ends_step = op.has(Operation::EndsStep);
      const std::optional<int> awaited = shard->push(request.worker, op, request.message);
      if (ends_step && !awaited) on_progress_();
      return awaited;
    }
    case Code::Pull: return shard->pull(request.worker, op, request.reply);
    case Code::Write: shard->write(op); break;
    case Code::List: shard->list(op, request.reply); break;
    case Code::Watch: shard->watch(); break;
    case Code::Reset: shard->reset(op); break;
    case Code::Gather: return meet(request, op.text);
    case Code::AddToRecord:
    case Code::ReadRecord: use_record(op, request.reply); break;
  }
  return {};
}

std::shared_ptr<Shard> Store::find(int64_t key) {
  const std::scoped_lock lock(mutex_);
  const auto found = shards_.find(key);
  return found != shards_.end() ? found->second : nullptr;
}

void Store::create(const ServedTensor& tensor) {
  if (const std::shared_ptr<Shard> old = find(tensor.key)) {
    require(old->tensor.type == tensor.type && old->tensor.kind == tensor.kind, ErrorKind::Value,
            "tensor {} exists already, as another kind or size: {}. Clear it on the servers first", tensor.key,
            old->tensor.type);
    return;
  }
  require(has_dynamic_rows(tensor.type) == (tensor.kind == ServedTensor::Kind::DynamicTable), ErrorKind::Value,
          "a dynamic table, and no other tensor, has {} rows", kDynamicRows);
  std::ignore = tensor.type.bytes();  // Throws if no memory could hold it.
  auto shard = std::make_shared<Shard>(tensor, server_, servers_, finished_);
  const std::scoped_lock lock(mutex_);
  shards_.emplace(tensor.key, std::move(shard));
}

void Store::erase(int64_t key) {
  const std::scoped_lock lock(mutex_);
  shards_.erase(key);
}

std::optional<int> Store::absent_from(const Request::Meeting& meeting) const {
  for (size_t worker = 0; worker < meeting.size(); ++worker) {
    if (!meeting[worker] && !finished_[worker]) return static_cast<int>(worker);
  }
  return {};
}

std::optional<int> Store::meet(Request& request, const std::string& text) {
  std::unique_lock lock(mutex_);
  const bool arrives = !request.meeting;
  if (arrives) {
    if (!meeting_ || !absent_from(*meeting_)) meeting_ = std::make_shared<Request::Meeting>(finished_.size());
    request.meeting = meeting_;
    (*meeting_)[static_cast<size_t>(request.worker)] = text;
  }
  if (const auto absent = absent_from(*request.meeting)) return absent;
  for (const auto& each : *request.meeting) request.reply.text(each.value_or(""));
  lock.unlock();
  if (arrives) on_progress_();
  return {};
}

void Store::check_record(const Operation& op) const {
  require(op.row_bytes <= kMaxRecordBytes && op.first + op.bytes <= op.row_bytes &&
              (op.row_bytes | op.first | op.bytes) % sizeof(float) == 0,
          ErrorKind::Index, "{} bytes from {} on are no range of a record of {}, or that is over the limit of {}",
          op.bytes, op.first, op.row_bytes, kMaxRecordBytes);
  const auto found = records_.find(op.key);
  require(found != records_.end() || op.code == Code::AddToRecord, ErrorKind::Index, "it has no record {}", op.key);
  if (found == records_.end()) return;
  require(found->second.size() == op.row_bytes, ErrorKind::Shape, "record {} has the length {}, not {}", op.key,
          found->second.size() / sizeof(float), op.row_bytes / sizeof(float));
}

void Store::use_record(const Operation& op, Writer& reply) {
  const std::scoped_lock lock(mutex_);
  check_record(op);  // It may have been made since the request was checked.
  std::byte* range = records_.try_emplace(op.key, op.row_bytes).first->second.data() + op.first;
  if (op.code == Code::AddToRecord) write_scaled<true>(DType::Float32, range, op.values.data(), op.bytes, 1);
  else std::copy_n(range, op.bytes, reply.block(op.bytes));
}

void Store::note_finished(int worker) {
  finished_.at(static_cast<size_t>(worker)) = true;
  std::unique_lock lock(mutex_);
  const auto shards = shards_;
  lock.unlock();
  for (const auto& [key, shard] : shards) {
    if (shard->release(worker)) erase(key);
  }
  on_progress_();
}

}  // namespace hetu::ps
