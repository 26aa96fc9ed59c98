#pragma once

#include "ps/wire/operation.h"

namespace hetu::ps {

/// One request to one server, and what to do with its reply.
struct ServerRequest {
  /// Reads the answer to one operation, and returns the count of rows in it.
  struct Taker {
    int64_t key;
    std::function<int64_t(Reader&)> take;
  };

  int server = 0;
  Writer message{Kind::Request};
  std::vector<Taker> takers;
  size_t operations = 0;
  size_t weight = kHeaderBytes;  ///< At least the size of the request, and of the reply.
};

/// Turns what a worker asks for into as few messages as the limits allow. It checks the arguments and copies the values
/// that travel, and sends nothing.
class Batch {
 public:
  explicit Batch(int servers) : open_(static_cast<size_t>(servers)) {
    require(servers > 0, ErrorKind::Value, "this job has no servers to hold tensors, since DMLC_NUM_SERVER is 0");
  }

  void push(ServedTensor tensor, const ServerPush& push, bool held);
  void pull(const ServedTensor& tensor, const ServerPull& pull, std::optional<int64_t> staleness);

  /// Reads or writes a state's rows from `first` on.
  void transfer(Operation::Code code, const ServedTensor& tensor, int state, int64_t first, const Tensor& rows);

  /// The same for the rows of some ids, which are in range.
  void transfer(Operation::Code code, const ServedTensor& tensor, int state, const Tensor& ids, const Tensor& rows);

  /// Adds `values` to a record, or reads it into them.
  void use_record(Operation::Code code, int64_t key, const Tensor& values);

  /// For an operation without values.
  void add(int server, Operation op, std::function<int64_t(Reader&)> take = {});
  void add_for_all(const Operation& op);

  std::vector<ServerRequest> requests;
  std::map<int64_t, ServerTraffic> traffic;

 private:
  /// Returns the room for the operation's values, if it has any.
  std::byte* append(int server, Operation& op, std::function<int64_t(Reader&)> take);

  /// Adds the operations that carry `values`, which are the rows from `first` on, to or from the servers.
  void add_ranges(Operation op, const RowLayout& layout, int64_t first, int64_t rows, const Tensor& values,
                  double scale = 1);

  int servers() const { return static_cast<int>(open_.size()); }

  std::vector<std::optional<size_t>> open_;  // each server's last request
};

}  // namespace hetu::ps
