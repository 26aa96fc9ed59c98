// The team, the pool and the streams under several threads at once. These matter most under ThreadSanitizer.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <numeric>
#include <thread>

#include "core/cores.h"
#include "core/first_touch.h"
#include "core/memory_pool.h"
#include "core/parallel.h"
#include "core/team.h"
#include "support.h"

namespace hetu::test {
namespace {

class TeamTest : public testing::Test {
 protected:
  static constexpr int kThreads = 3;

  void SetUp() override { set_team_size(kThreads); }
  void TearDown() override { set_team_size(before_); }

 private:
  int before_ = team_size();
};

/// Adds 1 to each count. The last part has far more items than the others, so they help it.
void count_unevenly(std::vector<int>& counts, int parts) {
  std::vector<int> scratch(static_cast<size_t>(parts));
  parallel_parts(parts, [&](int part) {
    const int64_t items = part + 1 < parts ? 1 : std::ssize(counts) - part;
    offer_items(items, [&](int64_t item, int scratch_part) {
      ++counts[static_cast<size_t>(part + item)];
      ++scratch[static_cast<size_t>(scratch_part)];
    });
  });
  EXPECT_EQ(std::reduce(scratch.begin(), scratch.end()), std::ssize(counts));
}

TEST_F(TeamTest, EachOfferedItemRunsOnceAndEachJobSeesTheOneBefore) {
  constexpr int kJobs = 60;
  std::vector<int> counts(5000);
  for (int job = 0; job < kJobs; ++job) count_unevenly(counts, 2 + job % 4);
  EXPECT_EQ(counts, std::vector<int>(counts.size(), kJobs));
}

TEST_F(TeamTest, ManyCallersShareTheTeam) {
  on_threads(12, [](int) {
    std::vector<int> counts(500);
    for (int job = 0; job < 10; ++job) count_unevenly(counts, kThreads);
    EXPECT_EQ(counts, std::vector<int>(counts.size(), 10));
  });
}

TEST_F(TeamTest, ACallerNeverWaitsForAThreadThatHasNotBegun) {
  std::latch occupied(kThreads);
  std::latch released(1);
  const std::jthread other([&] {
    parallel_parts(kThreads, [&](int) {
      occupied.count_down();
      released.wait();
    });
  });
  occupied.wait();
  std::vector<int> counts(100);
  count_unevenly(counts, kThreads);
  released.count_down();
  EXPECT_EQ(counts, std::vector<int>(counts.size(), 1));
}

TEST_F(TeamTest, EveryLaneRunsWhereAWordHasTooFewBits) {
  constexpr int kMany = 70;
  set_team_size(kMany);
  for (int job = 0; job < 10; ++job) {
    std::vector<int> counts(300);
    count_unevenly(counts, kMany + job);
    EXPECT_EQ(counts, std::vector<int>(counts.size(), 1));
  }
}

TEST_F(TeamTest, PartsWithinAPartRunOnItsThread) {
  parallel_parts(kThreads, [](int) {
    const std::thread::id outer = std::this_thread::get_id();
    parallel_parts(kThreads, [&](int) { EXPECT_EQ(std::this_thread::get_id(), outer); });
  });
}

/// The quota on a machine that has just these files.
std::optional<double> quota_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "hetu-quota-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const std::optional<double> quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CoresTest, TheQuotaIsTheTightestOfTheGroupsAboveTheProcess) {
  const std::string groups = "proc/self/cgroup";
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{groups, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with({{groups, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "150000 100000\n"}}), 1.5);
  EXPECT_EQ(quota_with({{groups, "0::/pod/job\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "200000 100000\n"},
                        {"sys/fs/cgroup/pod/job/cpu.max", "400000 100000\n"}}),
            2);
  for (const auto& [microseconds, cores] : {std::pair("300000", std::optional(3.0)), {"-1", std::nullopt}}) {
    EXPECT_EQ(quota_with({{groups, "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n"},
                          {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", microseconds},
                          {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
              cores);
  }
}

TEST_F(TeamTest, ObtainsThePagesOfAResidentTensor) {
  // Large enough for a mapping of its own, which starts on a page.
  const Tensor tensor = resident_tensor({DType::UInt8, {(40 << 20) + 7}});
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(tensor.bytes() / page);
  ASSERT_EQ(mincore(tensor.data(), pages.size() * page, pages.data()), 0);
  EXPECT_TRUE(std::ranges::all_of(pages, [](unsigned char flags) { return (flags & 1) != 0; }));
}

TEST(HostMemoryTest, ThreadsNeverShareALiveBlock) {
  on_threads(4, [](int thread) {
    for (int round = 0; round < 500; ++round) {
      const size_t bytes = size_t{64} << (round % 5);
      const std::shared_ptr<void> block = host_memory().allocate(bytes);
      const std::span data(static_cast<char*>(block.get()), bytes);
      std::ranges::fill(data, static_cast<char>(thread));
      if (round % 100 == 0) host_memory().release_cache();
      ASSERT_EQ(std::ranges::count(data, static_cast<char>(thread)), std::ssize(data));
    }
  });
}

TEST(HostMemoryTest, ABlockThatOneThreadsStreamStillWritesServesNoOtherThread) {
  on_threads(3, [](int thread) {
    const std::unique_ptr<Stream> stream = create_stream(cpu());
    const Tensor source = Tensor::full({256}, -1);
    for (int round = 0; round < 200; ++round) {
      Tensor::empty({256}).copy_from(source, *stream);
      const Tensor own = Tensor::full({256}, thread);
      ASSERT_EQ(elements_of(own), std::vector<double>(256, thread));
    }
  });
}

}  // namespace
}  // namespace hetu::test
