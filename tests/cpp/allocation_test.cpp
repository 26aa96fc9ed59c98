// A steady step allocates nothing but the list of its results and a handle for each.
#include <algorithm>
#include <array>
#include <iostream>
#include <thread>

#include "allocation_counter.h"
#include "support.h"

namespace hetu::test {
namespace {

constexpr int kSteps = 20;

Allocations allocations_of(const std::function<void()>& action) {
  const Allocations before = allocations_so_far();
  action();
  const Allocations after = allocations_so_far();
  return {after.calls - before.calls, after.bytes - before.bytes};
}

/// What `kSteps` calls allocate, once as many have made the plans and filled the pool.
Allocations steady_allocations(const std::function<void()>& step) {
  const std::function<void()> steps = [&] {
    for (int i = 0; i < kSteps; ++i) step();
  };
  steps();
  // A thread makes its scratch memory with its first part, which on a busy machine may come late.
  const std::array rounds{allocations_of(steps), allocations_of(steps), allocations_of(steps)};
  return std::ranges::min(rounds, {}, &Allocations::calls);
}

/// The results' elements come from the pool, and do not count.
void expect_only_results(const std::function<void()>& step, int tensors) {
  constexpr int64_t kHandleBytes = 64;
  const Allocations made = steady_allocations(step);
  EXPECT_EQ(made.calls, kSteps * (1 + tensors));
  // A training node has an entry in the list too.
  EXPECT_LE(made.bytes, kSteps * ((tensors + 1) * int64_t{sizeof(Result)} + tensors * kHandleBytes));
}

void expect_only_the_loss(const Node& loss, const Optimizer& optimizer, const std::vector<Feed>& feeds = {}) {
  Executor executor({loss, optimizer.minimize(loss)}, {.seed = 1});
  expect_only_results([&] { executor.run("default", feeds); }, 1);
}

Node mean_square(const Node& matrix) { return reduce_mean_op(matrix * matrix, {0, 1}); }

Node dense(const Node& x, int64_t inputs, int64_t outputs) {
  return matmul_op(x, init::he_normal({inputs, outputs})) + init::zeros({outputs});
}

class AllocationTest : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (const char* reason = why_allocations_are_not_counted()) GTEST_SKIP() << reason;
    set_num_threads(GetParam());
  }
  void TearDown() override { set_num_threads(threads_before_); }

 private:
  int threads_before_ = num_threads();
};

TEST_P(AllocationTest, MinimizeGrowsLinearlyWithTheVariables) {
  const auto calls_for = [](int count) {
    std::vector<Node> variables;
    while (std::ssize(variables) < count) variables.push_back(init::ones({1}));
    const Node loss = sum_op(variables);
    return allocations_of([&] { SGDOptimizer().minimize(loss); }).calls;
  };
  EXPECT_LT(calls_for(1000), 12 * calls_for(100));
}

INSTANTIATE_TEST_SUITE_P(Threads, AllocationTest, testing::Values(1, 2), testing::PrintToStringParamName());

TEST_P(AllocationTest, TheCounterSeesTheLibraryAndOtherThreads) {
  constexpr int64_t kBytes = 3 << 20;
  std::vector<char> kept;
  EXPECT_GE(allocations_of([&] { std::thread([&] { kept.resize(kBytes); }).join(); }).bytes, kBytes);
  // No pool caches a block this large, and untouched it costs no memory.
  constexpr int64_t kUncached = int64_t{300} << 20;
  EXPECT_GE(allocations_of([] { Tensor::empty({kUncached}, DType::UInt8); }).bytes, kUncached);
}

TEST_P(AllocationTest, ProductsNormsDropoutAndAdam) {
  const Node x = placeholder("x");
  const Node labels = placeholder("labels");
  Node y = batch_normalization_op(dense(x, 64, 256), init::ones({256}), init::zeros({256}));
  y = layer_normalization_op(dropout_op(relu_op(y), 0.9), init::ones({256}), init::zeros({256}));
  const Node loss = reduce_mean_op(softmaxcrossentropy_op(dense(y, 256, 10), one_hot_op(labels, 10)), {0});
  expect_only_the_loss(loss, AdamOptimizer(), {{x, random_tensor({96, 64}, 1)}, {labels, random_ids({96}, 10, 2)}});
}

TEST_P(AllocationTest, AnEmbeddingUnderEachOptimizer) {
  const Node ids = placeholder("ids");
  const Node loss = mean_square(embedding_lookup_op(init::random_normal({1000, 64}, 0, 1), ids));
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{SGDOptimizer(), MomentumOptimizer(), AdaGradOptimizer(), AdamOptimizer()}) {
    expect_only_the_loss(loss, optimizer, {{ids, random_ids({400}, 1000, 1)}});
  }
}

