// The shared passes, which pass_table.cpp puts in order. The first ones rewrite the typed graph, the later ones a
// Schedule.
#pragma once

#include "compile/plan.h"
#include "graph/rewrite.h"

namespace hetu {

/// Spells out each primitive that its device has no kernel for.
void decompose(Graph& graph);

/// Optional. Folds constants, drops what changes nothing, and merges equal instructions.
void simplify(Graph& graph);

/// Leaves no edge into a branch but through a switch, so that later passes cannot join work across its border, and
/// chains the calls of the host so that they keep their order.
void separate_effects(Graph& graph);

extern const Primitive kTransfer;

/// Copies each input to the device that reads it.
void insert_transfers(Graph& graph);

/// Optional. Replaces attention that was written out of batch products and softmax.
void recognise_attention(Graph& graph);

/// Optional. Makes one step of each row-sparse update.
void fuse_row_updates(Graph& graph);

/// Optional. Joins the terms of a sum of matrix products, or adds each as soon as its operands exist.
void merge_products(Graph& graph);

/// Optional. Makes one step of nested concatenations, paddings and their sums, where the device has a kernel for that.
void join_pieces(Graph& graph);

/// Optional. Lets a later group of elementwise instructions, as in the backward pass, compute again what it would read
/// from an earlier one, where less is then stored and kept.
void remake_cheap_values(Graph& graph);

/// Turns elementwise instructions into programs: connected groups if `merge`, otherwise each alone.
void fuse_elementwise(Graph& graph, bool merge);

/// Optional. Lets programs convert their own operands, and hand masks to each other as bools.
void fold_casts(Graph& graph);

/// Optional. Lets programs end in the sums and maxima of their results, where the device has a kernel for that.
void fuse_reductions(Graph& graph);

struct Buffer {
  Region region;         ///< What it would be as a region of its own.
  int64_t constant = 0;  ///< The bytes of its one element.
};

/// A step whose kernel and addresses are yet to be chosen.
struct Task {
  const Primitive* primitive = nullptr;
  const Instruction* source = nullptr;  ///< For a copy that a pass added, what the copy is for.
  Lane lane;
  std::vector<View> inputs;
  std::vector<View> outputs;
  int guard = Guards::kNone;
  int workspace = -1;
  std::shared_ptr<Plan> body;  ///< Of a loop.

  /// Of a task that does the work of several side by side. Its operands are theirs, in order.
  struct Member {
    const Instruction* source;
    size_t inputs;
    size_t outputs;
  };
  std::vector<Member> members;
  static constexpr size_t kMostMemberOperands = 16;
};

struct Schedule {
  /// A view of all of a new arena buffer.
  View allocate(const TensorType& type, const Shape& strides, Device device, const NodeData* node);

  /// Appends the task that copies `from` into a new buffer in `layout`, and returns that.
  View copy(const View& from, Layout layout, const Instruction& purpose, int guard = Guards::kNone);

  /// Removes the tasks whose primitive has been set to null, and moves the borders below with the rest.
  void remove_dissolved();

  bool reads_feed(const Task& task) const;
  /// Of its operands: a measure of the work of one that reads or writes only some rows of a table.
  int64_t elements_outside_state(const Task& task) const;

  Region& region_of(const View& view) { return buffers[static_cast<size_t>(view.buffer)].region; }
  const Region& region_of(const View& view) const { return buffers[static_cast<size_t>(view.buffer)].region; }

  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  Guards guards;
  size_t first_step = 0;
  size_t first_commit = 0;
};

/// Gives each value a view. Views cost no task, and copies appear where a kernel needs another layout.
Schedule assign_layouts(const Graph& graph);

/// Brings the feeds to the devices first, so that their copies do not interrupt the work there.
void hoist_feeds(Schedule& schedule);

/// Moves the tasks that write state to the end, and keeps them from seeing one another's writes.
void order_commit(Schedule& schedule);

/// Optional. Repeats tasks so that about `budget` bytes are live at once, or as few as it can. None if that would take
/// too many tasks.
std::optional<Schedule> recompute(const Schedule& schedule, size_t budget);

/// Optional. Moves to the start, and into derived regions, the rearranging of weights that the plan does not write.
void hoist_invariants(Schedule& schedule);

/// Optional. Joins updates that run one program into one task.
void batch_updates(Schedule& schedule);

/// Optional. Lets kernels write straight into a concatenation, or on a GPU into a padded tensor.
void concatenate_in_place(Schedule& schedule);

/// Optional. Joins the same work on many tables into one task, whose threads each take whole tables.
void batch_tables(Schedule& schedule, int threads);

/// Optional. Lets a task write over an input that it is the last to read.
void reuse_inputs(Schedule& schedule);

/// Fills in the plan's steps with their kernels, and gives each task the workspace that it needs.
void prepare_steps(Schedule& schedule, Plan& plan, const CompileOptions& options);

/// Fills in the plan's lanes, and the events between its steps, from what each task reads and writes.
void assign_streams(const Schedule& schedule, Plan& plan);

/// Fills in the plan's edges.
void link_steps(const Schedule& schedule, Plan& plan);

/// Fills in the plan's regions and its steps' addresses. With `share`, buffers whose lives do not meet may overlap.
void place_in_memory(const Schedule& schedule, Plan& plan, bool share);

/// Fills in the plan's segments.
void find_segments(Plan& plan);

}  // namespace hetu
