#include "hetu/ps/worker_communicator.h"

#include <cmath>
#include <fstream>

#include "io/file_set.h"
#include "ps/client/client.h"

namespace hetu {
namespace {

using Code = ps::Operation::Code;
using Options = WorkerCommunicator::TensorOptions;
using Replies = std::deque<std::shared_ptr<ServerReply>>;

constexpr size_t kFilePieceBytes = size_t{8} << 20;

std::filesystem::path param_file(const std::filesystem::path& folder, int64_t id, int shard) {
  return folder / message("{}_{}.dat", id, shard);
}

ServedTensor served_tensor(int64_t id, const Options& options) {
  using Init = WorkerCommunicator::Init;
  require(id >= 0, ErrorKind::Value, "a tensor's id is {}, but cannot be negative", id);
  ServedTensor tensor{.key = id,
                      .kind = static_cast<ServedTensor::Kind>(options.kind),
                      .type = {DType::Float32, {options.length, options.width}},
                      .seed = options.seed,
                      .number = static_cast<uint64_t>(id),
                      .fill = options.a};
  if (options.init == Init::Constant) return tensor;
  const double scale = options.init == Init::Uniform ? options.b - options.a : options.b;
  require(std::isfinite(options.a) && std::isfinite(scale) && scale >= 0, ErrorKind::Value,
          "tensor {} cannot be drawn with {} and {}: they must be finite, and the range or deviation not negative", id,
          options.a, options.b);
  tensor.sampler = {static_cast<Sampler::Distribution>(static_cast<int>(options.init) - 1), options.a, scale};
  return tensor;
}

ServedRule served_rule(const Options& options) {
  using Rule = WorkerCommunicator::Rule;
  const auto argument = [&](size_t index) {
    require(index < options.arguments.size(), ErrorKind::Value, "optimizer type {} needs more than {} arguments",
            static_cast<int>(options.rule), options.arguments.size());
    return options.arguments[index];
  };
  switch (options.rule) {
    case Rule::Momentum: return {"momentum", {{"momentum", argument(1)}, {"nesterov", 0}}};
    case Rule::Nesterov: return {"momentum", {{"momentum", argument(1)}, {"nesterov", 1}}};
    case Rule::AdaGrad: return {"adagrad", {{"eps", argument(2)}}, argument(1)};
    case Rule::Adam: return {"adam", {{"beta1", argument(1)}, {"beta2", argument(2)}, {"epsilon", argument(3)}}};
    case Rule::Sgd: break;
  }
  return {"sgd"};
}

}  // namespace

class WorkerCommunicator::State {
 public:
  explicit State(std::shared_ptr<ps::Client> client) : client(std::move(client)) {}

  /// Keeps a reply until someone waits for it, or it is done.
  void remember(std::map<int64_t, Replies>& lists, int64_t name, std::shared_ptr<ServerReply> reply) {
    Replies done;  // dropped after the lock
    const std::scoped_lock lock(mutex);
    Replies& list = lists[name];
    for (; !list.empty() && list.front()->done(); list.pop_front()) done.push_back(std::move(list.front()));
    list.push_back(std::move(reply));
  }

  void await(std::map<int64_t, Replies>& lists, int64_t name) {
    std::unique_lock lock(mutex);
    if (!lists.contains(name)) return;
    const Replies replies = lists[name];  // Other threads may wait for them too.
    lock.unlock();
    std::optional<Error> refusal;
    for (const std::shared_ptr<ServerReply>& reply : replies) {
      try {
        reply->wait();
      } catch (const Error& error) {
        refusal = refusal.value_or(error);
      }
    }
    lock.lock();
    Replies& list = lists[name];
    for (const std::shared_ptr<ServerReply>& reply : replies) {
      if (!list.empty() && list.front() == reply) list.pop_front();
    }
    if (list.empty()) lists.erase(name);
    lock.unlock();
    if (refusal) throw Error(*refusal);
  }

