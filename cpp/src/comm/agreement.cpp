// How a group's members make sure that they are at the same call, in one of three ways:
//
// - A call that is new to the group is announced: each member sends each other a note that describes it.
// - When it comes again, they poll: one small all-reduce shows that nothing has changed, and otherwise they announce.
// - From then on, a collective on the host that no member can finish alone has a channel of its own, and just starts.
//
// All members see the same calls and the same answers, so they remember the same and choose the same way.
#include <algorithm>
#include <array>
#include <utility>

#include "comm/group.h"
#include "graph/attributes.h"
#include "io/checksum.h"

namespace hetu::comm {
namespace {

// MPICH has about 2,000 communicators for a process. Calls that get none go on polling.
constexpr int kMostOwnChannels = 512;

// For a program whose shapes change without end.
constexpr size_t kMostAgreements = 1024;

// Such digests of any number of ranks add up without an overflow.
constexpr int kDigestBits = 44;

enum class Way : uint8_t { Announce, Poll, Start };

std::atomic<int> own_channels{0};

template <class... Numbers>
uint64_t digest_of(const Numbers&... numbers) {
  Checksum sum;
  (sum.add(&numbers, sizeof numbers), ...);
  return sum.value;
}

uint64_t digest_of_part(const Envelope& own, const Exchange& exchange) {
  Checksum sum;
  for (const std::span<const int64_t> counts :
       {std::span<const int64_t>(own.type.shape), exchange.sent, exchange.received})
    sum.add(counts.data(), counts.size_bytes());
  return digest_of(sum.value, own.place, own.type.dtype, own.type.csr, own.type.shape.rank());
}

bool needs_all_members(const Exchange& exchange) {
  if (exchange.pattern == Pattern::AllToAll) return exchange.is_even && exchange.sent.front() > 0;
  return exchange.count > 0 && exchange.pattern != Pattern::Broadcast && exchange.pattern != Pattern::Reduce;
}

}  // namespace

const Group::Agreement& Group::agree(const std::string& what, const Envelope& own, const Exchange& exchange) {
  ++meetings_;
  own_channel_ = nullptr;
  const bool on_device = own.place != 0;
  const uint64_t call = digest_of(std::hash<std::string>{}(what), on_device);
  const uint64_t own_part = digest_of_part(own, exchange);
  const bool compares_terms = terms_.in_step && !std::exchange(has_compared_terms_, true);

  const auto found = agreements_.find(call);
  if (found == agreements_.end()) {
    Agreement fresh{announce(what, own, exchange), own_part};
    const auto is_alike = [&](const Member& member) { return (member.place != 0) == on_device; };
    if (!std::ranges::all_of(fresh.members, is_alike)) return unrepeatable_ = std::move(fresh);
    if (agreements_.size() >= kMostAgreements)
      std::erase_if(agreements_, [](auto& each) { return !each.second.channel; });
    return agreements_[call] = std::move(fresh);
  }

  Agreement& agreement = found->second;
  if (agreement.channel && !compares_terms) {
    job_.advance(key_, others_, digest_of(call, Way::Start), what, false);
  } else {
    const uint64_t digest = digest_of(call, terms_.in_step, terms_.rates_digest, terms_.epoch, terms_.samples,
                                      own.step.collectives, own.step.last_run, own.step.recorded_at);
    const Poll answer = poll(what, digest, std::exchange(agreement.own_part, own_part) != own_part);
    if (answer.is_unchanged) std::ranges::for_each(agreement.members, [&](Member& member) { member.step = own.step; });
    else agreement.members = announce(what, own, exchange);
    if (!agreement.channel && !on_device && needs_all_members(exchange) && answer.has_room) {
      ++own_channels;
      call_library([this, &agreement] { agreement.channel = job_.transport().open(ranks_, key_); }, what);
    }
  }
  own_channel_ = agreement.channel.get();
  return agreement;
}

Group::Poll Group::poll(const std::string& what, uint64_t digest, bool has_changed) {
  // The digest of the position leaves out the call, since the poll itself compares that.
  job_.advance(key_, others_, digest_of(Way::Poll), what, false);
  const auto own = static_cast<int64_t>(digest >> (64 - kDigestBits));
  // A request that is given up may still be written to.
  poll_sums_ = {own, has_changed ? 1 : 0, own_channels >= kMostOwnChannels ? 1 : 0};
  const Exchange sum{Pattern::AllReduce, DType::Int64, poll_sums_.data(), poll_sums_.data(), std::ssize(poll_sums_)};
  Channel& channel = shared_channel(what);
  job_.transfer([&] { return channel.start(sum); }, 0, others_, what, key_);
  return {poll_sums_[0] == own * size() && poll_sums_[1] == 0, poll_sums_[2] == 0};
}

Channel& Group::shared_channel(const std::string& what) {
  if (!host_channel_) call_library([this] { host_channel_ = job_.transport().open(ranks_, key_); }, what, false);
  return *host_channel_;
}

std::vector<Group::Member> Group::announce(const std::string& what, Envelope own, const Exchange& exchange) {
  const auto self = static_cast<size_t>(rank_);
  own.group = key_;
  own.position = job_.advance(key_, others_, digest_of(Way::Announce), what, true);
  own.terms = terms_;
  for (size_t place = 0; place < ranks_.size(); ++place) {
    own.count = exchange.sent.empty() ? 0 : exchange.sent[place];
    if (place != self) job_.post(ranks_[place], own, what);
  }
  std::vector<Member> members(ranks_.size(), {own.place, own.type, own.step});
  const std::vector<Notice> notices = job_.read(others_, {Envelope::Kind::Collective, key_, 0}, what);
  for (size_t i = 0; i < notices.size(); ++i) {
    const size_t place = i < self ? i : i + 1;
    const Envelope& theirs = notices[i].envelope;
    members[place] = {theirs.place, theirs.type, theirs.step};
    require_same_terms(theirs.terms, others_[i]);
    if (notices[i].text != what) job_.end(job_.disagreement(what, others_[i], notices[i].text));
    if (!exchange.received.empty() && theirs.count != exchange.received[place]) {
      job_.end({ErrorKind::Communication, message("in {}, rank {} sends {} elements to rank {}, which expects {}", what,
                                                  others_[i], theirs.count, job_.rank(), exchange.received[place])});
    }
  }
  return members;
}

void Group::set_terms(const StepTerms& terms) {
  const std::scoped_lock lock(mutex_);
  terms_ = terms;
  has_compared_terms_ = false;
}

void Group::require_same_terms(const StepTerms& theirs, int their_rank) {
  if (!terms_.in_step || !theirs.in_step) return;
  if (terms_.rates_digest != theirs.rates_digest) {
    const std::string how = terms_.first_rate != theirs.first_rate
                                ? message("{} and {}", terms_.first_rate, theirs.first_rate)
                                : "those of a later training node or group";
    job_.end({ErrorKind::Communication,
              message("ranks {} and {} take a step with different learning rates: {}. Every replica must have the same "
                      "learning rates, so set them and step their schedules alike on all ranks",
                      job_.rank(), their_rank, how)});
  }
  if (terms_.epoch != theirs.epoch || terms_.samples != theirs.samples) {
    job_.end(
        {ErrorKind::Communication,
         message("ranks {} and {} share out the same loaders, but one is at sample {} of epoch {} and the other at "
                 "sample {} of epoch {}. All must run the training group, skip its batches and load checkpoints "
                 "alike. To see values on one rank, use evaluate",
                 job_.rank(), their_rank, terms_.samples, terms_.epoch, theirs.samples, theirs.epoch)});
  }
}

}  // namespace hetu::comm
