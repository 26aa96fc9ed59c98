#include "comm/device_messages.h"

#include <array>
#include <future>

#include "core/host_stream.h"

namespace hetu::comm {
namespace {

/// One direction between two devices. The sender is its channel's rank 0.
struct Link {
  std::mutex receiving;
  std::unique_ptr<Stream> thread = create_host_stream();  // for the calls that may block
  std::unique_ptr<DeviceChannel> channel;
};

/// The sender and the receiver, and then their places. All ranks close their links in this order.
using LinkKey = std::tuple<int, int, uint64_t, uint64_t>;

struct Links {
  std::mutex mutex;
  std::map<LinkKey, Link> by_key;
};

Links& links() {
  static auto* const only = new Links;
  return *only;
}

Link& link_for(const LinkKey& key) {
  const std::scoped_lock lock(links().mutex);
  return links().by_key[key];
}

/// A request that is started on a link's thread.
class Deferred final : public Request {
 public:
  using Task = std::packaged_task<std::shared_ptr<Request>()>;

  Deferred(Link& link, Task start, Tensor used = {}) : used_(std::move(used)), started_(start.get_future()) {
    link.thread->call([](void* task) { (*std::unique_ptr<Task>(static_cast<Task*>(task)))(); },
                      new Task(std::move(start)));
  }

  bool done() override {
    return started_.wait_for(std::chrono::seconds(0)) == std::future_status::ready && started_.get()->done();
  }

 private:
  Tensor used_;
  std::shared_future<std::shared_ptr<Request>> started_;
};

/// `token` is empty unless the link has no channel yet.
std::unique_ptr<Request> move_over(Link& link, const std::string& token, const Tensor& tensor, bool sends) {
  return std::make_unique<Deferred>(link, Deferred::Task([&link, token, tensor, sends] {
    if (!link.channel) {
      link.channel = device_library(tensor.device())->open(token.data(), sends ? 0 : 1, 2);
      Job::leave_at_exit();
    }
    const auto bytes = static_cast<int64_t>(tensor.bytes());
    const std::array<int64_t, 2> sent{0, sends ? bytes : 0};
    const std::array<int64_t, 2> received{sends ? 0 : bytes, 0};
    return link.channel->start({.pattern = Pattern::AllToAll,
                                .input = tensor.data(),
                                .output = tensor.data(),
                                .sent = sent,
                                .received = received});
  }));
}

std::unique_ptr<Request> send_through_host(Link& link, Job& job, const Tensor& tensor, int receiver, uint64_t number) {
  const Tensor staged = Tensor::empty(tensor.shape(), tensor.dtype());
  return std::make_unique<Deferred>(link, Deferred::Task([&job, tensor, staged, receiver, number] {
    staged.copy_from(tensor);
    return job.transport().send(staged.data(), staged.bytes(), receiver, number);
  }),
                                    staged);
}

}  // namespace

uint64_t place_of(Device device) {
  const DeviceLibrary* const library = device_library(device);
  return library != nullptr ? library->identity() : 0;
}

void offer_message(Job& job, int receiver, Envelope envelope, const Tensor& tensor, const std::string& what) {
  const Tensor copy = tensor.copy_to(tensor.device());
  // The process may exit before the receiver asks, and must then leave the job before the device's runtime unloads.
  static std::once_flag registered;
  std::call_once(registered, Job::leave_at_exit);
  envelope.place = place_of(copy.device());
  job.send(receiver, envelope, copy, what, [&job, receiver, copy, place = envelope.place](const Notice& wanted) {
    Link& link = link_for({job.rank(), receiver, place, wanted.envelope.place});
    if (wanted.envelope.place != 0) return move_over(link, wanted.text, copy, true);
    return send_through_host(link, job, copy, receiver, static_cast<uint64_t>(wanted.envelope.count));
  });
}

bool fetch_message(Job& job, int sender, const Envelope& offer, const Tensor& tensor, const std::string& what) {
  Envelope wanted{.kind = Envelope::Kind::Wanted, .count = offer.count};
  const uint64_t place = place_of(tensor.device());
  if (place == 0 || place == offer.place) {
    job.post(sender, wanted, what);
    return false;
  }
  wanted.place = place;
  Link& link = link_for({sender, job.rank(), offer.place, place});
  const std::scoped_lock turn(link.receiving);
  DeviceLibrary& library = *device_library(tensor.device());
  std::string token(link.channel ? 0 : library.token_bytes(), '\0');
  if (!link.channel) library.make_token(token.data());
  job.post(sender, wanted, token, what);
  job.transfer([&] { return move_over(link, token, tensor, false); }, tensor.bytes(), std::span(&sender, 1), what);
  return true;
}

void close_message_channels(Job& job, const std::string& what) {
  std::vector<std::pair<int, Link*>> all;
  {
    const std::scoped_lock lock(links().mutex);
    for (auto& [key, link] : links().by_key)
      all.emplace_back(std::get<0>(key) == job.rank() ? std::get<1>(key) : std::get<0>(key), &link);
  }
  for (const auto& [peer, link] : all)
    job.call_library(*link->thread, [closing = link] { closing->channel.reset(); }, std::span(&peer, 1), what);
}

}  // namespace hetu::comm
