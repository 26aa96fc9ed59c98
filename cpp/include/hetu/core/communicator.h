// The processes of a job, and blocking calls between them. The nodes of a graph are in hetu/ops/collectives.h.
#pragma once

#include <string>
#include <vector>

#include "hetu/core/tensor.h"

namespace hetu {

enum class ReduceOp : uint8_t { Sum, Mean, Max, Min, Prod };

/// Some ranks of the job, in an order. It is cheap to copy, and lasts as long as the process.
///
/// All members must make the same collective calls in the same order. One that misses a call, or brings another shape
/// to it, ends the job within `job_timeout()`. Peers and roots are ranks within the group. Tensors may be on any
/// device.
class Communicator {
 public:
  /// Joins the job, which waits for all its ranks to do so. A process that no launcher started is a world of one.
  static Communicator world();

  /// Waits for nobody, so only the members need call it. Equal lists give the same group.
  static Communicator group(const std::vector<int>& world_ranks);

  /// What stands for a group among a node's attributes. It means nothing to another process.
  int64_t id() const { return id_; }
  static Communicator from_id(int64_t id);

  /// -1 if this process is no member, and may then make none of the calls below.
  int rank() const;
  int size() const;
  const std::vector<int>& world_ranks() const;

  /// Among the members on this host.
  int local_rank() const;
  int local_size() const;

  /// A member's `HETU_HOST` if that is set, or else its host's name.
  const std::string& host(int rank) const;

  void barrier() const;

  /// `output` has the type of `input`, and may be the same tensor.
  void all_reduce(const Tensor& input, const Tensor& output, ReduceOp reduction = ReduceOp::Sum) const;
  void all_reduce(const Tensor& tensor, ReduceOp reduction = ReduceOp::Sum) const {
    all_reduce(tensor, tensor, reduction);
  }

  /// Overwrites `tensor` with the root's.
  void broadcast(const Tensor& tensor, int root = 0) const;

  /// The members' tensors, which have one type, joined along axis 0.
  Tensor all_gather(const Tensor& tensor) const;

  /// `output` may have any shape that holds them.
  void all_gather(const Tensor& input, const Tensor& output) const;

  /// Each member's tensor, of whatever type, on the host.
  std::vector<Tensor> all_gather_each(const Tensor& tensor) const;

  /// Copies the tensor and returns. Messages of one peer and tag arrive in order.
  void send(const Tensor& tensor, int peer, int64_t tag = 0) const;
  Tensor receive(int peer, int64_t tag = 0, Device device = cpu()) const;

  /// The message must have the dtype of `tensor`, and as many elements.
  void receive_into(const Tensor& tensor, int peer, int64_t tag = 0) const;

  bool operator==(const Communicator&) const = default;

 private:
  explicit Communicator(int64_t id) : id_(id) {}

  int64_t id_;
};

/// The ranks that a launcher says it started, or 1. Asking does not join the job.
int launched_ranks();

/// Waits until all that this process has sent is received. It does so anyway when it exits.
void flush_messages();

/// Ends the job: the waits of all ranks throw `reason`, and those that go on exit within seconds, as this one does. It
/// does nothing in a process that has joined no others.
void fail_job(const std::string& reason);

/// Prints `reason`, fails the job and exits with `status`.
[[noreturn]] void abort_job(const std::string& reason, int status = 1);

/// A thread that waits for another process calls `poll` now and then, which may throw to stop it and fail the job.
void set_wait_poll(void (*poll)());

}  // namespace hetu
