// A whole job with parameter servers within one process, so that the sanitizers see every role.
#include "ps/server/server.h"

#include "ps/client/client.h"
#include "ps/server/scheduler.h"
#include "support.h"

namespace hetu::test {
namespace {

constexpr int kWorkers = 3;
constexpr int kServers = 2;
constexpr int64_t kRows = 10;
constexpr int kSteps = 30;

int free_port() {
  const ps::Descriptor probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = ps::internet_address("127.0.0.1", 0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  require(bind(probe.get(), generic, size) == 0 && getsockname(probe.get(), generic, &size) == 0,
          ErrorKind::Communication, "no port is free");
  return ntohs(address.sin_port);
}

/// Each worker gets a table of zeros with the key 1, which SGD trains.
void run_job(const std::function<void(ps::Client&)>& work) {
  const ps::JobSettings job{.workers = kWorkers, .servers = kServers, .address = "127.0.0.1", .port = free_port()};
  on_threads(1 + kServers + kWorkers, [&](int thread) {
    if (thread == 0) return ps::Scheduler(job).finish();
    if (thread <= kServers) return ps::Server(job).finish();
    ps::Client client(job);
    client.declare({{.key = 1, .kind = ServedTensor::Kind::VersionedTable, .type = {DType::Float32, {kRows, 2}}}});
    client.set_rule(1, {"sgd"});
    work(client);
    client.finish();
  });
}

/// Adds 1 to each row of `ids`, and returns the table.
Tensor step(ps::Client& client, const std::vector<int64_t>& ids, std::optional<int64_t> staleness) {
  const int64_t count = std::ssize(ids);
  const ServerPush push{.key = 1,
                        .values = Tensor::full({count, 2}, -1),
                        .ids = Tensor::from(ids, {count}),
                        .gradient = ServedStep{1},
                        .ends_step = staleness.has_value()};
  const ServerPull pull{.key = 1, .out = Tensor::empty({kRows, 2})};
  client.exchange({&push, 1}, {&pull, 1}, staleness)->wait();
  return pull.out;
}

const std::vector<int64_t> kAllRows{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};

TEST(ServerTest, WorkersInLockstepSeeEachWholeStep) {
  run_job([](ps::Client& client) {
    for (int count = 1; count <= kSteps; ++count) {
      EXPECT_TRUE(close(step(client, kAllRows, 0), Tensor::full({kRows, 2}, count * kWorkers)));
    }
  });
}

TEST(ServerTest, NoUpdateOfAnyThreadIsLost) {
  run_job([](ps::Client& client) {
    on_threads(2, [&](int) {
      for (int count = 0; count < kSteps; ++count) step(client, kAllRows, {});
    });
    client.barrier();
    EXPECT_TRUE(close(step(client, {}, {}), Tensor::full({kRows, 2}, 2 * kSteps * kWorkers)));
  });
}

TEST(ServerTest, NobodyWaitsForAWorkerThatHasFinished) {
  run_job([](ps::Client& client) {
    Tensor table;
    for (int count = 0; count <= client.rank(); ++count) table = step(client, kAllRows, 0);
    EXPECT_TRUE(close(table, Tensor::full({kRows, 2}, std::array{3, 5, 6}.at(static_cast<size_t>(client.rank())))));
  });
}

TEST(ServerTest, AnIdOutOfRangeChangesNothing) {
  run_job([](ps::Client& client) {
    EXPECT_TRUE(refused([&] { step(client, {0, kRows}, {}); }, ErrorKind::Index));
    client.barrier();
    EXPECT_TRUE(close(step(client, {}, {}), Tensor::full({kRows, 2}, 0)));
  });
}

}  // namespace
}  // namespace hetu::test
