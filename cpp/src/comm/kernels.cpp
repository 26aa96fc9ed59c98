#include <algorithm>
#include <cstring>

#include "backend/collective_kernels.h"
#include "backend/traffic.h"
#include "comm/device_channels.h"
#include "comm/group.h"
#include "graph/control_primitives.h"
#include "primitives/distributed/communication.h"

namespace hetu {
namespace {

using comm::Exchange;
using comm::Group;
using comm::Pattern;

constexpr size_t kMaxNamedOperands = 3;

/// The types of a bucket's members, and a digest of those that are not named.
std::string describe_operands(const Instruction& source) {
  const std::span<const Value> operands = data_inputs(source);
  std::string text;
  size_t digest = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i < kMaxNamedOperands) text += message("{}{}", i > 0 ? ", " : "", operands[i]);
    for (const int64_t extent : operands[i].shape()) digest = combine_hashes(digest, static_cast<size_t>(extent));
    digest = combine_hashes(digest, i);
  }
  if (operands.size() <= kMaxNamedOperands) return text;
  return message("{} and {} more (digest {})", text, operands.size() - kMaxNamedOperands, digest >> 40);
}

std::string describe_dealing(const Instruction& source) {
  const TensorType whole{source.types[0].dtype, source.attributes.list("whole")};
  const int64_t root = source.attributes.integer("root");
  switch (static_cast<Dealing>(source.attributes.integer("form"))) {
    case Dealing::Even: return message("alltoall of {}", whole);
    case Dealing::Scatter: return message("scatter of {} from root {}", whole, root);
    case Dealing::Gather: return message("gather of {} to root {}", whole, root);
    case Dealing::Uneven: break;
  }
  return message("alltoallv of {}", name_of(whole.dtype));
}

/// The exchange but for its addresses, and what all ranks must call it.
std::pair<Exchange, std::string> exchange_for(const KernelSpec& spec, const Instruction& source) {
  const Attributes& attributes = source.attributes;
  Exchange exchange{.dtype = spec.outputs[0].dtype(),
                    .count = std::min(spec.inputs[0].elements(), spec.outputs[0].elements()),
                    .reduction = static_cast<ReduceOp>(attributes.integer("reduction")),
                    .root = static_cast<int>(attributes.integer("root"))};
  const auto as = [&](Pattern pattern, std::string what) {
    exchange.pattern = pattern;
    return std::pair(exchange, std::move(what));
  };
  const std::string operands = describe_operands(source);
  const std::string reduced = message("({}) of {}", name_of(exchange.reduction), operands);
  if (source.is(kAllReduce)) return as(Pattern::AllReduce, "allreduce " + reduced);
  if (source.is(kReduceScatter)) return as(Pattern::ReduceScatter, "reduce_scatter " + reduced);
  if (source.is(kReduceToRoot)) return as(Pattern::Reduce, message("reduce {} to root {}", reduced, exchange.root));
  if (source.is(kAllGather)) return as(Pattern::AllGather, "allgather of " + operands);
  if (source.is(kFromRoot)) {
    return as(Pattern::Broadcast, message("broadcast of {} from root {}", operands, exchange.root));
  }
  exchange.count = 0;
  exchange.sent = counts_of(attributes.integer("sent"));
  exchange.received = counts_of(attributes.integer("received"));
  exchange.is_even = static_cast<Dealing>(attributes.integer("form")) == Dealing::Even;
  return as(Pattern::AllToAll, describe_dealing(source));
}

void clear(const Tensor& tensor) {
  if (!tensor.device().is_cpu()) tensor.copy_from(Tensor::full(tensor.shape(), 0, tensor.dtype()));
  else if (tensor.bytes() > 0) std::memset(tensor.data(), 0, tensor.bytes());
}

/// On the CPU it is only ever launched.
class CollectiveKernel final : public DeviceCollective {
 public:
  CollectiveKernel(const KernelSpec& spec, const Instruction& source, Group& group)
      : group_(group), type_(spec.outputs[0].type), device_(source.origin.device) {
    std::tie(planned_, what_) = exchange_for(spec, source);
    what_ += group.suffix();
    gets_nothing_ = planned_.pattern == Pattern::AllToAll
                        ? std::ranges::max(planned_.received) == 0
                        : planned_.pattern == Pattern::Reduce && planned_.root != group.rank();
  }

