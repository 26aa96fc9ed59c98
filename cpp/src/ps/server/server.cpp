#include "ps/server/server.h"

namespace hetu::ps {

Server::Server(const JobSettings& job)
    : network_(job),
      socket_(network_, Socket::Side::Listen, job.endpoint_for_server(), bell_),
      member_(network_, Role::Server, JobSettings::wanted_rank(Role::Server), socket_.endpoint(),
              [this] { bell_.ring(); }),
      welcome_(member_.await_start()),
      connections_(static_cast<size_t>(job.workers)),
      dispatcher_(welcome_.rank, job.servers, job.workers,
                  [this](int worker, Writer&& reply) {
                    socket_.send(std::move(reply), connections_[static_cast<size_t>(worker)]);
                  }, [this](const Error& error) { member_.fail_job(error); }),
      pulse_(member_.timeout()),
      thread_(&Server::run, this) {}

Server::~Server() {
  stopping_ = true;
  bell_.ring();
  thread_.join();
}

void Server::run() try {
  while (!stopping_) {
    for (const int worker : member_.take_finished()) dispatcher_.note_finished(worker);
    if (pulse_.beats()) check_progress();
    if (std::optional<Message> message = socket_.receive()) handle(std::move(*message));
    else socket_.await(pulse_.seconds_to_beat());
  }
} catch (const std::exception&) {
  member_.fail_job(current_error());
}

void Server::handle(Message message) {
  const uint64_t number = Reader::number_of(message.bytes);
  try {
    const auto found = callers_.find(message.peer);
    if (found == callers_.end()) {
      Reader reader(message.bytes);
      require(reader.kind() == Kind::Hello, ErrorKind::Communication, "the sender is no worker of this job");
      admit(message.peer, read<Hello>(reader));
      socket_.send(Writer(Kind::Reply, number), message.peer);
      return;
    }
    Caller& caller = found->second;
    Request request(caller.rank, message.bytes, std::move(message.owner));
    require(number > caller.last_number, ErrorKind::Communication, "request {} comes after {}, so it may be a repeat",
            number, caller.last_number);
    caller.last_number = number;
    dispatcher_.submit(std::move(request));
  } catch (const std::exception&) {
    socket_.send(error_message(current_error().about(name_of(Role::Server, welcome_.rank)), number), message.peer);
  }
}

void Server::admit(const std::string& connection, const Hello& hello) {
  const auto rank = static_cast<size_t>(hello.rank);
  require(hello.token == welcome_.token && rank < connections_.size() && connections_[rank].empty(),
          ErrorKind::Communication, "the sender is no worker of this job");
  connections_[rank] = connection;
  callers_[connection] = {hello.rank};
}

/// A worker that is stuck keeps its heartbeats going, so those never end a wait for it. One that still sends requests
/// is not stuck, and may be waited for as long as it needs.
void Server::check_progress() {
  pulse_.timeout = member_.timeout();
  const std::string waits = dispatcher_.standstill();
  if (welcome_.rank == 0) notice_.update(waits, std::min(kPatience, pulse_.timeout / 2));
  beats_at_standstill_ = waits.empty() ? 0 : beats_at_standstill_ + 1;
  require(!pulse_.is_overdue(beats_at_standstill_), ErrorKind::Timeout,
          "no worker has sent a request for {} s, and {}. If that pause is expected, raise the timeout", pulse_.timeout,
          waits);
}

}  // namespace hetu::ps
