#include "ps/hosted_roles.h"

#include <set>

#include "core/launcher.h"
#include "hetu/core/communicator.h"
#include "ps/server/server.h"

namespace hetu::ps {
namespace {

int unused_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = internet_address("0.0.0.0", 0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const bool found = bind(probe.get(), generic, size) == 0 && getsockname(probe.get(), generic, &size) == 0;
  require(found, ErrorKind::Communication, "no port is free for the scheduler: {}", std::strerror(errno));
  return ntohs(address.sin_port);
}

void serve(const JobSettings& job) {
  std::optional<Server> server;
  try {
    server.emplace(job).finish();
  } catch (const std::exception& error) {
    // Once it has joined, the scheduler tells the workers what went wrong.
    if (!server) notify_user(message("this host's parameter server cannot start: {}", error.what()));
  }
}

}  // namespace

HostedRoles::HostedRoles(const JobSettings& job, bool has_scheduler, bool has_server) {
  if (has_scheduler) scheduler_.emplace(job).end_with_the_others();
  if (has_server) server_ = std::thread(serve, job);
}

HostedRoles::~HostedRoles() {
  scheduler_.reset();
  if (server_.joinable()) server_.detach();  // It may still be waiting for a job that never starts.
}

void HostedRoles::await_end() {
  if (server_.joinable()) server_.join();
  scheduler_.reset();
}

JobSettings agree_on_hosted_servers() {
  const Communicator world = Communicator::world();
  std::set<std::string> hosts;
  for (int rank = 0; rank < world.size(); ++rank) hosts.insert(world.host(rank));
  std::string secret = random_secret();
  int32_t port = unused_port();
  world.broadcast(Tensor::wrap(secret.data(), {std::ssize(secret)}, DType::UInt8));
  world.broadcast(Tensor::wrap(&port, {}, DType::Int32));
  // MPI does not encrypt, so a secret that the ranks have already is the better one.
  if (std::string own = secret_in_environment(); !own.empty() && hosts.size() > 1) secret = std::move(own);
  std::string host = Launcher::find().first_host();
  if (host.empty()) host = world.host(0);
  JobSettings job = JobSettings::hosted_at(hosts.size() > 1 ? host : "", port, secret);
  job.workers = world.size();
  job.servers = static_cast<int>(hosts.size());
  return job;
}

}  // namespace hetu::ps
