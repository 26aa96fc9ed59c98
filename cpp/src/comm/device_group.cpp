// A group's collectives on the memory of GPUs.
#include <algorithm>
#include <set>

#include "backend/kernel_support.h"
#include "comm/device_channels.h"
#include "comm/device_messages.h"
#include "comm/group.h"

namespace hetu::comm {
namespace {

// The member that met bad data gets this long to say what it was.
constexpr auto kTimeToConfess = std::chrono::seconds(1);

class Polled final : public Request {
 public:
  explicit Polled(std::function<bool()> done) : done_(std::move(done)) {}
  bool done() override { return done_(); }

 private:
  std::function<bool()> done_;
};

}  // namespace

DeviceChannel* Group::channel_for(const std::string& what, const Exchange& exchange, Device device,
                                  const std::vector<Member>& members) {
  if (device.is_cpu() || moves_nothing(exchange)) return nullptr;
  std::vector<uint64_t> places(members.size());
  std::ranges::transform(members, places.begin(), &Member::place);
  const std::set<uint64_t> distinct(places.begin(), places.end());
  std::optional<std::string> refusal = refusal_on(device, exchange);
  if (!refusal && (distinct.size() < places.size() || distinct.contains(0)))
    refusal = "NCCL needs a GPU of its own for each rank";
  if (refusal) {
    require_fallbacks_allowed(*refusal);
    return nullptr;
  }
  std::unique_ptr<DeviceChannel>& channel = device_channels_[places];
  if (channel) return channel.get();
  DeviceLibrary& library = *device_library(device);
  const Tensor token = Tensor::empty({static_cast<int64_t>(library.token_bytes())}, DType::UInt8);
  if (rank_ == 0) library.make_token(token.data());
  run_on_host(what, {Pattern::Broadcast, DType::UInt8, token.data(), token.data(), token.elements()});
  call_library([this, &channel, &library, token] { channel = library.open(token.data(), rank_, size()); }, what);
  list_device_channel(*channel);
  // The library has just registered its own clean-up, and the channel must be closed before that runs.
  Job::leave_at_exit();
  return channel.get();
}

Route Group::arrive(const std::string& what, const Exchange& exchange, Device device, SharedStep* step) {
  require_member(exchange.root);
  if (size() == 1) return Route::ThroughHost;
  const std::unique_lock turn = take_turn();
  const SharedStep own = step != nullptr ? *step : SharedStep{};
  const std::vector<Member>& members = agree(what, {.place = place_of(device), .step = own}, exchange).members;
  if (step != nullptr) step->last_run = meetings_;
  DeviceChannel* const channel = channel_for(what, exchange, device, members);
  queues_ = channel != nullptr;
  if (!queues_) return Route::ThroughHost;
  queued_on_ = channel;
  const auto all_have = [&](int64_t SharedStep::* number) {
    return own.*number != 0 &&
           std::ranges::all_of(members, [&](const Member& member) { return member.step.*number == own.*number; });
  };
  if (!all_have(&SharedStep::collectives)) return Route::Queue;
  if (all_have(&SharedStep::recorded_at)) return Route::Replay;
  return all_have(&SharedStep::last_run) ? Route::Record : Route::Queue;
}

bool Group::proceed(const std::string& what, const Exchange& exchange, Device device, const Launch& launch) {
  if (size() == 1) {
    run(what, exchange, device);
    return false;
  }
  const std::unique_lock turn = take_turn();
  if (moves_nothing(exchange)) return queues_;
  if (!queues_) {
    run_staged(what, exchange, device);
    return false;
  }
  // The library may connect as it queues, and block while it does.
  call_library([channel = queued_on_.load(), exchange, stream = launch.stream, fault = launch.fault,
                step = launch.step] { channel->queue(exchange, *stream, fault, step); },
               what);
  return true;
}

std::unique_ptr<Recording> Group::share(const std::string& what, std::unique_ptr<Recording> own) {
  const std::unique_lock turn = take_turn();
  const std::vector<Member> members = announce("the recording of " + what, {.place = own ? 1U : 0U}, {});
  return std::ranges::count(members, 0U, &Member::place) == 0 ? tie_to_channels(std::move(own)) : nullptr;
}

void Group::await(const std::string& what, Event& done, size_t bytes) {
  const auto is_done = [&] {
    queued_on_.load()->require_sound();
    return done.reached();
  };
  try {
    job_.transfer([&] { return std::make_unique<Polled>(is_done); }, bytes, others_, what);
  } catch (...) {
    abort_device_channels();
    throw;
  }
}

void Group::blame_member(const std::string& what) {
  const auto end = std::chrono::steady_clock::now() + kTimeToConfess;
  const auto is_over = [end] { return std::chrono::steady_clock::now() > end; };
  job_.transfer([&] { return std::make_unique<Polled>(is_over); }, 0, others_, what);
  job_.end({ErrorKind::Communication,
            message("rank {} cannot finish {}, since one of its members has met bad data", job_.rank(), what)});
}

}  // namespace hetu::comm
