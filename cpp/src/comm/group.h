// The collectives and messages of some ranks, on memory of any device.
#pragma once

#include <array>
#include <atomic>
#include <unordered_map>

#include "backend/collective_kernels.h"
#include "comm/job.h"

namespace hetu::comm {

/// Why an exchange of memory on this GPU goes through the host, wherever the other members are.
std::optional<std::string> refusal_on(Device gpu, const Exchange& exchange);

/// Peers and roots are ranks within it. Unless it says otherwise, a call blocks, and its device's data must be ready.
class Group {
 public:
  static Group& of(const Communicator& communicator);

  /// The id of the one group of these world ranks.
  static int64_t find(const std::vector<int>& ranks);

  /// For the end of the job, when no rank communicates any more.
  static void close_device_channels(const std::string& what);

  explicit Group(std::vector<int> ranks);

  const std::vector<int>& ranks() const { return ranks_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(ranks_.size()); }

  /// Throws unless this process is a member, and `peer` one too.
  void require_member(int peer = 0) const;

  /// "", or " among ranks 0 and 2".
  const std::string& suffix() const { return suffix_; }

  /// Waits for all members, and returns the type that each brings. Their `what` must be equal, and names the call.
  std::vector<TensorType> meet(const std::string& what, const TensorType& type = {});

  /// As `hetu::set_step_terms`.
  void set_terms(const StepTerms& terms);

  /// Reduce leaves the output alone off the root.
  void run(const std::string& what, const Exchange& exchange, Device device);

  // The same in parts, for a `DeviceCollective`.
  Route arrive(const std::string& what, const Exchange& exchange, Device device, SharedStep* step);

  /// Goes the way that `arrive` has last chosen. Returns whether it has only queued the exchange.
  bool proceed(const std::string& what, const Exchange& exchange, Device device, const Launch& launch);
  std::unique_ptr<Recording> share(const std::string& what, std::unique_ptr<Recording> own);
  void await(const std::string& what, Event& done, size_t bytes);
  [[noreturn]] void blame_member(const std::string& what);

  void send(const Tensor& tensor, int peer, int64_t tag);

  /// Waits for the next message, and leaves it.
  TensorType next_type(int peer, int64_t tag);

  /// The next message must have the type of `tensor`.
  void receive(const Tensor& tensor, int peer, int64_t tag);

 private:
  struct Member {
    uint64_t place = 0;
    TensorType type;
    SharedStep step;
  };

  /// What the members have told each other of a call that they may repeat.
  struct Agreement {
    std::vector<Member> members;
    uint64_t own_part = 0;  ///< A digest of what this rank told them.

    /// For this call alone. A member that comes with another call then meets nobody, and can mix up no data.
    std::unique_ptr<Channel> channel;
  };

  /// Makes sure that no data moves unless all members are at this call. The result holds until the next.
  const Agreement& agree(const std::string& what, const Envelope& own, const Exchange& exchange);
  struct Poll {
    bool is_unchanged;
    bool has_room;
  };
  Poll poll(const std::string& what, uint64_t digest, bool has_changed);
  std::vector<Member> announce(const std::string& what, Envelope own, const Exchange& exchange);
  Channel& shared_channel(const std::string& what);
  void require_same_terms(const StepTerms& theirs, int their_rank);
  std::unique_lock<std::mutex> take_turn();
  void call_library(std::function<void()> call, const std::string& what, bool all_came = true);
  static bool moves_nothing(const Exchange& exchange) {
    return exchange.count == 0 && exchange.pattern != Pattern::AllToAll;
  }

  /// Null if the exchange must go through the host.
  DeviceChannel* channel_for(const std::string& what, const Exchange& exchange, Device device,
                             const std::vector<Member>& members);
  void run_on_device(const std::string& what, const Exchange& exchange, DeviceChannel& channel);
  void run_widened(const std::string& what, Exchange exchange);
  void run_on_host(const std::string& what, const Exchange& exchange);
  void run_staged(const std::string& what, Exchange exchange, Device device);
  size_t input_bytes(const Exchange& exchange) const;
  size_t output_bytes(const Exchange& exchange) const;
  Notice next_message(int peer, int64_t tag, const std::string& what, bool keep);
  std::string describe_message(std::string_view action, int peer, int64_t tag) const;

  Job& job_ = Job::get();
  std::vector<int> ranks_;
  std::vector<int> others_;
  int rank_ = -1;
  uint64_t key_ = 0;  // the same in every process
  std::string suffix_;

  std::mutex mutex_;  // held through a collective
  StepTerms terms_;
  bool has_compared_terms_ = false;
  std::unordered_map<uint64_t, Agreement> agreements_;  // by a digest of the call
  Agreement unrepeatable_;
  Channel* own_channel_ = nullptr;  // of the present call, if it has one
  std::array<int64_t, 3> poll_sums_{};
  int64_t meetings_ = 0;
  bool queues_ = false;
  std::atomic<DeviceChannel*> queued_on_ = nullptr;  // the thread that awaits it reads this too
  std::unique_ptr<Stream> library_thread_;
  std::unique_ptr<Channel> host_channel_;
  std::map<std::vector<uint64_t>, std::unique_ptr<DeviceChannel>> device_channels_;  // by the members' devices
};

}  // namespace hetu::comm
