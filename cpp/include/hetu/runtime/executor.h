#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <variant>

#include "hetu/core/sparse.h"
#include "hetu/graph/node.h"
#include "hetu/graph/precision.h"
#include "hetu/runtime/checkpoints.h"
#include "hetu/runtime/distribution.h"
#include "hetu/runtime/explanation.h"
#include "hetu/runtime/profile.h"
#include "hetu/runtime/state.h"

namespace hetu {

class Executor;

struct ExecutorOptions {
  std::optional<Device> device;  ///< For the nodes that name none; else `default_device()`.
  std::optional<uint64_t> seed;  ///< Keys initial values, dropout and shuffling; else `default_seed()`.
  bool optimize = true;          ///< False skips every optional pass and all reuse of memory.

  /// Share this executor's variables and other state, and so its device and seed.
  const Executor* share_state_with = nullptr;

  /// Lets a GPU round the operands of float32 products and convolutions to 10 bits, for its tensor cores.
  bool tf32 = false;

  Precision precision;

  /// Optional passes to skip, by the names in docs/architecture.md.
  std::vector<std::string> disabled_passes;

  /// Bounds a plan's arena, in bytes; under `Distribution::parallel`, all of a worker's peak. Values are computed again
  /// where that is needed to fit.
  std::optional<size_t> memory_limit;

  /// With `share_state_with`, that executor's hold instead.
  Distribution distribution;

  /// Is told, while the executor is made, of rows that a group leaves out unasked. By default they go to stderr.
  std::function<void(const std::string&)> notify;
};

/// A value for a placeholder. It is read during the run, and never written.
struct Feed {
  Node placeholder;
  std::variant<Tensor, CsrMatrix> value;
};

struct RunOptions {
  std::optional<bool> training;  ///< By default, whether an optimizer is among the nodes.
  bool results_on_host = false;

  /// If not empty, these replace the group's nodes for this run. State that no group has is not saved.
  std::vector<Node> fetches;

  /// Called about every 0.1 s until the run starts to write state. If it throws, the run is abandoned.
  void (*poll)() = nullptr;

  /// The feeds hold the group's next batch, so the run adds to `batches_consumed` as one with loaders does.
  bool consumes_batch = false;

  /// With `consumes_batch`: any bytes that say where the caller's data goes on after this batch. Unless they are empty,
  /// a run that succeeds makes them part of the group's position.
  std::string_view bookmark;

  /// Memory of the caller's for each node's value. `run` computes them all there if they have the right types and
  /// devices, start on 64 bytes and overlap nothing that it uses, and if no step can fail. Otherwise it uses none.
  std::span<const Tensor> destinations;
  /// The feeds of the next run, if they are known, so that servers can send its rows ahead. A wrong guess costs time.
  std::span<const Feed> upcoming;
};

/// The value of a fetched node, which belongs to the caller. A training node has none, nor has a node of
/// another worker.
struct Result {
  Tensor tensor;
  std::optional<IndexedSlices> slices;  ///< In place of `tensor`, for a row-sparse gradient.
};

/// Where a group is in the batches that its caller feeds.
struct DataPosition {
  int64_t batches = 0;   ///< Consumed so far, over all epochs.
  std::string bookmark;  ///< The latest one that a run was given.
  int64_t loads = 0;     ///< How often a checkpoint has replaced the position.
};

/// Owns the variables of some named groups of nodes, and runs those groups.
///
/// A run is a transaction: it reads the state as it was before, and if it throws it has changed nothing. Threads may
/// share an executor; runs that change no state overlap, and the others take turns.
class Executor {
 public:
  static constexpr std::string_view kDefaultGroup = "default";

  using Groups = std::map<std::string, std::vector<Node>>;

  explicit Executor(const Groups& groups, const ExecutorOptions& options = {});
  Executor(const State& state, const Groups& groups, const ExecutorOptions& options = {});
  explicit Executor(const std::vector<Node>& nodes, const ExecutorOptions& options = {})
      : Executor(Groups{{std::string(kDefaultGroup), nodes}}, options) {}
  Executor(std::initializer_list<Node> nodes, const ExecutorOptions& options = {})
      : Executor(std::vector(nodes), options) {}
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  /// One result for each node of the group. Placeholders that it does not need may be fed too.
  std::vector<Result> run(std::string_view group = kDefaultGroup, const std::vector<Feed>& feeds = {},
                          const RunOptions& options = {});

