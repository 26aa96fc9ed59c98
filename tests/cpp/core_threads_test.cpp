// The team, the pool and the streams under several threads at once. These matter most under ThreadSanitizer.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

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

  void SetUp() override { set_num_threads(kThreads); }
  void TearDown() override { set_num_threads(before_); }

 private:
  int before_ = num_threads();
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
  with_team([&] {
    for (int job = 0; job < kJobs; ++job) count_unevenly(counts, 2 + job % 4);
  });
  EXPECT_EQ(counts, std::vector<int>(counts.size(), kJobs));
}

TEST_F(TeamTest, SeveralThreadsLeadTeamsOfTheirOwn) {
  on_threads(3, [](int) {
    std::vector<int> counts(500);
    for (int job = 0; job < 10; ++job) count_unevenly(counts, kThreads);
    EXPECT_EQ(counts, std::vector<int>(counts.size(), 10));
  });
}

TEST_F(TeamTest, AnErrorOfTheLeaderDismissesTheTeam) {
  std::vector<int> counts(100);
  const auto count_and_fail = [&] {
    count_unevenly(counts, kThreads);
    fail(ErrorKind::Value, "refused");
  };
  for (int run = 0; run < 3; ++run) EXPECT_TRUE(refused([&] { with_team(count_and_fail); }, ErrorKind::Value));
  EXPECT_EQ(counts, std::vector<int>(counts.size(), 3));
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