  int64_t use_records(Code code, std::span<const int64_t> keys, const Tensor& values,
                      std::span<const int64_t> lengths) {
    require(keys.size() == lengths.size(), ErrorKind::Value, "there are {} keys for {} lengths", keys.size(),
            lengths.size());
    const Tensor flat = values.reshaped({std::ssize(values.values<float>())});
    ps::Batch batch(client->servers());
    int64_t first = 0;
    for (size_t i = 0; i < keys.size(); first += lengths[i++]) {
      require(lengths[i] >= 0 && lengths[i] <= flat.elements() - first, ErrorKind::Shape,
              "record {} has the length {}, but {} of the array's elements are left", keys[i], lengths[i],
              flat.elements() - first);
      batch.use_record(code, keys[i], flat.rows(first, lengths[i]));
    }
    batch.traffic.clear();  // It is by tensor.
    const int64_t query = ++last_query;
    remember(queries, query, client->send(std::move(batch)));
    return query;
  }

  /// Calls `use(first row, memory for some rows)` until it has covered that shard of the tensor.
  template <class Use>
  void for_pieces(const TensorType& type, int shard, const Use& use) const {
    const auto most = static_cast<int64_t>(kFilePieceBytes / (ps::row_bytes_of(type) + 1) + 1);
    const Tensor buffer = Tensor::empty({std::min(most, type.shape[0]), type.shape.slice(1).elements()}, type.dtype);
    const Range rows = share_of(type.shape[0], shard, client->servers());
    for (int64_t first = rows.begin; first < rows.end; first += most)
      use(first, buffer.rows(0, std::min(most, rows.end - first)));
  }

