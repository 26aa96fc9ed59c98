#include "hetu/core/communicator.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "backend/leaving.h"
#include "backend/own_host.h"
#include "comm/group.h"
#include "core/dry_run.h"
#include "primitives/distributed/communication.h"

namespace hetu {
namespace {

using comm::Group;
using comm::Job;
using comm::Pattern;

void require_defined(const Tensor& tensor) {
  require(tensor.defined(), ErrorKind::Value, "an undefined tensor cannot be communicated");
}

/// `input`, or a copy of it: MPI forbids an input to share memory with the output.
Tensor apart_from(const Tensor& output, const Tensor& input) {
  const auto begin = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  const bool overlaps = begin(input) < begin(output) + output.bytes() && begin(output) < begin(input) + input.bytes();
  return overlaps ? input.copy_to(input.device()) : input;
}

/// The members on this host among the first `count`.
int count_local(const Communicator& communicator, int count) {
  const Job& job = Job::get();
  return static_cast<int>(std::ranges::count(std::span(communicator.world_ranks()).first(static_cast<size_t>(count)),
                                             job.host(job.rank()), [&](int rank) { return job.host(rank); }));
}

template <class T>
void divide(const Tensor& tensor, int count) {
  for (T& value : tensor.values<T>()) value /= static_cast<T>(count);
}

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(static_cast<size_t>(count));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// The groups of this thread's dry runs are only lists of ranks. Their ids count down from -1.
thread_local std::deque<std::vector<int>> pretended_groups;

bool is_pretended(int64_t id) { return is_dry_run() && id < 0 && id >= -std::ssize(pretended_groups); }

}  // namespace

Communicator Communicator::world() {
  if (is_dry_run()) return group(first_ranks(dry_run_ranks()));
  static const Communicator all = group(first_ranks(Job::get().size()));
  return all;
}

Communicator Communicator::group(const std::vector<int>& world_ranks) {
  if (!is_dry_run()) return Communicator(Group::find(world_ranks));
  const auto place = std::ranges::find(pretended_groups, world_ranks) - pretended_groups.begin();
  if (place == std::ssize(pretended_groups)) pretended_groups.push_back(world_ranks);
  return Communicator(-1 - place);
}

Communicator Communicator::from_id(int64_t id) {
  const Communicator communicator(id);
  if (!is_pretended(id)) Group::of(communicator);
  return communicator;
}

int Communicator::rank() const {
  if (!is_pretended(id_)) return Group::of(*this).rank();
  const auto place = static_cast<int>(std::ranges::find(world_ranks(), dry_run_rank()) - world_ranks().begin());
  return place < size() ? place : -1;
}

const std::vector<int>& Communicator::world_ranks() const {
  return is_pretended(id_) ? pretended_groups[static_cast<size_t>(-1 - id_)] : Group::of(*this).ranks();
}

int Communicator::size() const { return static_cast<int>(world_ranks().size()); }
int Communicator::local_rank() const { return rank() < 0 ? -1 : count_local(*this, rank()); }
int Communicator::local_size() const { return count_local(*this, size()); }

const std::string& Communicator::host(int rank) const {
  require(rank >= 0 && rank < size(), ErrorKind::Value, "the group has no rank {}: it has {}", rank, size());
  static const std::string own = comm::own_host();
  return is_pretended(id_) ? own : Job::get().host(world_ranks()[static_cast<size_t>(rank)]);
}

void Communicator::barrier() const {
  Group& group = Group::of(*this);
  if (const auto push = push_before_barrier.load()) push();
  group.meet("a barrier" + group.suffix());
}

void Communicator::all_reduce(const Tensor& input, const Tensor& output, ReduceOp reduction) const {
  require_defined(input);
  require(output.defined() && input.type() == output.type(), ErrorKind::Shape, "cannot reduce {} into {}", input.type(),
          output.type());
  const bool mean = reduction == ReduceOp::Mean;
  require(!mean || is_floating(input.dtype()), ErrorKind::Type, "cannot take the mean of {}", input.type());
  Group& group = Group::of(*this);
  const DType dtype = reduced_dtype(input.dtype());
  const Tensor operand = input.to(output.device()).to(dtype);
  const Tensor from = operand.data() == output.data() ? operand : apart_from(output, operand);
  const Tensor to = dtype == input.dtype() ? output : from;
  group.run(message("allreduce ({}) of {}{}", name_of(reduction), input.type(), group.suffix()),
            {Pattern::AllReduce, dtype, from.data(), to.data(), to.elements(), mean ? ReduceOp::Sum : reduction},
            to.device());
  const Tensor result = mean ? to.to(cpu()) : to;
  if (mean) dtype == DType::Float64 ? divide<double>(result, size()) : divide<float>(result, size());
  if (result.data() != output.data()) output.copy_from(result);
}

void Communicator::broadcast(const Tensor& tensor, int root) const {
  require_defined(tensor);
  Group& group = Group::of(*this);
  group.run(message("broadcast of {} from root {}{}", tensor.type(), root, group.suffix()),
            {Pattern::Broadcast, tensor.dtype(), tensor.data(), tensor.data(), tensor.elements(), {}, root},
            tensor.device());
}

Tensor Communicator::all_gather(const Tensor& tensor) const {
  require_defined(tensor);
  Shape shape = tensor.shape().empty() ? Shape{1} : tensor.shape();
  shape[0] *= size();
  Tensor all = Tensor::empty(shape, tensor.dtype(), tensor.device());
  all_gather(tensor, all);
  return all;
}

void Communicator::all_gather(const Tensor& input, const Tensor& output) const {
  require_defined(input);
  require(output.defined() && output.dtype() == input.dtype() && output.elements() == input.elements() * size(),
          ErrorKind::Shape, "{} cannot hold {} from each of {} rank(s)", output.type(), input.type(), size());
  Group& group = Group::of(*this);
  const Tensor own = apart_from(output, input.to(output.device()));
  group.run(message("allgather of {}{}", own.type(), group.suffix()),
            {Pattern::AllGather, own.dtype(), own.data(), output.data(), own.elements()}, own.device());
}

std::vector<Tensor> Communicator::all_gather_each(const Tensor& tensor) const {
  require_defined(tensor);
  Group& group = Group::of(*this);
  const std::vector<TensorType> types = group.meet("allgather of any types" + group.suffix(), tensor.type());
  const size_t longest = std::ranges::max(types, {}, &TensorType::bytes).bytes();
  const Tensor padded = Tensor::full({1, static_cast<int64_t>(longest)}, 0, DType::UInt8);
  Tensor::wrap(padded.data(), tensor.shape(), tensor.dtype()).copy_from(tensor);
  const Tensor all = all_gather(padded);
  std::vector<Tensor> each;
  for (const TensorType& type : types) {
    const Tensor row = all.rows(std::ssize(each), 1);
    const Tensor& own = each.emplace_back(Tensor::empty(type.shape, type.dtype));
    if (own.bytes() > 0) std::memcpy(own.data(), row.data(), own.bytes());
  }
  return each;
}

void Communicator::send(const Tensor& tensor, int peer, int64_t tag) const {
  require_defined(tensor);
  Group::of(*this).send(tensor, peer, tag);
}

Tensor Communicator::receive(int peer, int64_t tag, Device device) const {
  Group& group = Group::of(*this);
  const TensorType type = group.next_type(peer, tag);
  Tensor tensor = Tensor::empty(type.shape, type.dtype, device);
  group.receive(tensor, peer, tag);
  return tensor;
}

void Communicator::receive_into(const Tensor& tensor, int peer, int64_t tag) const {
  require_defined(tensor);
  Group& group = Group::of(*this);
  const Shape shape = group.next_type(peer, tag).shape;
  group.receive(shape.elements() == tensor.elements() ? tensor.reshaped(shape) : tensor, peer, tag);
}

}  // namespace hetu
