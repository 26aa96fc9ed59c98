#include "hetu/ps/roles.h"

#include <cstdio>

#include "backend/leaving.h"
#include "hetu/core/communicator.h"
#include "ps/client/client.h"
#include "ps/hosted_roles.h"
#include "ps/server/server.h"

namespace hetu {
namespace {

/// Holds the one instance of a role that a process may have.
template <class Role>
struct Seat {
  /// It is never destroyed, since its threads run until the process ends. A forked child gets a new one.
  static Seat& get() {
    static std::atomic<Seat*> current = new Seat;
    Seat* seat = current;
    if (seat->generation == fork_generation()) return *seat;
    auto fresh = std::make_unique<Seat>();
    return current.compare_exchange_strong(seat, fresh.get()) ? *fresh.release() : *seat;
  }

  std::shared_ptr<Role> init() {
    const std::scoped_lock lock(mutex);
    const auto destroy = [born = generation](const Role* old) {
      if (born == fork_generation()) delete old;  // A forked child has none of the threads that this joins.
    };
    if (role) return role;
    std::unique_ptr<ps::HostedRoles> others;
    ps::JobSettings job;
    if (std::is_same_v<Role, ps::Client> && !ps::JobSettings::is_in_environment()) {
      job = ps::agree_on_hosted_servers();
      const Communicator world = Communicator::world();
      others = std::make_unique<ps::HostedRoles>(job, world.rank() == 0, world.local_rank() == 0);
    } else {
      job = ps::JobSettings::from_environment();
    }
    std::shared_ptr<Role> fresh(new Role(job), destroy);
    if constexpr (std::is_same_v<Role, ps::Scheduler>) fresh->await_start();
    hosted = std::move(others);
    return role = fresh;
  }

  /// Follows the end of the role's job.
  void await_hosted() {
    const std::scoped_lock lock(mutex);
    if (hosted) std::exchange(hosted, nullptr)->await_end();
  }

  std::shared_ptr<Role> occupant() {
    const std::scoped_lock lock(mutex);
    return role;
  }

  std::shared_ptr<Role> vacate() {
    const std::scoped_lock lock(mutex);
    return std::move(role);
  }

  void finish() {
    if (const std::shared_ptr<Role> leaving = vacate()) leaving->finish();
    await_hosted();
  }

  int generation = fork_generation();
  std::mutex mutex;
  std::shared_ptr<Role> role;
  std::unique_ptr<ps::HostedRoles> hosted;
};

using WorkerSeat = Seat<ps::Client>;

void end_worker(int status) {
  set_interrupt_check(nullptr);
  const std::shared_ptr<ps::Client> client = WorkerSeat::get().vacate();
  if (!client) return;
  try {
    if (status == 0) client->finish();
    else client->fail_job({ErrorKind::Communication, message("it exited with status {}", status)});
    WorkerSeat::get().await_hosted();
  } catch (const std::exception& error) {
    ps::notify_user(error.what());
    std::fflush(nullptr);
    std::_Exit(1);
  }
}

std::shared_ptr<ps::Client> joined_worker() {
  std::shared_ptr<ps::Client> client = WorkerSeat::get().init();
  // Handlers run in reverse order, so this one precedes those of the libraries that joining has loaded.
  [[maybe_unused]] static const int registered = on_exit([](int status, void*) { end_worker(status); }, nullptr);
  leave_servers = end_worker;
  push_before_barrier = [] {
    if (const std::shared_ptr<ps::Client> worker = WorkerSeat::get().occupant()) worker->run_barrier_hooks();
  };
  client->add_user();
  return client;
}

}  // namespace

void scheduler_init() { Seat<ps::Scheduler>::get().init(); }
void scheduler_finish() { Seat<ps::Scheduler>::get().finish(); }
void server_init() { Seat<ps::Server>::get().init(); }
void server_finish() { Seat<ps::Server>::get().finish(); }
void worker_init() { joined_worker(); }
void worker_finish() { WorkerSeat::get().finish(); }

std::shared_ptr<ServerClient> join_servers() {
  const std::shared_ptr<ps::Client> client = joined_worker();
  return {client.get(), [client](ServerClient*) { client->drop_user(); }};
}

std::shared_ptr<ps::Client> ps::current_client() {
  std::shared_ptr<Client> client = WorkerSeat::get().occupant();
  return client ? client : joined_worker();
}

}  // namespace hetu
