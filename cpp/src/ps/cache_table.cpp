#include "hetu/ps/cache_table.h"

#include <mutex>

#include "hetu/core/error.h"
#include "ops/along_axis.h"
#include "runtime/embedding_cache.h"
#include "runtime/parting.h"

namespace hetu {

class CacheSparseTable::State {
 public:
  State(int64_t limit, int64_t length, int64_t width, int64_t key, CachePolicy policy, int64_t bound)
      : cache(key, static_cast<size_t>(limit), static_cast<size_t>(width), policy, bound),
        length_(length),
        width_(width) {
    const ServedTensor table = client_->describe(key);
    require(table.kind == ServedTensor::Kind::VersionedTable, ErrorKind::Value,
            "the servers' tensor {} has no versions, which a cache needs: make it with ptype 2", key);
    const TensorType type{DType::Float32, {length, width}};
    require(table.type == type, ErrorKind::Shape, "the cache is for {}, but the servers' tensor {} is {}", type, key,
            table.type);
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
      cache.update(pushed, deltas.to(DType::Float32), 1, 1);
      pushes.push_back(cache.take_due());
    }
    if (pulled.defined()) pulls.push_back(cache.begin_lookup(pulled, out));
    reply_ = client_->exchange(pushes, pulls);
    looks_up_ = pulled.defined();
  }

  void flush() {
    const auto lock = settled();
    cache.flush();
    client_->exchange(std::array{cache.take_due()}, {})->wait();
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
    require(rows.elements() == given.elements() * width_, ErrorKind::Shape,
            "the ids {} need {} rows of width {}, not {}", given.type(), given.elements(), width_, rows.type());
    Tensor ids = given.to(DType::Int64);
    for (const int64_t id : ids.values<int64_t>()) {
      require(id >= 0 && id < length_, ErrorKind::Index, "the id {} is out of range. The table has {} rows", id,
              length_);
      require(id < exact_ids(given.dtype()), ErrorKind::Index,
              "the id {} is too large for {} to tell from its neighbours. Use integers", id, given.type());
    }
    return ids;
  }

  int64_t length_;
  int64_t width_;
  std::shared_ptr<ServerClient> client_ = join_servers();
  std::mutex mutex_;
  std::shared_ptr<ServerReply> reply_;
  bool looks_up_ = false;
  Parting parting_{client_, [this] { flush(); }};
};

CacheSparseTable::CacheSparseTable(int64_t limit, int64_t length, int64_t width, int64_t key, CachePolicy policy,
                                   int64_t bound) {
  require(limit >= 0 && bound >= 0, ErrorKind::Value,
          "a cache's limit is {} and its bound {}, but neither can be negative", limit, bound);
  state_ = std::make_unique<State>(limit, length, width, key, policy, bound);
}

CacheSparseTable::~CacheSparseTable() = default;

void CacheSparseTable::exchange(const Tensor& pull_ids, const Tensor& out, const Tensor& push_ids,
                                const Tensor& deltas) {
  state_->exchange(pull_ids, out, push_ids, deltas);
}

void CacheSparseTable::wait() { state_->settled(); }
void CacheSparseTable::flush() { state_->flush(); }

void CacheSparseTable::set_bypassed(bool bypassed) {
  if (bypassed) flush();
  const auto lock = state_->settled();
  state_->cache.bypassed = bypassed;
}

std::vector<int64_t> CacheSparseTable::cached_ids() {
  const auto lock = state_->settled();
  return state_->cache.cached_ids();
}

std::optional<CachedRow> CacheSparseTable::peek(int64_t id) {
  const auto lock = state_->settled();
  return state_->cache.peek(id);
}

void CacheSparseTable::set_recording(bool recording) {
  const auto lock = state_->settled();
  state_->cache.recording = recording;
}

std::vector<CacheCall> CacheSparseTable::calls() {
  const auto lock = state_->settled();
  return state_->cache.calls;
}

}  // namespace hetu
