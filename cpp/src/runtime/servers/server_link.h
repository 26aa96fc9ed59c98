// The traffic of a store's runs with the servers: what travels when, and through which cache.
//
// A training run ends with one exchange, which pushes its gradients and pulls what the next run will read. Nothing
// waits for that until the next run needs a value.
#pragma once

#include <atomic>
#include <mutex>

#include "graph/basic_primitives.h"
#include "runtime/servers/embedding_cache.h"
#include "runtime/servers/shutdown_hook.h"

namespace hetu {

struct UpdateRule;

/// The methods are safe on any thread. Ids are int64 on the host; undefined ones stand for a whole variable.
class ServerLink {
 public:
  /// What has been asked for on behalf of the next run.
  struct Prefetch {
    Tensor ids;                 ///< As that run should name them.
    std::vector<size_t> order;  ///< If not empty, the places of `ids` in the order in which they travel.
    Tensor ordered_ids;
    Tensor rows;
    int64_t early = 0;  ///< How many of those set out before the push.
    bool sent = false;
  };

  struct Variable {
    Variable(ServerClient& client, const ServedTensor& tensor)
        : client(client),
          key(tensor.key),
          type(tensor.type),
          min_count(tensor.dynamic.min_count),
          accumulated(gradient_row()) {}
    Variable(const Variable&) = delete;
    Variable& operator=(const Variable&) = delete;
    ~Variable() { client.release(key); }

    bool is_dynamic() const { return has_dynamic_rows(type); }
    TensorType gradient_row() const { return {arithmetic_dtype(type.dtype), type.shape.slice(1)}; }

    ServerClient& client;
    int64_t key;
    TensorType type;
    int64_t min_count;
    RowSums accumulated;      ///< This worker's gradients in a step that takes several runs.
    bool is_trained = false;  ///< By the runs that read it last.
    const UpdateRule* rule = nullptr;
    std::unique_ptr<EmbeddingCache> cache;
    ServedStep last_step;  ///< By which the cache's pending gradients are applied.
    std::optional<Prefetch> prefetch;
  };

  struct Read {
    Variable* variable;
    Tensor ids;  ///< Distinct.
    Tensor out;
    bool trains;
  };

  /// What the next run is expected to read. A wrong guess costs only time.
  struct Forecast {
    Variable* variable;
    Tensor ids;
    Tensor changing;  ///< If defined, the only rows that this run's push will move.
  };

  struct Push {
    Variable* variable;
    IdRows gradient;  ///< Without rows, the push only advances this worker's clock. Without a cache, ids are distinct.
    double scale;
    ServedStep step;
  };

  /// With `averages`, each gradient is to be divided by the count of workers.
  ServerLink(std::shared_ptr<ServerClient> client, const ServerOptions& options, bool averages);

  const ServerOptions& options() const { return options_; }
  double gradient_scale() const { return gradient_scale_; }

  /// Takes over a tensor that has been declared, and releases it in the end.
  void add(int64_t node, const ServedTensor& tensor);
  Variable& variable(int64_t node);

  /// Fills each `out`. What was prefetched serves only if that was for the same `reader`, since it may be old.
  /// A run that `pushes` nothing is an evaluation, and reads no stale row from the cache.
  void read(std::span<const Read> reads, const void* reader, bool pushes);

  /// Asks at once for the values that need not wait for `push`. If this run has none, that is all of them.
  void expect(std::span<const Forecast> forecasts, bool pushes);

  /// Ends a step, and asks for the rest of what is expected.
  void push(std::span<const Push> pushes);

  /// Makes the next step push all that the caches have pending.
  void flush_with_next_push() { flushes_ = true; }

  void settle();
  void forget();

 private:
  struct Exchange {
    bool trains = true;
    std::vector<ServerPush> pushes;
    std::vector<ServerPull> pulls;
    std::vector<EmbeddingCache*> lookups;
  };

  static void add_pull(Exchange& exchange, Variable& variable, const Tensor& ids, const Tensor& out);
  static void add_flush(Exchange& exchange, Variable& variable);
  static void add_late(Exchange& exchange, Variable& variable);
  static void add_prefetch(Exchange& exchange, Variable& variable);
  void add_push(Exchange& exchange, const Push& push, bool flushes) const;
  void add_early_rows(Exchange& exchange, const Forecast& forecast);
  void send(const Exchange& exchange);
  void await_replies();

  std::shared_ptr<ServerClient> client_;
  ServerOptions options_;
  double gradient_scale_;
  std::mutex mutex_;
  std::map<int64_t, Variable> variables_;  // by node
  std::vector<std::shared_ptr<ServerReply>> replies_;
  std::vector<EmbeddingCache*> lookups_;  // those that the replies complete
  const void* reader_ = nullptr;
  std::atomic<bool> flushes_ = false;
  DistinctIds changing_;
  ShutdownHook shutdown_hook_{client_, [this] { settle(); }, options_.cache.has_value()};
};

}  // namespace hetu
