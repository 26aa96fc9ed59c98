#include "hetu/ps/cache_table.h"

#include <mutex>

#include "hetu/core/error.h"
#include "ps/client/client.h"
#include "runtime/servers/embedding_cache.h"
#include "runtime/servers/shutdown_hook.h"

namespace hetu {

class CachedTable final : public ps::RowCache {
 public:
  CachedTable(int64_t limit, int64_t length, int64_t width, int64_t key, CachePolicy policy, int64_t bound)
      : cache(key, static_cast<size_t>(limit), static_cast<size_t>(width), policy, bound) {
    table_ = client_->describe(key);
    require(table_.kind == ServedTensor::Kind::VersionedTable, ErrorKind::Value,
            "the servers' tensor {} has no versions, which a cache needs: make it with ptype 2", key);
    const TensorType type{DType::Float32, {length, width}};
    require(table_.type == type, ErrorKind::Shape, "the cache is for {}, but the servers' tensor {} is {}", type, key,
            table_.type);
    client_->barrier();
  }

  /// Locks the cache, once the exchange that is under way is done.
  std::unique_lock<std::mutex> settled() {
    std::unique_lock lock(mutex_);
    finish_exchange();
    return lock;
  }

  void exchange(const Tensor& pull_ids, const Tensor& out, const Tensor& push_ids, const Tensor& deltas) {
    const Tensor pulled = checked_ids(pull_ids, out);
    const Tensor pushed = checked_ids(push_ids, deltas);
    require(!out.defined() || out.dtype() == DType::Float32, ErrorKind::Type,
            "a lookup writes float32, but its destination is {}", out.type());
    const auto lock = settled();
    std::vector<ServerPush> pushes;
    std::vector<ServerPull> pulls;
    if (pushed.defined()) {
      cache.update({pushed, deltas.to(DType::Float32)}, 1, 1);
      pushes.push_back(cache.take_due());
    }
    if (pulled.defined()) pulls.push_back(cache.begin_lookup(pulled, out));
    reply_ = client_->exchange(pushes, pulls);
    looks_up_ = pulled.defined();
  }

  void flush() override {
    const auto lock = settled();
    cache.flush();
    const std::array due{cache.take_due()};
    // With nothing to push, the table need not exist any more.
    if (due[0].ids.elements() > 0) client_->exchange(due, {})->wait();
  }

  void discard() override {
    const auto lock = settled();
    cache.clear();
  }

  EmbeddingCache cache;

 private:
  void finish_exchange() {
    if (!reply_) return;
    reply_->wait();
    reply_.reset();
    if (looks_up_) cache.end_lookup();
  }

  Tensor checked_ids(const Tensor& given, const Tensor& rows) const {
    if (!given.defined() && !rows.defined()) return {};
    require(given.defined() && rows.defined(), ErrorKind::Value, "a cache needs both ids and their rows");
    require(given.device().is_cpu() && rows.device().is_cpu(), ErrorKind::Device,
            "a cache takes arrays on the CPU, but these are on {} and {}", given.device(), rows.device());
    const int64_t width = table_.type.shape[1];
    require(rows.elements() == given.elements() * width, ErrorKind::Shape,
            "the ids {} need {} rows of width {}, not {}", given.type(), given.elements(), width, rows.type());
    return ps::checked_ids(given, table_);
  }

  ServedTensor table_;
  std::shared_ptr<ServerClient> client_ = join_servers();
  std::mutex mutex_;
  std::shared_ptr<ServerReply> reply_;
  bool looks_up_ = false;
  ShutdownHook shutdown_hook_{client_, [this] { flush(); }};
};

class CacheSparseTable::State {
 public:
  std::shared_ptr<CachedTable> table;  // The worker shares it while it saves or loads the tensor.
};

CacheSparseTable::CacheSparseTable(int64_t limit, int64_t length, int64_t width, int64_t key, CachePolicy policy,
                                   int64_t bound) {
  require(limit >= 0 && bound >= 0, ErrorKind::Value,
          "a cache's limit is {} and its bound {}, but neither can be negative", limit, bound);
  state_ = std::make_unique<State>(std::make_shared<CachedTable>(limit, length, width, key, policy, bound));
  ps::current_client()->add_cache(key, state_->table);
}

CacheSparseTable::~CacheSparseTable() = default;

void CacheSparseTable::exchange(const Tensor& pull_ids, const Tensor& out, const Tensor& push_ids,
                                const Tensor& deltas) {
  state_->table->exchange(pull_ids, out, push_ids, deltas);
}

void CacheSparseTable::wait() { state_->table->settled(); }
void CacheSparseTable::flush() { state_->table->flush(); }

void CacheSparseTable::set_bypassed(bool bypassed) {
  if (bypassed) flush();
  const auto lock = state_->table->settled();
  state_->table->cache.bypassed = bypassed;
}

std::vector<int64_t> CacheSparseTable::cached_ids() {
  const auto lock = state_->table->settled();
  return state_->table->cache.cached_ids();
}

std::optional<CachedRow> CacheSparseTable::peek(int64_t id) {
  const auto lock = state_->table->settled();
  return state_->table->cache.peek(id);
}

void CacheSparseTable::set_recording(bool recording) {
  const auto lock = state_->table->settled();
  state_->table->cache.recording = recording;
}

std::vector<CacheCall> CacheSparseTable::calls() {
  const auto lock = state_->table->settled();
  return state_->table->cache.calls;
}

}  // namespace hetu