  std::shared_ptr<ps::Client> client;
  std::atomic<int64_t> last_query = 0;
  std::mutex mutex;
  std::map<int64_t, Replies> transfers;  // by tensor
  std::map<int64_t, Replies> queries;
  std::ofstream loads;
  std::map<int64_t, ServerTraffic> recorded;
};

WorkerCommunicator::WorkerCommunicator(std::unique_ptr<State> state) : state_(std::move(state)) {}
WorkerCommunicator::~WorkerCommunicator() = default;

std::shared_ptr<WorkerCommunicator> WorkerCommunicator::get() {
  // Never destroyed: a worker may finish while its process exits.
  static auto& current = *new std::shared_ptr<WorkerCommunicator>;
  static std::mutex mutex;
  std::shared_ptr<ps::Client> client = ps::current_client();
  const std::scoped_lock lock(mutex);
  if (!current || current->state_->client != client) {
    current.reset(new WorkerCommunicator(std::make_unique<State>(std::move(client))));
  }
  return current;
}

int WorkerCommunicator::rank() const { return state_->client->rank(); }
int WorkerCommunicator::nrank() const { return state_->client->workers(); }
void WorkerCommunicator::barrier() { state_->client->meet(); }

void WorkerCommunicator::init_tensor(int64_t id, const TensorOptions& options) {
  const ServedRule rule = served_rule(options);
  state_->client->declare({served_tensor(id, options)});
  state_->client->set_rule(id, rule);
}

void WorkerCommunicator::push_pull(int64_t id, const std::optional<Rows>& pushed, const std::optional<Rows>& pulled) {
  const ServedTensor tensor = state_->client->describe(id);
  std::vector<ServerPush> pushes;
  std::vector<ServerPull> pulls;
  if (pushed)
    pushes.push_back({id, pushed->values.to(cpu()).to(tensor.type.dtype), ps::checked_ids(pushed->ids, tensor)});
  if (pulled) pulls.push_back({id, pulled->values, ps::checked_ids(pulled->ids, tensor)});
  state_->remember(state_->transfers, id, state_->client->exchange(pushes, pulls, {}));
}

void WorkerCommunicator::wait(int64_t id) { state_->await(state_->transfers, id); }

int64_t WorkerCommunicator::push_data(std::span<const int64_t> keys, const Tensor& values,
                                      std::span<const int64_t> lengths) {
  return state_->use_records(Code::AddToRecord, keys, values.to(cpu()).to(DType::Float32), lengths);
}

int64_t WorkerCommunicator::pull_data(std::span<const int64_t> keys, const Tensor& out,
                                      std::span<const int64_t> lengths) {
  return state_->use_records(Code::ReadRecord, keys, out, lengths);
}

void WorkerCommunicator::wait_data(int64_t query) {
  require(query > 0 && query <= state_->last_query, ErrorKind::Value, "there has been no query {}", query);
  state_->await(state_->queries, query);
}

void WorkerCommunicator::clear(int64_t id) {
  for (const auto& cache : state_->client->caches_of(id)) cache->flush();
  state_->client->forget(id);
}

void WorkerCommunicator::clear_on_servers(int64_t id) {
  for (const auto& cache : state_->client->caches_of(id)) cache->discard();
  ps::Batch batch(state_->client->servers());
  batch.add_for_all({.code = Code::Delete, .key = id});
  state_->client->send(std::move(batch))->wait();
}

void WorkerCommunicator::save_param(int64_t id, const std::filesystem::path& folder) {
  const TensorType type = state_->client->describe(id).type;
  for (const auto& cache : state_->client->caches_of(id)) cache->flush();
  FileSet files;
  for (int shard = 0; shard < state_->client->servers(); ++shard) {
    files.add(param_file(folder, id, shard), [&](AtomicFile& file) {
      state_->for_pieces(type, shard, [&](int64_t first, const Tensor& rows) {
        state_->client->read(id, 0, first, rows);
        file.write(rows.data(), rows.bytes());
      });
    });
  }
  files.commit();
}

void WorkerCommunicator::load_param(int64_t id, const std::filesystem::path& folder) {
  const TensorType type = state_->client->describe(id).type;
  std::deque<InputFile> files;
  FileSet::read(folder, [&] {
    for (int shard = 0; shard < state_->client->servers(); ++shard) files.emplace_back(param_file(folder, id, shard));
  });
  for (int shard = 0; const InputFile& file : files) {
    const int64_t rows = share_of(type.shape[0], shard++, state_->client->servers()).size();
    const size_t bytes = static_cast<size_t>(rows) * ps::row_bytes_of(type);
    file.expect(file.bytes_left() == bytes, "it has {} bytes, but that shard of {} has {}", file.bytes_left(), type,
                bytes);
  }
  for (const auto& cache : state_->client->caches_of(id)) cache->discard();
  for (int shard = 0; InputFile& file : files) {
    state_->for_pieces(type, shard++, [&](int64_t first, const Tensor& rows) {
      file.read(rows.data(), rows.bytes());
      state_->client->write(id, 0, first, rows);
    });
  }
}

WorkerCommunicator::Traffic WorkerCommunicator::traffic() const {
  const ServerTraffic total = state_->client->traffic({});
  return {total.messages, total.bytes_sent, total.bytes_received, total.rows_pushed, total.rows_pulled};
}

void WorkerCommunicator::start_record(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / message("loads_{}.txt", rank());
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(path);
  if (!file) fail(ErrorKind::Io, "cannot write {}: {}", path.string(), std::strerror(errno));
  const std::scoped_lock lock(state_->mutex);
  state_->loads = std::move(file);
  state_->recorded = state_->client->traffic_by_key();
}

void WorkerCommunicator::write_loads() {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->loads.is_open()) return;
  for (const auto& [key, now] : state_->client->traffic_by_key()) {
    const ServerTraffic then = std::exchange(state_->recorded[key], now);
    if (key == ps::kBarrierKey || now.bytes_sent == then.bytes_sent) continue;
    state_->loads << message("tensor {}: {} bytes sent, {} bytes received, {} rows pushed, {} rows pulled\n", key,
                             now.bytes_sent - then.bytes_sent, now.bytes_received - then.bytes_received,
                             now.rows_pushed - then.rows_pushed, now.rows_pulled - then.rows_pulled);
  }
  require(static_cast<bool>(state_->loads << '\n' << std::flush), ErrorKind::Io, "cannot write the record of loads");
}

}  // namespace hetu
