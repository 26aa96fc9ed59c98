// A step of training or inference, ready to replay. It is immutable, and owns no memory but its constants.
#pragma once

#include "backend/backend.h"
#include "compile/derivation.h"
#include "graph/control_primitives.h"
#include "hetu/core/tensor.h"

namespace hetu {

enum class Storage : uint8_t {
  Arena,
  Constant,
  Feed,
  State,
  Result,
  Derived,  ///< Computed from state that the plan does not write, and kept with that until it changes.
};

/// Memory whose address a run supplies.
struct Region {
  Storage storage = Storage::Arena;
  Device device;
  TensorType type;                 ///< Bytes, for an arena or constants.
  int64_t slot = 0;                ///< Of a feed or a result.
  StateKey key;                    ///< Of a state.
  Tensor tensor;                   ///< The constants; or the state, once the runtime has bound it.
  void* const* address = nullptr;  ///< In place of `tensor`, where a column of a dynamic table is at the moment.
  const NodeData* node = nullptr;  ///< To name if it cannot be allocated; for an arena, that of the largest buffer.
  bool in_commit = false;          ///< Whether the commit writes this state, or reads this feed.
};

struct Address {
  size_t region = 0;
  int64_t offset = 0;
};

enum class LaneRole : uint8_t { Compute, Upload, Download, Communication };

/// A stream of the run. The CPU's compute lane is the calling thread.
struct Lane {
  Device device;
  LaneRole role = LaneRole::Compute;

  bool operator==(const Lane&) const = default;
};

struct Plan;
class Prologue;
class RowWatches;

struct Step {
  static constexpr int kNoEvent = -1;

  enum class Action : uint8_t {
    Launch,
    Transfer,  ///< Of `bytes`, from the first argument to the second.
    Decide,    ///< Opens the guard `opens` if the first argument is true, and otherwise the next one.
    Loop,      ///< Runs `body`, as `kLoop` says.
  };

  Action action = Action::Launch;
  std::unique_ptr<Kernel> kernel;
  std::shared_ptr<Plan> body;
  int opens = 0;
  int guard = Guards::kNone;  ///< It is skipped unless the run has opened this one.
  std::vector<Address> arguments;
  Address workspace;
  size_t lane = 0;
  std::vector<int> waits;
  int signal = kNoEvent;

  /// The types of its outputs, if it is an effect after which the run may yet start anew. See `Journal`.
  std::vector<TensorType> journaled;

  /// The states that it writes only at the rows which one of its arguments lists on the host.
  struct RowWrite {
    StateKey key;
    size_t argument;
    size_t ids;
  };
  std::vector<RowWrite> row_writes;

  /// Of a step that does the work of several, what each would be as a step of its own. Only for their faults.
  std::vector<Step> members;

  // For messages and profiles.
  const Primitive* primitive = nullptr;
  Attributes attributes;
  std::shared_ptr<const Program> program;
  const NodeData* node = nullptr;
  TensorType output;
  double flops = 0;
  size_t bytes = 0;  ///< Read and written; of a transfer, only read.
};

/// Consecutive kernels of one device, with the same addresses in every run: what the device can record and replay.
struct Segment {
  size_t begin = 0;
  size_t end = 0;
};

struct Plan {
  uint64_t serial = 0;  ///< Unique in the process.
  std::vector<Region> regions;
  std::vector<Lane> lanes;
  std::vector<size_t> event_lanes;  ///< The lane that records each event.
  std::vector<Step> steps;
  std::vector<Segment> segments;
  std::vector<std::pair<size_t, size_t>> edges;  ///< As an `Explanation` has them.

  /// The steps before this one write the derived regions.
  size_t first_step = 0;

  /// What those steps compute, until the runtime has made the `prologue` of that.
  std::vector<Derivation> derivations;
  std::shared_ptr<const Prologue> prologue;

  /// Steps from here on cannot fail, and only they write state.
  size_t first_commit = 0;

  /// The states that those write, in order.
  std::vector<StateKey> written;

  /// Those of them that are among no step's `row_writes`, and who is to hear of all writes.
  std::vector<StateKey> written_whole;
  RowWatches* watches = nullptr;
  /// The devices other than the CPU whose fault word must be read before the commit.
  std::vector<Device> faulting_devices;

  size_t result_count = 0;
  int guard_count = 0;
  size_t max_arguments = 0;

  /// The memory of its intermediate values, on all devices.
  size_t arena_bytes() const;

  /// With the state, feeds and results that it uses.
  size_t peak_bytes() const;
};

struct MemoryLimitError : Error {
  MemoryLimitError(const std::string& message, size_t least) : Error(ErrorKind::Memory, message), least(least) {}

  size_t least;  ///< The smallest limit that would do.
};

/// The names of some optional passes, or null. Each run copies it, which must not allocate.
using PassSet = std::shared_ptr<const std::vector<std::string>>;

struct CompileOptions {
  bool wants(std::string_view optional_pass) const;

  bool optimize = true;
  PassSet disabled_passes;
  bool results_on_host = false;
  bool writes_state = true;  ///< If not, all assignments are dropped.
  int threads = 1;
  bool tf32 = false;
  std::optional<size_t> memory_limit;
  std::optional<DType> amp;
  bool limits_peak = false;  ///< Whether the limit is on the peak, and not on the arena alone.

  bool operator==(const CompileOptions&) const = default;
};

/// Throws at a name that no optional pass has.
PassSet pass_set(const std::vector<std::string>& names);

/// Runs the passes over `graph`, which it changes.
Plan compile(Graph& graph, const CompileOptions& options);

}  // namespace hetu
