// Executors, loaders and saves under several threads at once. These matter most under ThreadSanitizer.
#include <algorithm>
#include <mutex>
#include <numeric>

#include "support.h"

namespace hetu::test {
namespace {

TEST(ThreadTest, OverlappingRunsGetTheirOwnAnswers) {
  const Node x = placeholder("x");
  const Node w = init::xavier_normal({16, 16});
  const Node y = softmax_op(matmul_op(tanh_op(matmul_op(x, w)), w));
  Executor shared({y}, {.seed = 1});
  on_threads(4, [&](int thread) {
    Executor alone({y}, {.seed = 1});
    // More shapes than the cache has plans, so that some are dropped while others replay them.
    for (int step = 0; step < 160; ++step) {
      const std::vector<Feed> feeds{{x, random_tensor({1 + step % 80, 16}, static_cast<uint64_t>(thread))}};
      ASSERT_TRUE(close(shared.run("default", feeds), alone.run("default", feeds)));
    }
  });
}

TEST(ThreadTest, NoUpdateIsLostOrSeenInPart) {
  constexpr int kSteps = 300;
  const Node up = init::zeros({500}, {"up"});
  const Node down = init::zeros({500}, {"down"});
  Executor executor({{"train", {SGDOptimizer(1).minimize(down - up)}}, {"balance", {up + down}}});
  on_threads(4, [&](int thread) {
    for (int step = 0; step < kSteps; ++step) {
      if (thread < 2) executor.run("train");
      else ASSERT_EQ(elements_of(executor.run("balance").front().tensor), std::vector<double>(500));
    }
  });
  EXPECT_TRUE(close(executor.live_value(up), Tensor::full({500}, 2 * kSteps)));
}

TEST(ThreadTest, ThreadsThatShareAShuffledLoaderGetEachRowOnceAnEpoch) {
  constexpr int kRows = 120;
  constexpr int kEpochs = 4;
  std::vector<double> numbers(kRows);
  std::iota(numbers.begin(), numbers.end(), 0);
  Executor executor({dataloader_op({Dataloader(Tensor::from(numbers, {kRows}), 3, {.shuffle = true})})}, {.seed = 1});
  std::mutex mutex;
  std::vector<int> counts(kRows);
  on_threads(kEpochs, [&](int) {
    for (int batch = 0; batch < kRows / 3; ++batch) {
      const std::vector<double> rows = elements_of(executor.run().front().tensor);
      const std::scoped_lock lock(mutex);
      for (const double row : rows) ++counts[static_cast<size_t>(row)];
    }
  });
  EXPECT_EQ(counts, std::vector<int>(kRows, kEpochs));
}

TEST(ThreadTest, ExecutorsOfOneLoaderTrainAlikeOnAllThreads) {
  const Node x = dataloader_op({Dataloader(random_tensor({512, 96}, 1), 128, {.shuffle = true})});
  const Node weights = init::xavier_normal({96, 128}, {"weights"});
  const Node train =
      AdamOptimizer(0.01).minimize(reduce_mean_op(tanh_op(dropout_op(matmul_op(x, weights), 0.5)), {0, 1}));
  const auto trained = [&] {
    Executor executor({train}, {.seed = 1});
    for (int step = 0; step < 6; ++step) executor.run();
    return executor.state_dict();
  };
  const StateDict alone = trained();
  on_threads(3, [&](int) { EXPECT_TRUE(close(trained(), alone)); });
}

TEST(ThreadTest, GraphsAreBuiltAndDifferentiatedFromSharedNodes) {
  const Node x = placeholder("x");
  const Node square = x * x;
  on_threads(4, [&](int thread) {
    for (int round = 0; round < 10; ++round) {
      Executor executor({gradients(square * thread, {x}).front()});
      ASSERT_TRUE(close(executor.run("default", {{x, Tensor::full({2}, 3)}}), {{Tensor::full({2}, 6 * thread)}}));
    }
  });
}

TEST(ThreadTest, SavesAndCopiesDuringTrainingHoldWholeSteps) {
  const Node up = init::zeros({500}, {"up"});
  const Node down = init::zeros({500}, {"down"});
  const Executor::Groups groups{{"train", {SGDOptimizer(1).minimize(down - up)}}, {"balance", {up + down}}};
  Executor executor(groups);
  on_threads(4, [&](int thread) {
    const TemporaryFile file;
    Executor copy(groups);
    for (int round = 0; round < 10; ++round) {
      if (thread == 0) {
        for (int step = 0; step < 50; ++step) executor.run("train");
      } else if (thread == 1) {
        copy.load_state_dict(executor.state_dict());
      } else {
        executor.save_checkpoint(file.path(), {.background = thread == 2});
        copy.load_checkpoint(file.path());
      }
      ASSERT_EQ(elements_of(copy.run("balance").front().tensor), std::vector<double>(500));
    }
  });
}

TEST(ThreadTest, ABackgroundSavesCallbackMayReadItsFile) {
  Executor executor({init::zeros({2})});
  const TemporaryFile file;
  Metadata read;
  executor.save_checkpoint(file.path(), {.metadata = {{"epoch", "3"}}, .background = true, .when_saved = [&] {
    read = checkpoint_metadata(file.path());
  }});
  wait_for_checkpoint();
  EXPECT_EQ(read.at("epoch"), "3");
}

TEST(ThreadTest, AProfileCountsTheCallsOfAllThreads) {
  const Node x = placeholder("x");
  Executor executor({relu_op(x)});
  Profile profile;
  on_threads(4, [&](int) {
    for (int step = 0; step < 25; ++step) {
      executor.run("default", {{x, Tensor::full({8}, 1)}});
      ASSERT_FALSE(profile.rows().empty());
    }
  });
  profile.stop();
  int64_t calls = 0;
  for (const Profile::Row& row : profile.rows()) calls += row.calls;
  EXPECT_EQ(calls, 100);
}

}  // namespace
}  // namespace hetu::test