  void launch(const Launch& launch) const override {
    Exchange exchange = planned_;
    exchange.input = launch.arguments[0];
    exchange.output = launch.arguments[1];
    bool is_queued = false;
    if (launch.stream == nullptr) group_.run(what_, exchange, device_);
    else is_queued = group_.proceed(what_, exchange, device_, launch);
    if (!gets_nothing_ || type_.bytes() == 0) return;
    if (is_queued) comm::device_library(device_)->clear(*launch.stream, exchange.output, type_.bytes());
    else clear(Tensor::wrap(exchange.output, type_.shape, type_.dtype, device_));
  }

  Route meet(SharedStep* step) const override { return group_.arrive(what_, planned_, device_, step); }
  std::unique_ptr<Recording> share(std::unique_ptr<Recording> own) const override {
    return group_.share(what_, std::move(own));
  }
  void await(Event& done, size_t bytes) const override { group_.await(what_, done, bytes); }
  void give_up() const override { comm::abort_device_channels(); }
  void blame_member() const override { group_.blame_member(what_); }

 private:
  Group& group_;
  TensorType type_;
  Device device_;
  Exchange planned_;
  std::string what_;
  bool gets_nothing_ = false;
};

using Body = std::function<void(const Launch&)>;

Body message_body(const KernelSpec& spec, const Instruction& source, Group& group) {
  const bool sends = source.is(kSend);
  return [&group, sends, argument = sends ? 0 : spec.inputs.size(), type = (sends ? spec.inputs : spec.outputs)[0].type,
          device = source.origin.device, peer = static_cast<int>(spec.attributes.integer("peer")),
          tag = spec.attributes.integer("tag")](const Launch& launch) {
    const Tensor tensor = Tensor::wrap(launch.arguments[argument], type.shape, type.dtype, device);
    sends ? group.send(tensor, peer, tag) : group.receive(tensor, peer, tag);
  };
}

/// The members' extents along `axis`, as a type that stands for them. Their other extents must be equal.
TensorType lengths_type(Group& group, const TensorType& own, int axis) {
  std::string extents;
  for (int i = 0; i < own.shape.rank(); ++i)
    extents += (i > 0 ? "," : "") + (i == axis ? "*" : Text(own.shape[i]).value);
  Counts lengths;
  for (const TensorType& type :
       group.meet(message("gather of {}[{}]{}", name_of(own.dtype), extents, group.suffix()), own)) {
    lengths.push_back(type.shape[axis]);
  }
  return {DType::Int64, {counts_id(lengths)}};
}

Body expectation_body(const Instruction& source, Group& group) {
  return [&group, attributes = source.attributes, of_message = source.is(kExpectMessage)](const Launch&) {
    const auto number = [&](std::string_view name) { return static_cast<int>(attributes.integer(name)); };
    const TensorType found =
        of_message
            ? group.next_type(number("peer"), attributes.integer("tag"))
            : lengths_type(group, {static_cast<DType>(number("own_dtype")), attributes.list("own")}, number("axis"));
    const TensorType expected{static_cast<DType>(number("dtype")), attributes.list("expected"),
                              attributes.flag("unknown")};
    if (found != expected) throw LearnedType(attributes.integer("slot"), found);
  };
}

}  // namespace

Prepared prepare_communication(const KernelSpec& spec, const Instruction& source) {
  const bool expects = source.is(kExpectMessage) || source.is(kExpectLengths);
  const bool is_message = source.is(kSend) || source.is(kReceive);
  const auto prepare = [&]() -> Prepared {
    Group& group = Group::of(Communicator::from_id(spec.attributes.integer("group")));
    if (expects) return make_kernel(expectation_body(source, group));
    if (is_message) return make_kernel(message_body(spec, source, group));
    return std::make_unique<CollectiveKernel>(spec, source, group);
  };
  Prepared kernel = named("MPI", is_dry_run() ? planned_kernel() : prepare());
  if (is_message && comm::device_library(source.origin.device) != nullptr)
    return named("NCCL (or MPI, if the peer has no GPU of its own)", std::move(kernel));
  if (expects || is_message || source.origin.device.is_cpu()) return kernel;
  if (const auto refusal = comm::refusal_on(source.origin.device, exchange_for(spec, source).first))
    return as_fallback(*refusal, std::move(kernel));
  return named("NCCL (or MPI, if ranks share a GPU)", std::move(kernel));
}

}  // namespace hetu
