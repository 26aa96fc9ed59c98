#pragma once

#include "ps/client/connections.h"

namespace hetu::ps {

/// Rows of a tensor that this worker keeps, with updates that the servers have yet to see.
class RowCache {
 public:
  virtual ~RowCache() = default;
  virtual void flush() = 0;

  /// Forgets the rows and the updates.
  virtual void discard() = 0;
};

/// As int64 on the host. Throws unless each is a row of the tensor, and its dtype can tell it from its neighbours.
Tensor checked_ids(const Tensor& ids, const ServedTensor& tensor);

class Client final : public ServerClient {
 public:
  explicit Client(const JobSettings& job) : connections_(job) {}

  int rank() const override { return connections_.rank(); }
  int workers() const override { return connections_.job().workers; }
  int servers() const override { return connections_.job().servers; }
  int64_t fresh_key() override { return --last_key_; }
  void declare(const std::vector<ServedTensor>& tensors) override;
  void set_rule(int64_t key, const ServedRule& rule) override;
  ServedTensor describe(int64_t key) const override;
  void release(int64_t key) noexcept override;
  std::shared_ptr<ServerReply> exchange(std::span<const ServerPush> pushes, std::span<const ServerPull> pulls,
                                        std::optional<int64_t> staleness) override;
  int64_t clock(int64_t key) const override;
  std::vector<std::string> all_gather(const std::string& text) override;
  void read(int64_t key, int state, int64_t first, const Tensor& rows) override;
  void write(int64_t key, int state, int64_t first, const Tensor& rows) override;
  std::shared_ptr<KeyedRows> rows_by_keys(int64_t key) override;
  ServerTraffic traffic(std::optional<int64_t> key) const override { return connections_.traffic(key); }
  void before_finish(std::weak_ptr<const std::function<void()>> hook, bool at_barriers) override;
  bool ended() const override { return is_inherited() || connections_.ended(); }

  /// A barrier that the program asks for, also in a job without servers.
  void meet();
  void run_barrier_hooks() { run_hooks(true); }

  std::shared_ptr<ServerReply> send(Batch batch);
  void forget(int64_t key);
  std::map<int64_t, ServerTraffic> traffic_by_key() const { return connections_.traffic_by_key(); }

  void add_cache(int64_t key, std::weak_ptr<RowCache> cache);
  std::vector<std::shared_ptr<RowCache>> caches_of(int64_t key) const;

  /// Counts those who need the servers. With none left, the process may end in any way without failing the job.
  void add_user();
  void drop_user() noexcept;

  /// Waits for this worker's requests and then for the other roles. If anything fails, so does the job.
  void finish();
  void fail_job(const Error& error) { connections_.member().fail_job(error); }

 private:
  struct Declared {
    ServedTensor tensor;
    int64_t clock = 0;
  };

  struct Hook {
    std::weak_ptr<const std::function<void()>> function;
    bool at_barriers = false;
  };

  /// Whether this process is a fork of the worker, and so has none of its threads.
  bool is_inherited() const { return generation_ != fork_generation(); }

  const Declared& declared(int64_t key) const;
  void run_hooks(bool at_barrier);
  void create(const std::vector<ServedTensor>& tensors);
  void transfer(Operation::Code code, const ServedTensor& tensor, int state, int64_t first, const Tensor& rows);

  Connections connections_;
  int generation_ = fork_generation();
  std::atomic<int64_t> last_key_ = 0;

  mutable std::mutex mutex_;
  std::map<int64_t, Declared> tensors_;
  std::vector<Hook> hooks_;
  std::multimap<int64_t, std::weak_ptr<RowCache>> caches_;

  std::mutex users_mutex_;
  int users_ = 0;
  bool resting_ = false;
};

/// This process's worker. It calls `worker_init` if there is none.
std::shared_ptr<Client> current_client();

}  // namespace hetu::ps
