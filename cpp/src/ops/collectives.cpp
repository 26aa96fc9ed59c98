#include "hetu/ops/collectives.h"

#include <algorithm>
#include <numeric>

#include "graph/scope.h"
#include "hetu/ops/creation.h"
#include "primitives/distributed/communication.h"
#include "primitives/distributed/replicas.h"
#include "primitives/section.h"

namespace hetu {
namespace {

// A run supplies such a node with a type that it has learned from other ranks.
constexpr OperatorTraits kLearns{.exact = kAllInputs, .fed = true, .effect = true};
constexpr OperatorTraits kCommunicates{.exact = kAllInputs, .effect = true};

Communicator group_of(const Lowering& op) { return Communicator::from_id(op.integer("group")); }
ReduceOp reduction_of(const Lowering& op) { return static_cast<ReduceOp>(op.integer("reduction")); }
int root_of(const Lowering& op) { return static_cast<int>(op.integer("root")); }
int peer_of(const Lowering& op) { return static_cast<int>(op.integer("peer")); }

Merging merging_of(const Lowering& op) {
  return {static_cast<Merging::Mode>(op.integer("fusion")), op.integer("fusion_id")};
}

/// Emits the check that this run's type is the one that its plan is for, and returns that one.
TensorType expect(const Lowering& op, const Primitive& check, const Attributes& attributes) {
  const size_t slot = op.context.feeds_taken++;
  const TensorType& type = op.context.feeds[slot].type;
  op.graph.emit(check, {}, {{DType::UInt8, {0}}},
                attributes.with({"slot", slot})
                    .with({"dtype", static_cast<int>(type.dtype)})
                    .with({"expected", type.shape})
                    .with({"unknown", type == kNotLearned}));
  return type;
}

/// Its own inverse.
Value swapped_with_first(Value x, int axis) {
  Shape permutation = axes_in_order(x.rank());
  std::swap(permutation[0], permutation[axis]);
  return axis == 0 ? x : transpose(x, permutation);
}

Shape with_size(Shape shape, int axis, Size size) {
  shape[axis] = size;
  return shape;
}

Value lower_scatter(Lowering& op) {
  const Communicator group = group_of(op);
  if (op.integer("axis") >= op[0].rank()) return broadcast_from(op[0], group, root_of(op));
  const int axis = axis_of(op[0], op.integer("axis"));
  const Size length = op[0].size(axis);
  if (!op[0].shape().is_known())
    return stand_in(
        op.graph, {op[0].dtype(), with_size(op[0].shape(), axis,
                                            length / group.size() +
                                                (group.rank() == group.size() - 1 ? length % group.size() : Size(0)))});
  Counts rows(static_cast<size_t>(group.size()), length / group.size());
  rows.back() += int64_t{length} % group.size();
  return swapped_with_first(scatter_from(swapped_with_first(op[0], axis), group, root_of(op), rows), axis);
}

Value lower_gather(Lowering& op) {
  const Communicator group = group_of(op);
  const bool learns = op.node.op.traits.fed;
  if (op.integer("axis") >= op[0].rank()) {
    op.context.feeds_taken += learns ? 1 : 0;
    return reduce_to_root(op[0], group, root_of(op), ReduceOp::Mean);
  }
  const int axis = axis_of(op[0], op.integer("axis"));
  if (!op[0].shape().is_known())
    return stand_in(op.graph, {op[0].dtype(), with_size(op[0].shape(), axis, op[0].size(axis) * group.size())});
  Counts rows(static_cast<size_t>(group.size()), op[0].shape()[axis]);
  if (learns) {
    const TensorType lengths = expect(op, kExpectLengths,
                                      {{"group", group.id()},
                                       {"axis", axis},
                                       {"own_dtype", static_cast<int>(op[0].dtype())},
                                       {"own", op[0].shape()}});
    if (lengths == kNotLearned) throw PlanEndsHere{};
    rows = counts_of(lengths.shape[0]);
  }
  return swapped_with_first(gather_to(swapped_with_first(op[0], axis), group, root_of(op), rows), axis);
}

Value lower_alltoallv(Lowering& op) {
  const auto list = [&](std::string_view name) -> const Counts& { return counts_of(op.integer(name)); };
  const Value flat = flattened(op[0]);
  const Counts& sent = list("sent");
  const Counts& received = list("received");
  Values blocks;
  bool packed = true;
  int64_t total = 0;
  for (size_t i = 0; i < sent.size(); total += sent[i++]) {
    const int64_t offset = list("sent_offsets")[i];
    require_shape(may_fit(sent[i], flat.size(0) - offset), "cannot send {} elements from position {} of {} to rank {}",
                  sent[i], offset, op[0], i);
    blocks.push_back(slice_axis(flat, 0, offset, sent[i]));
    packed &= offset == total;
  }
  const Value arrived = all_to_all(packed ? slice_axis(flat, 0, 0, total) : concat(blocks, 0), group_of(op), sent,
                                   received, merging_of(op));

  std::vector<std::pair<int64_t, Value>> placed;
  total = 0;
  packed = true;
  for (size_t i = 0; i < received.size(); total += received[i++]) {
    if (received[i] == 0) continue;
    placed.emplace_back(list("received_offsets")[i], slice_axis(arrived, 0, total, received[i]));
    packed &= placed.back().first == total;
  }
  if (packed) return arrived;
  std::ranges::sort(placed, {}, &std::pair<int64_t, Value>::first);
  blocks.clear();
  total = 0;
  for (const auto& [offset, block] : placed) {
    require_shape(offset >= total, "the blocks that it receives overlap at position {}", offset);
    if (offset > total) blocks.push_back(fill(op.graph, {flat.dtype(), {offset - total}}, 0));
    blocks.push_back(block);
    total = offset + block.shape()[0];
  }
  return concat(blocks, 0);
}

Value lower_receive(Lowering& op) {
  const TensorType type = op.node.op.traits.fed ? expect(op, kExpectMessage, op.node.attributes)
                                                : TensorType{static_cast<DType>(op.integer("dtype")), op.list("shape")};
  if (type == kNotLearned) throw PlanEndsHere{};
  return receive(op.graph, type, group_of(op), peer_of(op), op.integer("tag"), op.inputs());
}

const Operator kAllReduceOp{"allreduce", kCommunicates, [](Lowering& op) {
  return all_reduce(op[0], group_of(op), reduction_of(op), merging_of(op));
}};
const Operator kReduceToRootOp{"reduce_to_root", kCommunicates, [](Lowering& op) {
  return reduce_to_root(op[0], group_of(op), root_of(op), reduction_of(op), merging_of(op));
}};
const Operator kReduceScatterOp{"reduce_scatter", kCommunicates, [](Lowering& op) {
  return reduce_scatter(op[0], group_of(op), reduction_of(op), merging_of(op));
}};
const Operator kBroadcastFromRootOp{"broadcast_from_root", kCommunicates, [](Lowering& op) {
  return broadcast_from(op[0], group_of(op), root_of(op), merging_of(op));
}};
const Operator kAllGatherOp{"allgather", kCommunicates,
                            [](Lowering& op) { return all_gather(op[0], group_of(op), merging_of(op)); }};
const Operator kAllToAllOp{"alltoall", kCommunicates,
                           [](Lowering& op) { return all_to_all(op[0], group_of(op), merging_of(op)); }};
const Operator kAllToAllVOp{"alltoallv", kCommunicates, lower_alltoallv};
const Operator kScatterFromRootOp{"scatter_from_root", kCommunicates, lower_scatter};
const Operator kGatherToRootOp{"gather_to_root", kLearns, lower_gather};
const Operator kGatherEvenlyOp{"gather_evenly", kCommunicates, lower_gather};
const Operator kSendOp{"pipeline_send", kCommunicates, [](Lowering& op) {
  send(op[0], group_of(op), peer_of(op), op.integer("tag"));
  return Value{};
}};
const Operator kReceiveOp{"pipeline_receive", kLearns, lower_receive};
const Operator kTypedReceiveOp{"typed_receive", {.effect = true}, lower_receive};

void require_member(const Operator& op, const Site& site, const Communicator& group, int peer, std::string_view role) {
  require_argument(group.rank() >= 0, op, site, "rank {} is no member of its group", Communicator::world().rank());
  require_argument(peer >= 0 && peer < group.size(), op, site,
                   "its {} is {}, but its group has {} rank(s), numbered from 0", role, peer, group.size());
}

Attributes attributes_for(const Operator& op, const Site& site, const Communicator& group, FusionOptions fusion,
                          int root = 0, ReduceOp reduction = ReduceOp::Sum) {
  require_member(op, site, group, root, "root");
  const bool buckets = &op == &kAllReduceOp;
  require_argument(fusion.fusion == 0 || fusion.fusion == 2 || (buckets && fusion.fusion == 1), op, site,
                   "fusion is {}, but must be {} or 2", fusion.fusion, buckets ? "0, 1" : "0");
  return {{"group", group.id()},
          {"root", root},
          {"reduction", static_cast<int>(reduction)},
          {"fusion", fusion.fusion},
          {"fusion_id", fusion.id}};
}

Node collective(const Operator& op, const Node& x, const Site& site, const Communicator& group, FusionOptions fusion,
                int root = 0, ReduceOp reduction = ReduceOp::Sum) {
  return apply(op, {x}, attributes_for(op, site, group, fusion, root, reduction), site);
}

/// The ids of the counts and of the offsets.
std::pair<int64_t, int64_t> checked_blocks(const PeerBlocks& blocks, const Communicator& group, const Site& site) {
  // Their sums cannot overflow.
  constexpr int64_t kLargest = int64_t{1} << 40;
  const auto checked = [&](const Counts& list) {
    require_argument(std::ssize(list) == group.size(), kAllToAllVOp, site,
                     "it needs a count and an offset for each of {} rank(s), but got a list of {}", group.size(),
                     list.size());
    for (const int64_t item : list) {
      require_argument(item >= 0 && item <= kLargest, kAllToAllVOp, site, "{} is no count or offset", item);
    }
    return counts_id(list);
  };
  const int64_t counts = checked(blocks.counts);
  Counts packed(blocks.counts.size());
  std::exclusive_scan(blocks.counts.begin(), blocks.counts.end(), packed.begin(), int64_t{0});
  return {counts, checked(blocks.offsets.empty() ? packed : blocks.offsets)};
}

}  // namespace

bool learns_its_type(const NodeData& node) { return &node.op == &kReceiveOp || &node.op == &kGatherToRootOp; }
bool is_alltoall(const NodeData& node) { return &node.op == &kAllToAllOp || &node.op == &kAllToAllVOp; }

Node allreduce_op(const Node& x, const Communicator& group, ReduceOp reduction, FusionOptions fusion,
                  const Site& site) {
  return collective(kAllReduceOp, x, site, group, fusion, 0, reduction);
}

Node reduce_to_root_op(const Node& x, const Communicator& group, int root, ReduceOp reduction, FusionOptions fusion,
                       const Site& site) {
  return collective(kReduceToRootOp, x, site, group, fusion, root, reduction);
}

Node reduce_scatter_op(const Node& x, const Communicator& group, ReduceOp reduction, FusionOptions fusion,
                       const Site& site) {
  return collective(kReduceScatterOp, x, site, group, fusion, 0, reduction);
}

Node broadcast_from_root_op(const Node& x, const Communicator& group, int root, FusionOptions fusion,
                            const Site& site) {
  return collective(kBroadcastFromRootOp, x, site, group, fusion, root);
}

Node allgather_op(const Node& x, const Communicator& group, FusionOptions fusion, const Site& site) {
  return collective(kAllGatherOp, x, site, group, fusion);
}

Node alltoall_op(const Node& x, const Communicator& group, FusionOptions fusion, const Site& site) {
  return collective(kAllToAllOp, x, site, group, fusion);
}

Node scatter_from_root_op(const Node& x, const Communicator& group, int root, int64_t axis, const Site& site) {
  const Operator& op = kScatterFromRootOp;
  return apply(op, {x}, attributes_for(op, site, group, {}, root).with({"axis", axis}), site);
}

Node gather_to_root_op(const Node& x, const Communicator& group, int root, int64_t axis, const Site& site) {
  // A plan cannot end within a branch or a loop.
  const Operator& op = open_scope() != nullptr ? kGatherEvenlyOp : kGatherToRootOp;
  return apply(op, {x}, attributes_for(op, site, group, {}, root).with({"axis", axis}), site);
}

Node alltoallv_op(const Node& x, const Communicator& group, const PeerBlocks& sent, const PeerBlocks& received,
                  FusionOptions fusion, const Site& site) {
  const Attributes attributes = attributes_for(kAllToAllVOp, site, group, fusion);
  const auto [sent_counts, sent_offsets] = checked_blocks(sent, group, site);
  const auto [received_counts, received_offsets] = checked_blocks(received, group, site);
  return apply(kAllToAllVOp, {x},
               attributes.with({"sent", sent_counts})
                   .with({"sent_offsets", sent_offsets})
                   .with({"received", received_counts})
                   .with({"received_offsets", received_offsets}),
               site);
}

Node pipeline_send_op(const Node& x, const Communicator& group, int destination, int64_t tag, const Site& site) {
  require_member(kSendOp, site, group, destination, "destination");
  require_argument(tag >= 0, kSendOp, site, "its tag is {}, but must not be negative", tag);
  return apply(kSendOp, {x}, {{"group", group.id()}, {"peer", destination}, {"tag", tag}}, site);
}

Node pipeline_receive_op(const Communicator& group, int source, int64_t tag, const std::optional<TensorType>& type,
                         const Site& site) {
  require_member(kReceiveOp, site, group, source, "source");
  require_argument(tag >= 0, kReceiveOp, site, "its tag is {}, but must not be negative", tag);
  require_argument(type || open_scope() == nullptr, kReceiveOp, site,
                   "within a branch or a loop it cannot learn its shape. Give it one");
  const Attributes attributes{{"group", group.id()}, {"peer", source}, {"tag", tag}};
  if (!type) return apply(kReceiveOp, {}, attributes, site);
  // Only an input ties a step to its branch.
  std::vector<Node> anchors;
  if (open_scope() != nullptr) anchors.push_back(full_op({1}, 0, DType::Float32, site));
  return apply(kTypedReceiveOp, std::move(anchors),
               attributes.with({"dtype", static_cast<int>(type->dtype)}).with({"shape", type->shape}), site);
}

}  // namespace hetu
