#include "ps/server/scheduler.h"

#include <algorithm>

#include "hetu/core/timeout.h"

namespace hetu::ps {
namespace {

constexpr double kGoodbyeSeconds = 2;
constexpr size_t kMaxNames = 16;

}  // namespace

Scheduler::Scheduler(const JobSettings& job)
    : network_(job),
      socket_(network_, Socket::Side::Listen, job.endpoint_for_scheduler(), bell_),
      pulse_(job_timeout()) {
  // Launchers look for a free TCP port, so they must find this one taken. Nothing listens on it.
  if (job.security == JobSettings::Security::OwnUser) {
    const sockaddr_in address = internet_address("127.0.0.1", job.port);
    const int port = reserved_port_.emplace(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    std::ignore = bind(port, reinterpret_cast<const sockaddr*>(&address), sizeof address);
  }
  thread_ = std::thread(&Scheduler::run, this);
}

Scheduler::~Scheduler() {
  stopping_ = true;
  bell_.ring();
  thread_.join();
}

void Scheduler::end_with_the_others() {
  finishing_ = true;
  bell_.ring();
}

void Scheduler::finish() {
  end_with_the_others();
  await(ended_);
}

void Scheduler::await(const bool& condition) {
  std::unique_lock lock(mutex_);
  sleep_until(lock, changed_, [&] { return condition || failure_; });
  if (failure_) throw Error(*failure_);
}

void Scheduler::run() {
  std::optional<Error> failure;
  try {
    watch();
  } catch (const std::exception&) {
    failure = current_error();
  }
  say_goodbye(failure);
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(failure);
  ended_ = true;
  changed_.notify_all();
}

void Scheduler::watch() {
  while (true) {
    while (const std::optional<Message> message = socket_.receive()) handle(*message);
    require(!stopping_, ErrorKind::Communication, "the scheduler was stopped");
    if (pulse_.beats()) check_peers();
    const auto has_finished = [](const auto& entry) { return entry.second.finished; };
    if (finishing_ && started_ && std::ranges::all_of(peers_, has_finished)) return;
    socket_.await(pulse_.seconds_to_beat());
  }
}

void Scheduler::handle(const Message& message) {
  std::optional<Error> reported;
  const auto found = peers_.find(message.peer);
  try {
    Reader reader(message.bytes);
    if (found == peers_.end()) {
      expect(reader.kind() == Kind::Join, "its sender has not joined the job");
      return admit(message.peer, read<Join>(reader));
    }
    Peer& peer = found->second;
    peer.missed = 0;
    if (reader.kind() == Kind::Beat) {
      const double timeout = read<Beat>(reader).timeout;
      if (std::exchange(peer.join.timeout, timeout) != timeout) agree_on_timeout();
    } else if (reader.kind() == Kind::Rest && peer.join.role == Role::Worker) {
      reader.integer(peer.resting, true);
      socket_.send(Writer(Kind::Rest), message.peer);
    } else if (reader.kind() == Kind::Meet && peer.join.role == Role::Worker && started_) {
      const Meet meet = read<Meet>(reader);
      expect(meet.texts.size() == 1, "a worker brings one text to a barrier");
      peer.text = meet.texts.front();
      peer.meeting = true;
      beats_since_arrival_ = 0;
      end_meeting_if_complete();
    } else if (reader.kind() == Kind::Finish && started_) {
      note_finished(peer);
    } else {
      expect(reader.kind() == Kind::Error, "the scheduler takes none of its kind");
      reported = reader.error().about(peer.name());
    }
  } catch (const Error& error) {
    socket_.send(error_message(error.about("the scheduler refused")), message.peer);
  }
  if (reported) throw Error(*reported);
}

void Scheduler::admit(const std::string& connection, const Join& join) {
  const JobSettings& job = network_.job;
  require(join.workers == job.workers && join.servers == job.servers, ErrorKind::Communication,
          "its job has {} workers and {} servers, not {} and {}", job.workers, job.servers, join.workers, join.servers);
  const int rank = free_rank(join);
  peers_[connection] = {join, rank};
  beats_since_join_ = 0;
  agree_on_timeout();
  if (std::ssize(peers_) == job.workers + job.servers) start();
}

/// The rank that `join` wants, if need be by moving one that wanted none; otherwise the lowest that is free.
int Scheduler::free_rank(const Join& join) {
  const int count = network_.job.count(join.role);
  std::vector<bool> taken(static_cast<size_t>(count));
  for (const auto& [connection, peer] : peers_) {
    if (peer.join.role == join.role) taken[static_cast<size_t>(peer.rank)] = true;
  }
  const auto lowest = static_cast<int>(std::find(taken.begin(), taken.end(), false) - taken.begin());
  require(lowest < count, ErrorKind::Communication, "the job has its {} {} already", count,
          join.role == Role::Worker ? "workers" : "servers");
  if (join.rank < 0 || join.rank >= count) return lowest;
  const auto wanted = static_cast<int>(join.rank);
  Peer* holder = find(join.role, wanted);
  if (holder != nullptr && holder->join.rank == wanted) return lowest;
  if (holder != nullptr) holder->rank = lowest;
  return wanted;
}

void Scheduler::start() {
  Welcome welcome{.token = random_token()};
  for (int rank = 0; rank < network_.job.servers; ++rank) {
    const Peer& server = *find(Role::Server, rank);
    welcome.servers.push_back({server.name(), server.join.endpoint});
  }
  for (const auto& [connection, peer] : peers_) {
    welcome.rank = peer.rank;
    socket_.send(written(welcome), connection);
  }
  const std::scoped_lock lock(mutex_);
  started_ = true;
  changed_.notify_all();
}

void Scheduler::agree_on_timeout() {
  double timeout = job_timeout();
  for (const auto& [connection, peer] : peers_) timeout = agreed_timeout(timeout, peer.join.timeout);
  if (std::exchange(pulse_.timeout, timeout) == timeout) return;
  for (auto& [connection, peer] : peers_) peer.missed = 0;
  send_beats();
}

void Scheduler::send_beats() {
  const Beat beat{pulse_.timeout, awaited()};
  for (auto& [connection, peer] : peers_) peer.gone = peer.gone || !socket_.send(written(beat), connection);
}

void Scheduler::check_peers() {
  send_beats();
  for (auto& [connection, peer] : peers_) {
    if (peer.gone && peer.resting) {
      note_finished(peer);
      continue;
    }
    require(!peer.gone, ErrorKind::Communication, "{} died", peer.name());
    peer.gone = pulse_.is_overdue(++peer.missed);
    require(!peer.gone, ErrorKind::Timeout, "{} has sent no heartbeat for {} s", peer.name(), pulse_.timeout);
  }
  if (beats_since_arrival_ && pulse_.is_overdue(++*beats_since_arrival_)) {
    fail(ErrorKind::Timeout, "{} did not reach a barrier within {} s", absent_from_meeting()->name(), pulse_.timeout);
  }
  if (started_) return;
  const std::string missing = awaited();
  const bool local =
      network_.job.security == JobSettings::Security::OwnUser && !network_.job.address.starts_with("127.");
  require(!pulse_.is_overdue(++beats_since_join_), ErrorKind::Timeout, "{} did not join within {} s{}", missing,
          pulse_.timeout, local ? ". Roles on other hosts can join only if all have a HETU_JOB_SECRET" : "");
  notice_.update(message("the scheduler waits for {} to join", missing), std::min(kStartPatience, pulse_.timeout / 4));
}

void Scheduler::note_finished(Peer& peer) {
  if (std::exchange(peer.finished, true) || peer.join.role != Role::Worker) return;
  for (const auto& [connection, other] : peers_) {
    if (other.join.role == Role::Server) socket_.send(std::move(Writer(Kind::Left).integer(peer.rank)), connection);
  }
  end_meeting_if_complete();
}

const Scheduler::Peer* Scheduler::absent_from_meeting() const {
  for (const auto& [connection, peer] : peers_) {
    if (peer.join.role == Role::Worker && !peer.meeting && !peer.finished) return &peer;
  }
  return nullptr;
}

void Scheduler::end_meeting_if_complete() {
  if (absent_from_meeting() != nullptr) return;
  beats_since_arrival_.reset();
  Meet all{std::vector<std::string>(static_cast<size_t>(network_.job.workers))};
  for (auto& [connection, peer] : peers_) {
    if (peer.meeting) all.texts[static_cast<size_t>(peer.rank)] = std::move(peer.text);
  }
  for (auto& [connection, peer] : peers_) {
    if (std::exchange(peer.meeting, false)) socket_.send(written(all), connection);
  }
}

/// A peer that sees its connection close drops what it has not read, so the peers hang up first.
void Scheduler::say_goodbye(const std::optional<Error>& failure) {
  for (const auto& [connection, peer] : peers_) {
    socket_.send(failure ? error_message(*failure) : Writer(Kind::End), connection);
  }
  const auto all_gone = [&] {
    return std::ranges::all_of(peers_, [](const auto& entry) { return entry.second.gone; });
  };
  for (const Stopwatch watch; !all_gone() && watch.seconds() < kGoodbyeSeconds; send_beats()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    while (socket_.receive()) {
    }
  }
  socket_.close();
}

Scheduler::Peer* Scheduler::find(Role role, int rank) {
  for (auto& [connection, peer] : peers_) {
    if (peer.join.role == role && peer.rank == rank) return &peer;
  }
  return nullptr;
}

std::string Scheduler::awaited() {
  std::vector<std::string> names;
  for (const Role role : {Role::Worker, Role::Server}) {
    std::vector<bool> done(static_cast<size_t>(network_.job.count(role)));
    for (const auto& [connection, peer] : peers_) {
      if (peer.join.role == role) done[static_cast<size_t>(peer.rank)] = !started_ || peer.finished;
    }
    for (size_t rank = 0; rank < done.size(); ++rank) {
      if (!done[rank]) names.push_back(name_of(role, static_cast<int>(rank)));
    }
  }
  std::string text = names.empty() ? "the scheduler" : names[0];
  for (size_t i = 1; i < std::min(names.size(), kMaxNames); ++i) text += ", " + names[i];
  return names.size() > kMaxNames ? message("{} and {} more", text, names.size() - kMaxNames) : text;
}

}  // namespace hetu::ps
