// What a worker can ask of the parameter servers. Every method is safe on any thread, and every tensor is on the host.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "core/sampler.h"
#include "hetu/core/tensor.h"
#include "tables/dynamic_spec.h"
#include "tables/keyed_rows.h"

namespace hetu {

/// A tensor that the servers hold, divided by its first axis.
struct ServedTensor {
  enum class Kind : uint8_t {
    Dense,           ///< Each server has one run of rows.
    Table,           ///< Neighbouring rows lie on different servers.
    VersionedTable,  ///< A table that counts the updates of each row.
    DynamicTable,    ///< Its ids are any keys. A row's version is its key's count.
  };

  int64_t key = 0;
  Kind kind = Kind::Dense;
  TensorType type;  ///< Of floats, with at least one axis.

  // It starts as the first of these that is set, as worker 0 has it. `seed` and `number` are those of `Sampler::draw`.
  Tensor value;
  std::optional<Sampler> sampler;
  uint64_t seed = 0;
  uint64_t number = 0;
  double fill = 0;

  DynamicTableOptions dynamic;
};

/// The optimizer of a served tensor.
struct ServedRule {
  std::string name;                     ///< That of an `UpdateRule`.
  std::map<std::string, double> hyper;  ///< Those that the rule does not read are ignored.
  double slot_fill = 0;

  bool operator==(const ServedRule&) const = default;
};

/// The scalars of one update. Of a step's pushes that are combined, those of the lowest rank hold.
struct ServedStep {
  double rate = 0;
  double count = 1;  ///< The step's number, from 1.
  double l2reg = 0;
  double weight_decay = 0;
};

struct ServerPush {
  int64_t key = 0;
  /// All the tensor's elements, or a row for each id. Only their count matters. They have its dtype, or float32 for one
  /// in half precision, which takes only gradients.
  Tensor values;
  Tensor ids;     ///< int64, possibly empty; -1 is skipped. If undefined, the push is of the whole tensor.
  Tensor counts;  ///< int64: what each id adds to its row's version; by default 1. A key is skipped where this is 0.

  std::optional<ServedStep> gradient;  ///< If set, `values` goes through the rule. Otherwise it is added.
  bool ends_step = false;              ///< Advances this worker's clock, and so goes to every server even without ids.
  bool merge = true;  ///< Sums the rows of repeated ids before they travel. Needless if the ids are distinct.
  double scale = 1;   ///< Multiplies the values.
  bool late = false;  ///< A cache has held it back. It admits no key to a dynamic table, and is no use of one.
};

struct ServerPull {
  int64_t key = 0;
  Tensor out;  ///< Takes all elements, or a row for each id. It is written until the exchange is done.
  Tensor ids;  ///< int64; -1 gives zeros. If undefined, the pull is of the whole tensor.

  /// int64, one for each id of a versioned table. If defined, a row is sent only if its entry is negative or more than
  /// `bound` behind the server's version, which then replaces the entry. The other rows of `out` are left alone.
  /// What moves the whole table, as a step of momentum does, counts as one update of every row.
  Tensor versions;
  int64_t bound = 0;

  bool merge = true;    ///< A repeated id travels once. Not with `versions`.
  bool trains = false;  ///< A key that a push would admit reads its first value, and not zeros.
};

/// An exchange that is under way. Dropping it cancels nothing, and the client keeps `out` and `versions` alive.
class ServerReply {
 public:
  virtual ~ServerReply() = default;
  virtual bool done() = 0;

  /// Sleeps until it is done, and throws if it or the job has failed. It may be repeated.
  virtual void wait() = 0;
};

/// What this worker's messages to and from the servers have held, with their headers.
struct ServerTraffic {
  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
  int64_t rows_pushed = 0;
  int64_t rows_pulled = 0;
  int64_t messages = 0;  ///< Those that were sent.
};

class ServerClient {
 public:
  virtual ~ServerClient() = default;

  virtual int rank() const = 0;
  virtual int workers() const = 0;
  virtual int servers() const = 0;

  /// A key that no classic program uses. Workers that ask in the same order get the same keys.
  virtual int64_t fresh_key() = 0;

  /// All workers call it with the same tensors, and it returns once those have their initial values.
  virtual void declare(const std::vector<ServedTensor>& tensors) = 0;

  /// Gives a tensor its rule and slots, unless it has that rule already. Any worker may call it.
  virtual void set_rule(int64_t key, const ServedRule& rule) = 0;

  /// As it was declared, but without `value`. Throws if it was not.
  virtual ServedTensor describe(int64_t key) const = 0;

  /// Lets go of a tensor, without waiting. The servers free it once all workers have. It never throws.
  virtual void release(int64_t key) noexcept = 0;

  /// Sends the pushes and then the pulls, as one message to each server unless that would be too large. What it sends
  /// is copied before it returns. It follows this worker's earlier requests for the same tensors. Bad arguments, such
  /// as an id out of range, throw here, and then nothing has been sent.
  ///
  /// Each tensor has a clock for each worker. With `staleness`, a pull waits until the puller's clock is at most that
  /// far ahead of the slowest worker that has not finished. At 0, pushes that end a step are also held back, and summed
  /// in the order of ranks into one update. Every other push is applied at once. Servers never scale a gradient.
  virtual std::shared_ptr<ServerReply> exchange(std::span<const ServerPush> pushes, std::span<const ServerPull> pulls,
                                                std::optional<int64_t> staleness = {}) = 0;

  /// This worker's clock of a tensor.
  virtual int64_t clock(int64_t key) const = 0;

  /// Returns each worker's `text`, of up to 64 KiB, once all have called it and all their earlier requests are done.
  /// Workers that have finished are not waited for, and their text is empty.
  virtual std::vector<std::string> all_gather(const std::string& text) = 0;
  void barrier() { all_gather({}); }

  /// Copy the rows from `first` on, as many as `rows` has, of a state: 0 is the tensor, and 1 its rule's first slot.
  /// They block, and need little memory. They wait for no clock. A write is one update of every row.
  virtual void read(int64_t key, int state, int64_t first, const Tensor& rows) = 0;
  virtual void write(int64_t key, int state, int64_t first, const Tensor& rows) = 0;

  /// A table's states by its ids, which block likewise. Null for a dense tensor. Of one with a fixed count of rows only
  /// the changes can be listed, and nothing can be written so.
  virtual std::shared_ptr<KeyedRows> rows_by_keys(int64_t key) = 0;

  /// Of one tensor, without the messages' own headers, or else of everything.
  virtual ServerTraffic traffic(std::optional<int64_t> key = {}) const = 0;

  /// Runs `hook` when this worker starts to finish, while requests still work, unless its owner has dropped it. With
  /// `at_barriers` it also runs before each barrier that the program asks for.
  virtual void before_finish(std::weak_ptr<const std::function<void()>> hook, bool at_barriers) = 0;

  /// Whether this worker has finished or the job has failed, so that requests throw.
  virtual bool ended() const = 0;
};

/// Joins the job that the `DMLC_*` variables describe, unless this process has. A worker that joined only so finishes
/// when its process exits with status 0, so executors may follow one another.
std::shared_ptr<ServerClient> join_servers();

}  // namespace hetu
