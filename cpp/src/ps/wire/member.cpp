#include "ps/wire/member.h"

#include <algorithm>
#include <climits>

#include "hetu/core/timeout.h"

namespace hetu::ps {
namespace {

std::string_view a_member(Role role) { return role == Role::Worker ? "a worker" : "a server"; }

std::string scheduler_name(const JobSettings& job) { return message("the scheduler at {}:{}", job.address, job.port); }

std::string this_process() {
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, HOST_NAME_MAX);
  return message("pid {} on {}", getpid(), host);
}

/// The scheduler's endpoint, once it listens.
std::string await_scheduler(const JobSettings& job, Role role) {
  std::string endpoint = job.scheduler_endpoint();
  WaitNotice notice;
  for (const Stopwatch watch; !Socket::answers(endpoint); check_for_interrupt()) {
    require(watch.seconds() < job_timeout(), ErrorKind::Timeout, "{} did not appear within {} s", scheduler_name(job),
            job_timeout());
    notice.update(message("{} waits for {}", a_member(role), scheduler_name(job)),
                  std::min(kStartPatience, job_timeout() / 4));
    std::this_thread::sleep_for(std::chrono::milliseconds(watch.seconds() < kStartPatience ? 20 : 200));
  }
  return endpoint;
}

}  // namespace

Member::Member(const Network& network, Role role, std::optional<int> rank, const std::string& endpoint,
               std::function<void()> on_news)
    : role_(role),
      scheduler_(scheduler_name(network.job)),
      on_news_(std::move(on_news)),
      socket_(network, Socket::Side::Connect, await_scheduler(network.job, role), bell_),
      pulse_(job_timeout()),
      timeout_(pulse_.timeout) {
  socket_.send(written(Join{role, rank.value_or(-1), network.job.workers, network.job.servers, pulse_.timeout,
                            this_process(), endpoint}));
  thread_ = std::thread(&Member::run, this);
}

Member::~Member() {
  end({});
  thread_.join();
}

void Member::await(const std::function<bool()>& ready) {
  std::unique_lock lock(mutex_);
  sleep_until(lock, changed_, [&] { return ended_ || ready(); });
  if (failure_) throw Error(*failure_);
}

const Welcome& Member::await_start() {
  await([&] { return welcome_.has_value(); });
  expect(welcome_.has_value(), "the job ended before it started");
  return *welcome_;
}

void Member::rest(bool resting) { ask(std::move(Writer(Kind::Rest).integer(resting))); }

std::vector<std::string> Member::meet(const std::string& text) {
  ask(written(Meet{{text}}));
  const std::scoped_lock lock(mutex_);
  return std::move(met_with_);
}

void Member::ask(Writer request) {
  {
    const std::scoped_lock lock(mutex_);
    ++unanswered_;
  }
  socket_.send(std::move(request));
  await([&] { return unanswered_ == 0; });
}

void Member::finish() {
  finishing_ = true;
  socket_.send(Writer(Kind::Finish));
  await([] { return false; });
}

void Member::fail_job(const Error& error) {
  socket_.send(error_message(error));
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(1), [&] { return ended_; });
  }
  end(error);
}

std::optional<Error> Member::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

std::vector<int> Member::take_finished() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(finished_, {});
}

void Member::end(const std::optional<Error>& failure) {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(ended_, true)) return;
    failure_ = failure;
  }
  changed_.notify_all();
  bell_.ring();
  on_news_();
}

void Member::run() {
  const auto ended = [&] {
    const std::scoped_lock lock(mutex_);
    return ended_;
  };
  try {
    while (!ended()) {
      if (const std::optional<Message> message = socket_.receive()) {
        if (!handle(*message)) end({});
      } else if (pulse_.beats()) {
        beat();
      } else {
        socket_.await(pulse_.seconds_to_beat());
      }
    }
  } catch (const std::exception&) {
    end(current_error());
  }
  socket_.close();
}

/// False at the job's end.
bool Member::handle(const Message& message) {
  Reader reader(message.bytes);
  heard_ = true;
  missed_ = 0;
  if (reader.kind() == Kind::End) return false;
  if (reader.kind() == Kind::Error) throw reader.error();
  if (reader.kind() == Kind::Beat) {
    const Beat beat = read<Beat>(reader);
    timeout_ = pulse_.timeout = beat.timeout;
    if (!welcome_) {
      notice_.update(hetu::message("{} waits for {} to join", a_member(role_), beat.awaited),
                     std::min(kStartPatience, beat.timeout / 4));
    } else if (finishing_ && role_ == Role::Worker) {
      notice_.update(hetu::message("{} waits for {} to finish", name_of(role_, welcome_->rank), beat.awaited),
                     std::min(kPatience, beat.timeout / 2));
    }
    return true;
  }
  std::unique_lock lock(mutex_);
  if (reader.kind() == Kind::Meet) met_with_ = read<Meet>(reader).texts;
  if (reader.kind() == Kind::Welcome) welcome_ = read<Welcome>(reader);
  else if (reader.kind() == Kind::Rest || reader.kind() == Kind::Meet) --unanswered_;
  else if (reader.kind() == Kind::Left) reader.integer(finished_.emplace_back(), kMaxMembers);
  lock.unlock();
  changed_.notify_all();
  on_news_();
  return true;
}

void Member::beat() {
  // An executor may have set a timeout since the last one.
  pulse_.timeout = agreed_timeout(timeout_, job_timeout());
  if (!socket_.send(written(Beat{job_timeout()}))) {
    fail(ErrorKind::Communication, "{} {}", scheduler_,
         heard_ ? "died" : "hung up at once: it has died, or its HETU_JOB_SECRET is not this process's");
  }
  require(!pulse_.is_overdue(++missed_), ErrorKind::Timeout, "{} has sent no heartbeat for {} s", scheduler_,
          pulse_.timeout);
}

}  // namespace hetu::ps