  /// For replicas whose streams of batches may differ in length. All call it before each run that `consumes_batch`,
  /// with that run's feeds and fetches, and make the run if it returns true.
  ///
  /// `ran_out` lists the placeholders of a stream that has ended here. A training run then adds nothing to the step,
  /// and they are fed any batch, such as the last, or nothing if there never was one. Inference has nobody to wait for.
  bool any_replica_has_batch(std::string_view group, const std::vector<Feed>& feeds, const std::vector<Node>& ran_out,
                             const std::vector<Node>& fetches = {});

  /// The values of any nodes, on the host and in inference mode, as the next run of `group` would find them. It
  /// consumes no batch and changes no state.
  std::vector<Result> evaluate(const std::vector<Node>& nodes, const std::vector<Feed>& feeds = {},
                               std::string_view group = kDefaultGroup);

  /// Runs the group once for each list of feeds, in the order of `Distribution::pipeline`, and returns the results of
  /// each. Loaders yield a batch for each list.
  std::vector<std::vector<Result>> run_pipeline(std::string_view group, const std::vector<std::vector<Feed>>& feeds,
                                                const RunOptions& options = {});

  Explanation explain(std::string_view group = kDefaultGroup, const std::vector<Feed>& feeds = {},
                      const RunOptions& options = {});

  /// The batches in an epoch of the group's loaders, if it has any.
  std::optional<int64_t> batch_num(std::string_view group = kDefaultGroup) const;

  /// The group's batches so far, over all epochs. Once it has been asked for, checkpoints save and restore it.
  int64_t batches_consumed(std::string_view group = kDefaultGroup) const { return position(group).batches; }
  DataPosition position(std::string_view group = kDefaultGroup) const;

  /// Consumes the group's next batch without running anything, such as one that a run has refused. It returns the
  /// batch's rows in the group's shortest loader. In a job all replicas that share loaders must call it.
  std::vector<int64_t> skip_batch(std::string_view group = kDefaultGroup);

  const State& state() const;

  // As its `State` has them.
  std::optional<WorkerRole> role() const { return state().role(); }
  std::optional<Parallel> parallel() const { return state().parallel(); }
  bool holds(const Node& variable) const { return state().holds(variable); }
  Device device() const { return state().device(); }
  uint64_t seed() const { return state().seed(); }
  double loss_scale() const { return state().loss_scale(); }
  Tensor live_value(const Node& variable) const { return state().live_value(variable); }

  /// What a placeholder or a loader was fed for the latest plan of a group that needs it, if there was one.
  std::optional<TensorType> fed_type(const Node& node) const;

  /// Host copies of what it keeps for a node: a variable's value, or a batch norm's running mean and variance.
  std::vector<Tensor> state_of(const Node& node) const;

  /// Host copies of the variables and running statistics. Equal names get the suffixes ".0", ".1", and so on.
  StateDict state_dict() const;

  /// With `strict`, the names must be exactly those of `state_dict`; without, at least one must be.
  IncompatibleKeys load_state_dict(const StateDict& values, bool strict = true);

  /// From a safetensors file, a checkpoint, or a folder of shards with its Hugging Face index.
  IncompatibleKeys load_state_dict(const std::filesystem::path& path, bool strict = true);

  /// The whole training state, as one safetensors file that replaces the old one atomically.
  void save_checkpoint(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  Metadata load_checkpoint(const std::filesystem::path& path);
  /// The same for a model that has changed, as by one more feature. Variables that the file lacks, or has in another
  /// shape, keep their values and are `missing`. Those that the model cannot take are `unexpected`.
  IncompatibleKeys warm_start(const std::filesystem::path& path);

  /// The classic form: in an existing folder, a .npy file for each variable and running statistic.
  void save(const std::filesystem::path& folder) const;
  void load(const std::filesystem::path& folder);

  /// For the library's own use.
  VariableStore& store() const { return state().store(); }

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace hetu
