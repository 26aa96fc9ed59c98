#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "ps/server/shard.h"

namespace hetu::ps {

/// A request on its way through a `Store`.
struct Request {
  /// Throws if the message is malformed, or if its reply could be too large.
  Request(int worker, std::span<const std::byte> bytes, std::shared_ptr<const void> message);

  /// The workers' texts at one barrier.
  using Meeting = std::vector<std::optional<std::string>>;

  int worker;
  uint64_t number;
  std::shared_ptr<const void> message;
  std::vector<Operation> operations;
  Writer reply;

  std::vector<std::shared_ptr<Shard>> shards;  ///< For each operation, once all have been checked.
  size_t next = 0;
  std::shared_ptr<Meeting> meeting;
};

/// All that a server holds. It runs requests on any number of threads.
class Store {
 public:
  /// `on_progress` is called after whatever a waiting request may wait for.
  Store(int server, int servers, int workers, std::function<void()> on_progress);

  /// Runs the request on, and returns whom it must wait for if it cannot end yet. One that throws anything but
  /// `LostUpdate` because an operation does not fit has changed nothing.
  std::optional<int> run(Request& request);

  /// Nobody waits for this worker from now on.
  void note_finished(int worker);

 private:
  std::shared_ptr<Shard> checked(const Operation& op);
  std::optional<int> perform(Request& request, Operation& op, Shard* shard);
  std::shared_ptr<Shard> find(int64_t key);
  void create(const ServedTensor& tensor);
  void erase(int64_t key);
  std::optional<int> meet(Request& request, const std::string& text);
  std::optional<int> absent_from(const Request::Meeting& meeting) const;
  void check_record(const Operation& op) const;
  void use_record(const Operation& op, Writer& reply);

  int server_;
  int servers_;
  Finished finished_;
  std::function<void()> on_progress_;

  std::mutex mutex_;
  std::unordered_map<int64_t, std::shared_ptr<Shard>> shards_;
  std::unordered_map<int64_t, std::vector<std::byte>> records_;
  std::shared_ptr<Request::Meeting> meeting_;
};

}  // namespace hetu::ps