TEST_P(AllocationTest, AShuffledLoaderAcrossEpochsWithAShortLastBatch) {
  const Node x = dataloader_op({Dataloader(random_tensor({50, 8}, 1), 16, {.drop_last = false, .shuffle = true})});
  expect_only_the_loss(mean_square(dense(x, 8, 4)), SGDOptimizer());
}

TEST_P(AllocationTest, SparseFeedsOfChangingSize) {
  const Node adjacency = placeholder("adjacency");
  const Node loss = mean_square(csrmm_op(adjacency, init::random_normal({300, 16}, 0, 1)));
  Executor executor({loss, AdamOptimizer().minimize(loss)});
  const std::vector<std::vector<Feed>> feeds{{{adjacency, random_sparse(300, 300, 100, 1)}},
                                             {{adjacency, random_sparse(300, 300, 900, 2)}}};
  size_t step = 0;
  expect_only_results([&] { executor.run("default", feeds[step++ % 2]); }, 1);
}

TEST_P(AllocationTest, InferenceWithLargeResultsAndFetchesOfItsOwn) {
  const Node x = placeholder("x");
  const Node y = dense(x, 32, 512);
  Executor executor({y});
  const std::vector<Feed> feeds{{x, random_tensor({64, 32}, 1)}};
  const RunOptions options{.fetches = {y, softmax_op(y), transpose_op(y)}};
  expect_only_results([&] { executor.run("default", feeds, options); }, 3);
}

TEST_P(AllocationTest, ConvolutionsOfOneGroupBatchNormAndPooling) {
  const Node x = placeholder("x");
  Node y = max_pool2d_op(relu_op(conv2d_op(x, init::he_normal({16, 3, 3, 3}), {.padding = 1})), {});
  y = conv2d_op(y, init::he_normal({16, 16, 3, 3}), {.padding = 1});
  y = relu_op(batch_normalization_op(y, init::ones({16}), init::zeros({16})));
  y = avg_pool2d_op(conv2d_op(y, init::he_normal({8, 16, 3, 3}), {.stride = 2}), {});
  expect_only_the_loss(mean_square(array_reshape_op(y, {8, -1})), MomentumOptimizer(),
                       {{x, random_tensor({8, 3, 16, 16}, 1)}});
}

TEST_P(AllocationTest, PortableConvolution) {
  const ScopedEnvironment portable("HETU_ONEDNN", "0");
  const Node x = placeholder("x");
  Node y = conv2d_op(x, init::he_normal({8, 2, 3, 3}), {.padding = 1, .groups = 2});
  y = conv2d_op(y, init::he_normal({8, 4, 3, 3}), {.groups = 2});
  expect_only_the_loss(mean_square(array_reshape_op(y, {8, -1})), MomentumOptimizer(),
                       {{x, random_tensor({8, 4, 16, 16}, 1)}});
}

bool has_onednn() {
  for (const auto& [name, value] : build_info()) {
    if (name == "oneDNN") return !value.starts_with("unavailable");
  }
  return false;
}

TEST_P(AllocationTest, OneDnnAddsLittleToAConvolutionWhateverTheBatch) {
  if (!has_onednn()) GTEST_SKIP() << "this build has no oneDNN";
  const ScopedEnvironment on("HETU_ONEDNN", "1");
  const Node x = placeholder("x");
  const Node gradient = placeholder("gradient");
  const Node filter = init::he_normal({16, 16, 3, 3});
  const ConvOptions same{.padding = 1};
  for (const Node& convolution : {conv2d_op(x, filter, same), conv2d_gradient_of_data_op(filter, gradient, same),
                                  conv2d_gradient_of_filter_op(x, gradient, same)}) {
    const auto per_call = [&](int64_t batch, const char* use_onednn) {
      const ScopedEnvironment setting("HETU_ONEDNN", use_onednn);
      Executor executor({convolution}, {.disabled_passes = {"fuse_images"}});
      const Tensor images = random_tensor({batch, 16, 12, 12}, 1);
      const std::vector<Feed> feeds{{x, images}, {gradient, images}};
      const Allocations made = steady_allocations([&] { executor.run("default", feeds); });
      return Allocations{made.calls / kSteps, made.bytes / kSteps};
    };
    const Allocations results = per_call(4, "0");
    const Allocations small = per_call(4, "1");
    const Allocations large = per_call(32, "1");
    const Allocations added{small.calls - results.calls, small.bytes - results.bytes};
    std::cout << convolution.operator_name() << ": oneDNN makes " << added.calls << " allocations of " << added.bytes
              << " bytes in all\n";
    EXPECT_LE(added.calls, 200);
    EXPECT_LE(added.bytes, 64 << 10);
    EXPECT_EQ(large.calls, small.calls);
    EXPECT_EQ(large.bytes, small.bytes);
  }
}

}  // namespace
}  // namespace hetu::test
