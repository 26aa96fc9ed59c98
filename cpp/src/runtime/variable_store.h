#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "graph/operator.h"
#include "hetu/core/communicator.h"
#include "hetu/graph/precision.h"
#include "runtime/data_cursor.h"
#include "runtime/derived_values.h"
#include "runtime/job/job.h"
#include "runtime/job/replica_check.h"
#include "runtime/state_lock.h"
#include "runtime/tables/row_watches.h"
#include "tables/dynamic_table.h"

namespace hetu {

struct RemoteTensor;

/// A state with a row for each key of a dynamic table that this process holds.
struct DynamicColumn {
  void* const& address() const { return table->address(number); }

  std::shared_ptr<DynamicTable> table;
  int number = 0;
};

/// The tensors that outlive a run, and the loaders' positions. A tensor moves only by `rearrange`.
///
/// The methods are safe on any thread. The values need `lock` to be held. They may be changed only by `write`, by
/// a plan, or after `expose`.
class VariableStore {
 public:
  struct Record {
    StateKey key;
    std::string name;
    std::string stem;  ///< The name without any suffix that tells it from its namesakes.
    StateSpec::Role role = StateSpec::Role::Internal;
    Tensor tensor;                         ///< Undefined while its type is unknown, or if this process has none of it.
    std::optional<double> fallback;        ///< What it starts from if a checkpoint lacks it.
    std::shared_ptr<RemoteTensor> remote;  ///< Set if servers hold it.
    Sharding sharding;                     ///< Over all workers.
    std::optional<TensorType> whole;
    DynamicColumn column;  ///< In place of `tensor`.
  };

  explicit VariableStore(Job job);

  /// Numbers and initialises the states of those `nodes` that are new to it: all of them, or none.
  /// If all workers do so `together`, replicas start from the same values.
  void adopt(const std::vector<Node>& nodes, bool together);

  /// Undoes one `adopt`. A variable goes once all that adopted it have, unless it is kept or they could write it.
  void release(const std::vector<Node>& nodes);

  /// Names the states of adopted `nodes`, which makes them part of the model: only those are saved and loaded.
  /// So is the state that running them in `precision` needs.
  void keep(const std::vector<Node>& nodes, const Precision& precision);

  /// Notes how the graph of `outputs` uses the namesakes among the kept variables, if none has yet.
  void note_uses(const std::vector<Node>& outputs);
  Metadata uses() const;

  /// Moves all state to where `arrangement` wants it. All workers call it.
  void rearrange(const Arrangement& arrangement);

  /// Whether it keeps the state of a training node.
  bool keeps(const Node& node) const;

  /// The place of a random node among those that the store has met, in creation order. For a dynamic table, the number
  /// that keys its rows' first values.
  int64_t random_number(const NodeData& node) const;

  /// Gives it the number that it had in the executor that saved it.
  void set_random_number(const NodeData& node, int64_t number);

  /// A state's tensor, made now if its type was unknown. Throws if it has another type.
  Tensor tensor(StateKey key, const TensorType& type);

  /// Makes a state's memory its own, if it shared that with the graph. It is the part of a first write that can fail.
  void own(StateKey key);

  /// Overwrites a state with a value of its type.
  void write(StateKey key, const Tensor& value);

  /// Allows for a state's memory to be written at any time.
  void expose(StateKey key);

  /// Whether some tensor of the caller's may be a view of a state.
  bool is_exposed() const { return exposed_; }

  /// Undefined if the store holds no such state.
  Tensor find(StateKey key) const;

  /// Null unless that variable is a dynamic table of this process.
  std::shared_ptr<DynamicTable> dynamic_table(int64_t variable) const { return dynamic_column({variable, 0}).table; }
  DynamicColumn dynamic_column(StateKey key) const;

  /// Those that it keeps.
  std::vector<Record> records() const;
  std::optional<Record> record(StateKey key) const;
  Node owner(StateKey key) const;

  /// The training nodes, and the groups of parameters with a rate of their own, in the order in which they were made.
  std::vector<Node> scheduled_nodes() const;

  /// The Autoflex state that has this name, or would have once a run needs it.
  std::optional<StateKey> flex_key_named(std::string_view name) const;

  /// Makes Autoflex measure each tensor anew at its next use.
  void forget_flex_scales();

  /// 1 if no executor of this store scales its loss.
  double loss_scale() const;

  uint64_t seed() const { return seed_; }

  /// Call it when the seed's tensor has been written.
  void refresh_seed();

  Device default_device() const { return job.device; }

  /// Null in a job without parameter servers.
  ServedVariables* servers() const { return job.servers.get(); }

  /// That of all workers; none unless they talk to each other.
  std::optional<Communicator> communicator() const;

  const Job job;
  mutable StateLock lock;
  DerivedValues derived;
  RowWatches watches;
  /// Of the latest checkpoint that deltas can follow. The state is that one's, or has been trained on from there.
  std::string checkpoint_id;
  DataCursors cursors;
  ReplicaCheck replicas{*this};

 private:
  struct Entry {
    Record record;
    Node owner;
    std::shared_ptr<InitialValue::Loan> loan;  // while its tensor is the initial value itself
    int64_t adopters = 0;                      // of a variable
  };

  Entry new_entry(const Node& node, int64_t slot, uint64_t number, std::span<const Entry> made) const;
  DynamicColumn new_column(const NodeData& owner, const StateSpec& spec, uint64_t number,
                           std::span<const Entry> made) const;
  Tensor initial_value(const StateSpec& spec, const TensorType& type, const Sharding& sharding, uint64_t number) const;
  Sharding sharding_of(const NodeData& owner, int64_t slot) const;
  void add_scalar(StateKey key, std::string_view name, const Tensor& tensor, std::optional<double> fallback = {});
  void keep_precision_state(const std::vector<Node>& nodes, const Precision& precision);
  void name_entries(const std::vector<Entry*>& entries);
  std::string wanted_name(const Entry& entry) const;

  uint64_t seed_;  // as its tensor has it, which may be on a GPU
  std::atomic<bool> exposed_ = false;
  mutable std::mutex mutex_;
  std::map<StateKey, Entry> entries_;
  std::set<std::string> names_;
  Metadata uses_;
  std::map<int64_t, Node> scheduled_;
  std::map<int64_t, std::string> flex_stems_;               // by node
  std::map<std::string, int64_t, std::less<>> flex_nodes_;  // by stem
  std::map<std::string_view, int64_t> flex_counts_;         // by operator
  std::unordered_map<int64_t, int64_t> random_numbers_;
  std::unordered_map<int64_t, uint64_t> variable_numbers_;  // by `original_of`
  uint64_t variable_count_ = 0;
};

/// Has a store hold the state of some nodes for as long as it lasts.
class Adoption {
 public:
  Adoption(VariableStore& store, std::vector<Node> nodes) : store_(store), nodes_(std::move(nodes)) {
    store.adopt(nodes_, false);
  }
  Adoption(const Adoption&) = delete;
  Adoption& operator=(const Adoption&) = delete;
  ~Adoption() { store_.release(nodes_); }

  const std::vector<Node>& nodes() const { return nodes_; }

 private:
  VariableStore& store_;
  std::vector<Node> nodes_;
};

/// Marks the names of what is neither a variable nor a statistic.
inline constexpr std::string_view kInternalPrefix = "hetu/";
inline constexpr std::string_view kLossScalePrefix = "hetu/loss_scale";
inline constexpr std::string_view kFlexPrefix = "hetu/flex.";

}  // namespace hetu
