#include "comm/group.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "comm/device_channels.h"
#include "comm/device_messages.h"
#include "core/driver.h"
#include "core/dry_run.h"
#include "core/host_stream.h"
#include "graph/attributes.h"

namespace hetu::comm {
namespace {

using Kind = Envelope::Kind;

struct Registry {
  std::mutex mutex;
  std::deque<Group> groups;
  std::map<std::vector<int>, int64_t> ids;
  std::map<int, DeviceLibrary*> libraries;
};

Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

Tensor host_bytes(size_t bytes) { return Tensor::empty({static_cast<int64_t>(bytes)}, DType::UInt8); }

void copy_bytes(Device device, void* to, const void* from, size_t bytes) {
  if (bytes > 0 && to != from) driver_for(device).copy(to, from, bytes);
}

size_t total_of(std::span<const int64_t> counts) {
  return static_cast<size_t>(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
}

}  // namespace

void register_device_library(int gpu_index, DeviceLibrary* library) { registry().libraries[gpu_index] = library; }

DeviceLibrary* device_library(Device device) {
  auto found = registry().libraries.find(device.index);
  if (found == registry().libraries.end() && is_dry_run()) found = registry().libraries.find(kAbsentGpu);
  return device.is_cpu() || found == registry().libraries.end() ? nullptr : found->second;
}

std::optional<std::string> refusal_on(Device gpu, const Exchange& exchange) {
  const DeviceLibrary* const library = device_library(gpu);
  return library != nullptr ? library->refusal(exchange) : "Hetu was built without NCCL";
}

std::string describe_device_library() {
  if (!cuda_available()) return "unavailable: there is no usable GPU";
  if (registry().libraries.empty()) return "unavailable: this GPU back end has none, and stages through MPI";
  return registry().libraries.begin()->second->name();
}

Group& Group::of(const Communicator& communicator) {
  const std::scoped_lock lock(registry().mutex);
  const int64_t id = communicator.id();
  require(id >= 0 && id < std::ssize(registry().groups), ErrorKind::Value, "this process has no group {}", id);
  return registry().groups[static_cast<size_t>(id)];
}

int64_t Group::find(const std::vector<int>& ranks) {
  const int world = Job::get().size();
  require(!ranks.empty(), ErrorKind::Value, "a group needs at least one rank");
  std::set<int> seen;
  for (const int rank : ranks) {
    require(rank >= 0 && rank < world, ErrorKind::Value, "a group cannot have rank {}: the job has {}, numbered from 0",
            rank, world);
    require(seen.insert(rank).second, ErrorKind::Value, "a group cannot have rank {} twice", rank);
  }
  const std::scoped_lock lock(registry().mutex);
  const auto [entry, added] = registry().ids.try_emplace(ranks, std::ssize(registry().groups));
  if (added) registry().groups.emplace_back(ranks);
  return entry->second;
}

Group::Group(std::vector<int> ranks) : ranks_(std::move(ranks)) {
  for (int place = 0; place < size(); ++place) {
    const int rank = ranks_[static_cast<size_t>(place)];
    key_ = combine_hashes(key_, static_cast<size_t>(rank) + 1);
    if (rank == job_.rank()) rank_ = place;
    else others_.push_back(rank);
  }
  if (size() < job_.size() || !std::ranges::is_sorted(ranks_)) suffix_ = " among " + name_ranks(ranks_);
}

void Group::require_member(int peer) const {
  if (rank_ < 0) fail(ErrorKind::Value, "rank {} is no member of the group of {}", job_.rank(), name_ranks(ranks_));
  require(peer >= 0 && peer < size(), ErrorKind::Value, "the group has no rank {}: it has {}, numbered from 0", peer,
          size());
}

size_t Group::input_bytes(const Exchange& exchange) const {
  const size_t blocks = exchange.pattern == Pattern::ReduceScatter ? ranks_.size() : 1;
  return (static_cast<size_t>(exchange.count) * blocks + total_of(exchange.sent)) * size_of(exchange.dtype);
}

size_t Group::output_bytes(const Exchange& exchange) const {
  const size_t blocks = exchange.pattern == Pattern::AllGather ? ranks_.size() : 1;
  return (static_cast<size_t>(exchange.count) * blocks + total_of(exchange.received)) * size_of(exchange.dtype);
}

std::unique_lock<std::mutex> Group::take_turn() {
  if (others_.empty()) return {};
  job_.require_rank();
  return std::unique_lock(mutex_);
}

// On a thread that groups shared, two of them could block in one order here and in the other on another rank.
void Group::call_library(std::function<void()> call, const std::string& what, bool all_came) {
  if (!library_thread_) library_thread_ = create_host_stream();
  job_.call_library(*library_thread_, std::move(call), others_, what, all_came ? std::nullopt : std::optional(key_));
}

std::vector<TensorType> Group::meet(const std::string& what, const TensorType& type) {
  require_member();
  const std::unique_lock turn = take_turn();
  if (others_.empty()) return {type};
  std::vector<TensorType> types;
  for (const Member& member : agree(what, {.type = type}, {}).members) types.push_back(member.type);
  return types;
}

void Group::run(const std::string& what, const Exchange& exchange, Device device) {
  require_member(exchange.root);
  if (size() == 1) {
    copy_bytes(device, exchange.output, exchange.input, output_bytes(exchange));
    return;
  }
  const std::unique_lock turn = take_turn();
  const std::vector<Member>& members = agree(what, {.place = place_of(device)}, exchange).members;
  if (moves_nothing(exchange)) return;
  try {
    if (DeviceChannel* channel = channel_for(what, exchange, device, members)) run_on_device(what, exchange, *channel);
    else device.is_cpu() ? run_on_host(what, exchange) : run_staged(what, exchange, device);
  } catch (const Error& error) {
    // The others have been told that this rank takes part.
    job_.note_failure(error.about(message("rank {} failed in {}", job_.rank(), what)));
    throw;
  }
}

void Group::run_on_device(const std::string& what, const Exchange& exchange, DeviceChannel& channel) {
  // The library may connect as it starts, and block while it does.
  const auto request = std::make_shared<std::unique_ptr<Request>>();
  call_library([request, &channel, exchange] { *request = channel.start(exchange); }, what);
  job_.transfer([&] { return std::move(*request); }, 0, others_, what);
}

// MPI has no arithmetic in half precision, so here that saves no bytes.
void Group::run_widened(const std::string& what, Exchange exchange) {  // NOLINT(misc-no-recursion): once
  const auto tensor_at = [&](const void* data, size_t bytes) {
    return Tensor::wrap(const_cast<void*>(data), {static_cast<int64_t>(bytes / size_of(exchange.dtype))},
                        exchange.dtype);
  };
  const Tensor terms = tensor_at(exchange.input, input_bytes(exchange)).to(DType::Float32);
  const Tensor target = tensor_at(exchange.output, output_bytes(exchange));
  const Tensor total = Tensor::empty(target.shape(), DType::Float32);
  exchange.dtype = DType::Float32;
  exchange.input = terms.data();
  exchange.output = total.data();
  run_on_host(what, exchange);
  target.copy_from(total);
}

void Group::run_on_host(const std::string& what, const Exchange& exchange) {  // NOLINT(misc-no-recursion): likewise
  const bool sums = exchange.pattern == Pattern::AllReduce || exchange.pattern == Pattern::ReduceScatter;
  if (sums && is_half(exchange.dtype)) return run_widened(what, exchange);
  Channel& channel = own_channel_ != nullptr ? *own_channel_ : shared_channel(what);
  job_.transfer([&] { return channel.start(exchange); }, input_bytes(exchange) + output_bytes(exchange), others_, what,
                key_);
}

void Group::run_staged(const std::string& what, Exchange exchange, Device device) {
  const bool off_root = exchange.root != rank_;
  const Tensor input = host_bytes(input_bytes(exchange));
  const bool in_place = exchange.pattern != Pattern::AllToAll && input.bytes() == output_bytes(exchange);
  const Tensor output = in_place ? input : host_bytes(output_bytes(exchange));
  if (exchange.pattern != Pattern::Broadcast || !off_root) {
    copy_bytes(device, input.data(), exchange.input, input.bytes());
  }
  void* const target = std::exchange(exchange.output, output.data());
  exchange.input = input.data();
  run_on_host(what, exchange);
  if (exchange.pattern != Pattern::Reduce || !off_root) copy_bytes(device, target, output.data(), output.bytes());
}

// All members close the channels that they share in one order, which is that of these maps' keys.
void Group::close_device_channels(const std::string& what) {
  release_device_channels();
  close_message_channels(Job::get(), what);
  const std::scoped_lock lock(registry().mutex);
  for (const auto& [ranks, id] : registry().ids) {
    Group& group = registry().groups[static_cast<size_t>(id)];
    for (auto& [places, channel] : group.device_channels_) group.call_library([&channel] { channel.reset(); }, what);
  }
}

std::string Group::describe_message(std::string_view action, int peer, int64_t tag) const {
  require_member(peer);
  return message("{} rank {}{}", action, ranks_[static_cast<size_t>(peer)],
                 tag != 0 ? message(" with tag {}", tag) : "");
}

void Group::send(const Tensor& tensor, int peer, int64_t tag) {
  const std::string what = describe_message(message("send of {} to", tensor.type()), peer, tag);
  const int receiver = ranks_[static_cast<size_t>(peer)];
  const Envelope envelope{.kind = Kind::Message, .group = key_, .tag = tag, .type = tensor.type()};
  if (peer != rank_ && tensor.bytes() > 0 && place_of(tensor.device()) != 0)
    return offer_message(job_, receiver, envelope, tensor, what);
  const Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype());
  copy_bytes(tensor.device(), copy.data(), tensor.data(), copy.bytes());
  job_.send(receiver, envelope, copy, what);
}

Notice Group::next_message(int peer, int64_t tag, const std::string& what, bool keep) {
  return job_.read(std::span(ranks_).subspan(static_cast<size_t>(peer), 1), {Kind::Message, key_, tag}, what, keep)[0];
}

TensorType Group::next_type(int peer, int64_t tag) {
  return next_message(peer, tag, describe_message("a receive from", peer, tag), true).envelope.type;
}

void Group::receive(const Tensor& tensor, int peer, int64_t tag) {
  const std::string what = describe_message(message("a receive of {} from", tensor.type()), peer, tag);
  // Before the message is taken, which could not be put back if memory were short.
  const Tensor on_host = tensor.device().is_cpu() ? tensor : host_bytes(tensor.bytes());
  const Notice notice = next_message(peer, tag, what, false);
  const int sender = ranks_[static_cast<size_t>(peer)];
  if (notice.envelope.type != tensor.type()) {
    const Error error(ErrorKind::Communication,
                      message("rank {} is at {}, but that rank has sent {}", job_.rank(), what, notice.envelope.type));
    if (job_.size() == 1) throw Error(error);
    job_.end(error);
  }
  if (notice.envelope.place != 0 && fetch_message(job_, sender, notice.envelope, tensor, what)) return;
  const Tensor& arrived = notice.tensor.defined() ? notice.tensor : on_host;
  if (!notice.tensor.defined()) {
    const auto number = static_cast<uint64_t>(notice.envelope.count);
    const auto start = [&] { return job_.transport().receive(arrived.data(), arrived.bytes(), sender, number); };
    job_.transfer(start, arrived.bytes(), std::span(&sender, 1), what);
  }
  copy_bytes(tensor.device(), tensor.data(), arrived.data(), tensor.bytes());
}

}  // namespace hetu::comm
