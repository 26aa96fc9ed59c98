#include "primitives/distributed/communication.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "primitives/primitives.h"

namespace hetu {
namespace {

struct CountLists {
  std::mutex mutex;
  std::map<Counts, int64_t> ids;
  std::vector<const Counts*> lists;
};

CountLists& count_lists() {
  static auto* const only = new CountLists;
  return *only;
}

Communicator group_of(const Backward& op) { return Communicator::from_id(op.attributes.integer("group")); }
int root_of(const Backward& op) { return static_cast<int>(op.attributes.integer("root")); }

/// The gradient of a reduction's result, which must be a sum.
Value summed(const Backward& op) {
  const auto reduction = static_cast<ReduceOp>(op.attributes.integer("reduction"));
  require(reduction == ReduceOp::Sum, ErrorKind::Value,
          "{} cannot be differentiated: its reduction is {}, and only sum and mean have a gradient",
          *op.output.producer->origin.node, name_of(reduction));
  return op.gradient;
}

void require_member(const Communicator& group, int peer, std::string_view role) {
  require(group.rank() >= 0, ErrorKind::Value, "rank {} is no member of its group", Communicator::world().rank());
  require(peer >= 0 && peer < group.size(), ErrorKind::Value,
          "its {} is {}, but its group has {} rank(s), numbered from 0", role, peer, group.size());
}

Attributes attributes_for(const Communicator& group, Merging merging, ReduceOp reduction = ReduceOp::Sum,
                          int root = 0) {
  require_member(group, root, "root");
  return {{"group", group.id()},
          {"reduction", static_cast<int>(reduction)},
          {"root", root},
          {"merging", static_cast<int>(merging.mode)},
          {"merging_id", merging.mode == Merging::ById ? merging.id : -1}};
}

/// Libraries reduce neither bools nor half precisions alike, and know no mean. Dividing afterwards joins the next step.
Value reduced(const Primitive& primitive, Value x, const Shape& shape, const Communicator& group, ReduceOp reduction,
              int root, Merging merging) {
  const bool mean = reduction == ReduceOp::Mean;
  const Attributes attributes = attributes_for(group, merging, mean ? ReduceOp::Sum : reduction, root);
  if (mean && !is_floating(x.dtype())) x = cast(x, DType::Float32);
  if (group.size() == 1) return x;
  const Value total = emit(primitive, {cast(x, reduced_dtype(x.dtype()))}, shape, attributes);
  return cast(mean ? total / group.size() : total, x.dtype());
}

Shape with_rows(Shape shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

Size rows_of_block(Value x, const Communicator& group) {
  require_shape(x.rank() > 0 && may_equal(x.size(0) % group.size(), 0),
                "cannot give each of {} ranks an equal part of {}: they must divide its first axis", group.size(), x);
  return x.size(0) / group.size();
}

int64_t total_of(const Counts& counts) { return std::accumulate(counts.begin(), counts.end(), int64_t{0}); }

/// `whole` is the shape that the ranks must agree on.
Value deal(Value x, const Shape& shape, const Communicator& group, Dealing form, int root, const Shape& whole,
           const Counts& sent, const Counts& received, Merging merging = {}) {
  const Attributes attributes = attributes_for(group, merging, ReduceOp::Sum, root)
                                    .with({"form", static_cast<int>(form)})
                                    .with({"whole", whole})
                                    .with({"sent", counts_id(sent)})
                                    .with({"received", counts_id(received)});
  return group.size() == 1 ? reshape(x, shape) : emit(kAllToAll, {x}, shape, attributes);
}

Values all_to_all_gradient(const Backward& op) {
  auto form = static_cast<Dealing>(op.attributes.integer("form"));
  if (form == Dealing::Scatter || form == Dealing::Gather) {
    form = form == Dealing::Scatter ? Dealing::Gather : Dealing::Scatter;
  }
  return {deal(op.gradient, op[0].shape(), group_of(op), form, root_of(op), op.attributes.list("whole"),
               counts_of(op.attributes.integer("received")), counts_of(op.attributes.integer("sent")))};
}

Value deal_rows(Value x, const Communicator& group, int root, const Counts& rows, Dealing form) {
  require_member(group, root, "root");
  const int64_t width = x.shape().slice(1).elements();
  const int64_t own_rows = rows[static_cast<size_t>(group.rank())];
  Counts at_root(rows.size());
  Counts own(rows.size());
  for (size_t i = 0; i < rows.size() && group.rank() == root; ++i) at_root[i] = rows[i] * width;
  own[static_cast<size_t>(root)] = own_rows * width;
  const Shape whole = with_rows(x.shape(), total_of(rows));
  if (form == Dealing::Gather) return deal(x, whole, group, form, root, whole, own, at_root);
  return deal(x, with_rows(whole, own_rows), group, form, root, whole, at_root, own);
}

constexpr Primitive collective(std::string_view name, Primitive::GradientRule gradient) {
  return {name,         PrimitiveKind::Kernel, gradient,    unsharded,
          kMemoryBound, PrecisionClass::Full,  kOutOfPlace, {.effect = true, .communicates = true}};
}

constexpr Primitive in_place(Primitive primitive) {
  primitive.may_overwrite = any_input;
  return primitive;
}

}  // namespace

const Primitive kAllReduce =
    in_place(collective("allreduce", [](const Backward& op) { return Values{all_reduce(summed(op), group_of(op))}; }));
const Primitive kReduceToRoot = in_place(collective("reduce_to_root", [](const Backward& op) {
  return Values{broadcast_from(summed(op), group_of(op), root_of(op))};
}));
const Primitive kFromRoot = in_place(collective("broadcast_from_root", [](const Backward& op) {
  return Values{reduce_to_root(op.gradient, group_of(op), root_of(op))};
}));
const Primitive kAllGather =
    collective("allgather", [](const Backward& op) { return Values{reduce_scatter(op.gradient, group_of(op))}; });
const Primitive kReduceScatter =
    collective("reduce_scatter", [](const Backward& op) { return Values{all_gather(summed(op), group_of(op))}; });
const Primitive kAllToAll = collective("alltoall", all_to_all_gradient);
const Primitive kSend = collective("send", no_gradient);
const Primitive kReceive = collective("receive", no_gradient);
const Primitive kExpectMessage = collective("expect_message", no_gradient);
const Primitive kExpectLengths = collective("expect_lengths", no_gradient);

bool keeps_type(const Primitive& primitive) { return primitive.communicates && primitive.may_overwrite != nullptr; }

bool is_among_all(const Primitive& primitive) {
  return keeps_type(primitive) || &primitive == &kAllGather || &primitive == &kReduceScatter ||
         &primitive == &kAllToAll;
}

bool is_collective(const Primitive& primitive) {
  const std::array others{&kAllGather, &kReduceScatter, &kAllToAll,     &kSend,
                          &kReceive,   &kExpectMessage, &kExpectLengths};
  return primitive.communicates && (keeps_type(primitive) || std::ranges::count(others, &primitive) > 0);
}

std::string_view name_of(ReduceOp reduction) {
  return std::array{"sum", "mean", "max", "min", "prod"}[static_cast<size_t>(reduction)];
}

int64_t counts_id(const Counts& counts) {
  CountLists& all = count_lists();
  const std::scoped_lock lock(all.mutex);
  const auto [entry, added] = all.ids.try_emplace(counts, std::ssize(all.lists));
  if (added) all.lists.push_back(&entry->first);
  return entry->second;
}

const Counts& counts_of(int64_t id) {
  CountLists& all = count_lists();
  const std::scoped_lock lock(all.mutex);
  require(id >= 0 && id < std::ssize(all.lists), ErrorKind::Value, "this process has no list of counts {}", id);
  return *all.lists[static_cast<size_t>(id)];
}

Value all_reduce(Value x, const Communicator& group, ReduceOp reduction, Merging merging) {
  return reduced(kAllReduce, x, x.shape(), group, reduction, 0, merging);
}

Value reduce_to_root(Value x, const Communicator& group, int root, ReduceOp reduction, Merging merging) {
  return reduced(kReduceToRoot, x, x.shape(), group, reduction, root, merging);
}

Value reduce_scatter(Value x, const Communicator& group, ReduceOp reduction, Merging merging) {
  return reduced(kReduceScatter, x, with_rows(x.shape(), rows_of_block(x, group)), group, reduction, 0, merging);
}

Value sum_in_half(const Primitive& primitive, Value x, const Communicator& group, DType dtype, Merging merging) {
  const Attributes attributes = attributes_for(group, merging);
  if (group.size() == 1) return x;
  const Shape shape = &primitive == &kAllReduce ? x.shape() : with_rows(x.shape(), rows_of_block(x, group));
  return cast(emit(primitive, {cast(x, dtype)}, shape, attributes), x.dtype());
}

Value broadcast_from(Value x, const Communicator& group, int root, Merging merging) {
  const Attributes attributes = attributes_for(group, merging, ReduceOp::Sum, root);
  return group.size() == 1 ? x : emit(kFromRoot, {x}, x.shape(), attributes);
}

Value all_gather(Value x, const Communicator& group, Merging merging) {
  require_shape(x.rank() > 0, "cannot join {} along its first axis, since it has none", x);
  const Attributes attributes = attributes_for(group, merging);
  return group.size() == 1 ? x : emit(kAllGather, {x}, with_rows(x.shape(), x.size(0) * group.size()), attributes);
}

Value all_to_all(Value x, const Communicator& group, Merging merging) {
  const Counts counts(static_cast<size_t>(group.size()), with_rows(x.shape(), rows_of_block(x, group)).count());
  return deal(x, x.shape(), group, Dealing::Even, 0, x.shape(), counts, counts, merging);
}

Value all_to_all(Value x, const Communicator& group, const Counts& sent, const Counts& received, Merging merging) {
  require_member(group, 0, "root");
  const auto own = static_cast<size_t>(group.rank());
  require_shape(may_equal(total_of(sent), x.count()), "cannot send {} elements from {}", total_of(sent), x);
  require_shape(sent[own] == received[own], "rank {} sends {} elements to itself, but expects {}", own, sent[own],
                received[own]);
  return deal(x, {total_of(received)}, group, Dealing::Uneven, 0, {}, sent, received, merging);
}

Value scatter_from(Value x, const Communicator& group, int root, const Counts& rows) {
  return deal_rows(x, group, root, rows, Dealing::Scatter);
}

Value gather_to(Value x, const Communicator& group, int root, const Counts& rows) {
  return deal_rows(x, group, root, rows, Dealing::Gather);
}

void send(Value x, const Communicator& group, int peer, int64_t tag) {
  require_member(group, peer, "destination");
  emit(kSend, {x}, {0}, {{"group", group.id()}, {"peer", peer}, {"tag", tag}});
}

Value receive(Graph& graph, const TensorType& type, const Communicator& group, int peer, int64_t tag,
              const Values& anchors) {
  require_member(group, peer, "source");
  return graph.emit(kReceive, anchors, {type}, {{"group", group.id()}, {"peer", peer}, {"tag", tag}});
}

}  // namespace hetu
