// Roll calls are numbered alike on all ranks, since every rank hears how each one ends. A rank either confirms one or
// calls it off, and it succeeds only if all confirm, so no two ranks can come to different conclusions.
#include <algorithm>

#include "backend/meeting.h"
#include "comm/group.h"

namespace hetu {

void comm::Job::call_off(int64_t roll_call) {
  last_roll_call_ = std::max(last_roll_call_, roll_call);
  tell_all({.kind = Envelope::Kind::Absent, .count = roll_call});
}

RollCall comm::Job::roll_call(const std::string& text, double patience) {
  const std::scoped_lock turn(roll_call_mutex_);
  std::unique_lock lock(mutex_);
  collect();
  // A rank can still save by itself when its job has ended.
  if (failure_ || leaving_) return {};
  const int64_t number = in_roll_call_ = ++last_roll_call_;
  roll_call_failed_ = false;
  report_progress();
  tell_all({.kind = Envelope::Kind::Present, .count = number}, text);
  lock.unlock();

  const auto behind = [&](int64_t Peer::* progress) {
    Ranks ranks = others();
    std::erase_if(ranks, [&](int rank) { return peer(rank).*progress >= number; });
    return ranks;
  };
  RollCall result;
  bool confirmed = false;
  const Clock::time_point start = Clock::now();
  const auto over = [&] {
    if (!confirmed) {
      const Ranks missing = behind(&Peer::present);
      const bool in_vain = std::chrono::duration<double>(Clock::now() - start).count() > patience ||
                           std::ranges::any_of(missing, [&](int rank) { return peer(rank).left; });
      if (!roll_call_failed_ && !missing.empty() && !in_vain) return false;
      result.texts.reserve(peers_.size());
      for (int rank = 0; rank < size(); ++rank)
        result.texts.push_back(rank == rank_ ? text : peer(rank).roll_call_text);
      // Also if another has called it off, whose note a third rank may get only after this one's next.
      if (roll_call_failed_ || !missing.empty()) {
        call_off(number);
        return true;
      }
      confirmed = true;
      tell_all({.kind = Envelope::Kind::Confirmed, .count = number});
    }
    result.all_came = !roll_call_failed_ && behind(&Peer::confirmed).empty();
    return result.all_came || roll_call_failed_;
  };
  wait({"a save or a load", over, [&] { return behind(confirmed ? &Peer::confirmed : &Peer::present); }, false});
  return result;
}

bool has_joined_job() { return comm::Job::shared() != nullptr; }

void meet(const Communicator& group, const std::string& what) { comm::Group::of(group).meet(what); }

std::vector<double> gather_numbers(const Communicator& group, const std::string& what, const std::vector<double>& own) {
  std::vector<double> all(own.size() * static_cast<size_t>(group.size()));
  comm::Group::of(group).run(what, {comm::Pattern::AllGather, DType::Float64, own.data(), all.data(), std::ssize(own)},
                             cpu());
  return all;
}

void set_step_terms(const Communicator& group, const StepTerms& terms) { comm::Group::of(group).set_terms(terms); }

RollCall roll_call(const std::string& text, double patience) {
  comm::Job* const job = comm::Job::shared();
  return job != nullptr ? job->roll_call(text, patience) : RollCall{};
}

}  // namespace hetu
