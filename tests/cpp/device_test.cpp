// The scheduler on asynchronous devices with memory of their own. The CPU is the oracle.
#include <cmath>
#include <random>

#include "lagging_device.h"
#include "support.h"

namespace hetu::test {
namespace {

using namespace std::chrono_literals;

constexpr double kTolerance = 1e-4;
constexpr int64_t kBatch = 6;
constexpr int64_t kTableRows = 10;

struct NamedLag {
  const char* name;
  Lag lag;

  friend std::ostream& operator<<(std::ostream& out, const NamedLag& lag) { return out << lag.name; }
};

class DeviceTest : public testing::TestWithParam<NamedLag> {
  LaggingDevices devices_{GetParam().lag};
};

INSTANTIATE_TEST_SUITE_P(Lagging, DeviceTest,
                         testing::Values(NamedLag{"Nothing", {}}, NamedLag{"Uploads", {.upload = 2ms}},
                                         NamedLag{"Kernels", {.compute = 300us}},
                                         NamedLag{"Downloads", {.download = 2ms}},
                                         NamedLag{"Everything", {700us, 100us, 400us}}),
                         testing::PrintToStringParamName());

/// An embedding, a hidden layer and a head, each on a device of its own.
struct Classifier {
  Classifier(Device embedding, Device hidden, Device head) {
    const Node table = init::random_normal({kTableRows, 4}, 0, 1, {"table"}, embedding);
    const Node rows = array_reshape_op(embedding_lookup_op(table, ids, embedding), {-1, 8}, embedding);
    Node y = matmul_op(rows, init::xavier_normal({8, 5}, {"hidden"}, hidden), false, false, hidden);
    y = batch_normalization_op(y, init::ones({5}, {"scale"}, hidden), init::zeros({5}, {"shift"}, hidden), 0.1, 0.01,
                               hidden);
    y = dropout_op(tanh_op(y, hidden), 0.8, hidden);
    logits = matmul_op(y, init::xavier_normal({5, 3}, {"head"}, head), false, false, head);
    loss = reduce_mean_op(softmaxcrossentropy_op(logits, one_hot_op(labels, 3, head), head), {0}, false, head);
    train = AdamOptimizer(0.05).minimize(loss);
  }
  explicit Classifier(Device all) : Classifier(all, all, all) {}

  Executor executor(Device device, bool optimize = true) const {
    return Executor({loss, logits, train}, {.device = device, .seed = 7, .optimize = optimize});
  }

  // Each step has data of its own, so that what an earlier one left in the arena is wrong.
  std::vector<Result> step(Executor& executor, uint64_t number) const {
    return executor.run("default", {{ids, random_ids({kBatch, 2}, kTableRows, number)},
                                    {labels, random_ids({kBatch}, 3, 100 + number)}});
  }

  Node ids = placeholder("ids");
  Node labels = placeholder("labels");
  Node logits, loss, train;
};

void expect_training_as_on_cpu(const Classifier& model, Device default_device) {
  const Classifier reference(cpu());
  for (const bool optimize : {true, false}) {
    Executor actual = model.executor(default_device, optimize);
    Executor expected = reference.executor(cpu(), optimize);
    for (uint64_t step = 0; step < 3; ++step) {
      ASSERT_TRUE(close(model.step(actual, step), reference.step(expected, step), kTolerance)) << "step " << step;
    }
    EXPECT_TRUE(close(actual.state_dict(), expected.state_dict(), kTolerance));
  }
}

TEST_P(DeviceTest, TrainingEqualsTheCpu) {
  expect_training_as_on_cpu(Classifier(gpu(0)), gpu(0));
  EXPECT_GT(LaggingDevices::take_traffic(0).kernels, 0);
  EXPECT_EQ(LaggingDevices::take_traffic(1).kernels, 0);
}

TEST_P(DeviceTest, AnEmbeddingOnTheHostFeedsTheDevice) {
  expect_training_as_on_cpu(Classifier(cpu(), gpu(0), gpu(0)), gpu(0));
  EXPECT_GT(LaggingDevices::take_traffic(0).downloads, 0);
}

TEST_P(DeviceTest, TwoDevicesCopyFromEachOther) {
  expect_training_as_on_cpu(Classifier(gpu(1), gpu(0), gpu(1)), cpu());
  for (const int index : {0, 1}) {
    const Traffic traffic = LaggingDevices::take_traffic(index);
    EXPECT_GT(std::min(traffic.uploads, traffic.kernels), 0) << "gpu " << index;
    EXPECT_TRUE(index == 0 || traffic.downloads == 0) << "the rows and their gradients went by way of the host";
  }
}

TEST_P(DeviceTest, ConvolutionTrainsFromAShuffledLoaderAsOnTheCpu) {
  const Node images = dataloader_op({Dataloader(random_tensor({10, 2, 6, 6}, 1), 4, {"default", false, true})});
  const Node y = max_pool2d_op(relu_op(conv2d_op(images, init::he_normal({3, 2, 3, 3}), {.padding = 1})), {});
  const Node loss = reduce_mean_op(y * y, {0, 1, 2, 3});
  const Node train = MomentumOptimizer(0.1).minimize(loss);
  Executor actual({loss, train}, {.device = gpu(0), .seed = 3});
  Executor expected({loss, train}, {.device = cpu(), .seed = 3});
  for (int step = 0; step < 7; ++step) ASSERT_TRUE(close(actual.run(), expected.run(), kTolerance)) << step;
  EXPECT_TRUE(close(actual.state_dict(), expected.state_dict(), kTolerance));
}

TEST_P(DeviceTest, ResultsStayOnTheDeviceUnlessWantedOnTheHost) {
  const Node x = placeholder("x");
  Executor executor({x * 2, oneslike_op(x)});
  const std::vector<Feed> feeds{{x, Tensor::full({3}, 4)}};
  const std::vector<Result> kept = executor.run("default", feeds);
  EXPECT_EQ(LaggingDevices::take_traffic(0).downloads, 0);
  const std::vector<Result> fetched = executor.run("default", feeds, {.results_on_host = true});
  executor.run("default", {{x, Tensor::full({3}, 5)}});

  for (const Result& result : kept) EXPECT_EQ(result.tensor.device(), gpu(0));
  for (const Result& result : fetched) EXPECT_EQ(result.tensor.device(), cpu());
  const std::vector<Result> expected{{Tensor::full({3}, 8)}, {Tensor::full({3}, 1)}};
  EXPECT_TRUE(close(kept, expected));
  EXPECT_TRUE(close(fetched, expected));
}

TEST_P(DeviceTest, AFeedIsCopiedOnlyIfItIsElsewhere) {
  const Node x = placeholder("x");
  Executor executor({x * x + x}, {.device = gpu(0)});
  for (const Device home : {gpu(0), cpu(), gpu(1)}) {
    const Tensor fed = Tensor::full({5}, 3, DType::Float32, home);
    EXPECT_TRUE(close(executor.run("default", {{x, fed}})[0].tensor, Tensor::full({5}, 12))) << home.str();
    EXPECT_TRUE(close(fed, Tensor::full({5}, 3)));
    EXPECT_EQ(LaggingDevices::take_traffic(0).uploads, home == gpu(0) ? 0 : 1) << home.str();
  }
}

TEST_P(DeviceTest, EmptyTensorsCrossDevices) {
  const Node x = placeholder("x");
  Executor executor({relu_op(x, gpu(1)), reduce_sum_op(x, {0}, false, gpu(0))}, {.device = cpu()});
  EXPECT_TRUE(close(executor.run("default", {{x, Tensor::empty({0, 3})}}, {.results_on_host = true}),
                    {{Tensor::empty({0, 3})}, {Tensor::full({3}, 0)}}));
}

TEST_P(DeviceTest, SparseFeedsOfAnySizeAndHomeReachTheDevice) {
  const Node adjacency = placeholder("adjacency");
  const Node y = csrmm_op(adjacency, init::random_normal({7, 3}, 0, 1));
  const Node loss = reduce_sum_op(y * y, {0, 1});
  const Node train = SGDOptimizer(0.05).minimize(loss);
  Executor actual({y, train}, {.device = gpu(0), .seed = 1});
  Executor expected({y, train}, {.device = cpu(), .seed = 1});
  for (const Device home : {cpu(), gpu(0), gpu(1)}) {
    for (const int64_t entries : {4, 0, 20}) {
      const CsrMatrix matrix = random_sparse(5, 7, entries, 9);
      ASSERT_TRUE(close(actual.run("default", {{adjacency, matrix.to(home)}}),
                        expected.run("default", {{adjacency, matrix}}), kTolerance));
    }
  }
}

TEST_P(DeviceTest, MemoryIsNotReusedWhileAnotherStreamNeedsIt) {
  // Each value is sent to the other side, and then dies where it is: its place is free for the next but for that copy.
  for (const auto& [home, away] : {std::pair{gpu(0), cpu()}, {cpu(), gpu(0)}, {gpu(0), gpu(1)}}) {
    const Node x = placeholder("x");
    const auto sent_values = [&x](Device here, Device there) {
      std::vector<Node> sent;
      Node value = x;
      for (int link = 0; link < 5; ++link) {
        value = softmax_op(mul_op(value, 3, here), here);
        sent.push_back(opposite_op(value, there));
      }
      return sent;
    };
    Executor actual(sent_values(home, away), {.device = home});
    Executor expected(sent_values(cpu(), cpu()), {.device = cpu()});
    for (const int64_t rows : {2, 40, 2}) {
      const std::vector<Feed> feeds{{x, random_tensor({rows, 8}, static_cast<uint64_t>(rows))}};
      ASSERT_TRUE(close(actual.run("default", feeds), expected.run("default", feeds), kTolerance)) << home.str();
    }
  }
}

/// One device reads a variable while another updates it. The update needs nothing from the reader.
void expect_read_before_update(bool through_feed) {
  for (const auto& [home, away] : {std::pair{cpu(), gpu(0)}, {gpu(0), cpu()}, {gpu(0), gpu(1)}}) {
    const Node x = placeholder("x");
    const Node w = init::ones({4}, {"w"}, home);
    const Node train = SGDOptimizer(1).apply_gradients({oneslike_op(w, home)}, {w}, home);
    Executor executor({train, opposite_op(through_feed ? x : w, away)}, {.device = away});
    for (const double before : {1, 0, -1}) {
      const std::vector<Result> results = executor.run("default", {{x, executor.live_value(w)}});
      ASSERT_TRUE(close(results[1].tensor, Tensor::full({4}, -before))) << home.str() << " to " << away.str();
    }
  }
}

TEST_P(DeviceTest, AVariableIsReadBeforeTheUpdate) { expect_read_before_update(false); }

TEST_P(DeviceTest, AFeedThatIsAVariableIsReadBeforeTheUpdate) { expect_read_before_update(true); }

TEST_P(DeviceTest, AnIdOutOfRangeIsReportedBeforeAnyUpdate) {
  const Classifier model(gpu(1), cpu(), gpu(0));
  Executor executor = model.executor(gpu(0));
  Executor undisturbed = model.executor(gpu(0));
  const StateDict before = executor.state_dict();

  const Tensor ids = random_ids({kBatch, 2}, kTableRows, 1);
  ids.values<int64_t>()[5] = 4321;
  const std::vector<Feed> feeds{{model.ids, ids}, {model.labels, random_ids({kBatch}, 3, 2)}};
  EXPECT_TRUE(refused([&] { executor.run("default", feeds); }, ErrorKind::Index, "4321"));

  EXPECT_TRUE(close(executor.state_dict(), before));
  // The optimizer's moments and the dropout's counter show only in later steps.
  for (uint64_t step = 0; step < 2; ++step) {
    EXPECT_TRUE(close(model.step(executor, step), model.step(undisturbed, step)));
  }
}

TEST_P(DeviceTest, ACheckpointResumesOnOtherDevices) {
  const Classifier first(gpu(0));
  const Classifier second(cpu(), gpu(1), cpu());
  Executor saved = first.executor(gpu(0));
  first.step(saved, 0);
  const TemporaryFile file;
  saved.save_checkpoint(file.path());

  Executor resumed = second.executor(gpu(1));
  resumed.load_checkpoint(file.path());
  for (uint64_t step = 1; step < 3; ++step) {
    EXPECT_TRUE(close(second.step(resumed, step), first.step(saved, step), kTolerance));
  }
}

TEST_P(DeviceTest, AStateDictIsOnTheHostAndLoadsFromAnyDevice) {
  const Node w = init::zeros({3}, {"w"}, gpu(0));
  Executor executor({w});
  EXPECT_EQ(executor.live_value(w).device(), gpu(0));
  double value = 0;
  for (const Device home : {cpu(), gpu(0), gpu(1)}) {
    executor.load_state_dict({{"w", Tensor::full({3}, ++value, DType::Float64, home)}});
    const StateDict state = executor.state_dict();
    EXPECT_EQ(state.at("w").device(), cpu());
    EXPECT_TRUE(close(state, {{"w", Tensor::full({3}, value)}}));
  }
}

/// The same graph for one seed, whatever `devices` it is scattered over. The last fetch trains it.
std::vector<Node> random_graph(uint64_t seed, const Node& x, const std::vector<Device>& devices) {
  std::mt19937_64 random(seed);
  const auto pick = [&](const auto& list) { return list[random() % list.size()]; };
  std::vector<Node> nodes{x};
  for (int i = 0; i < 3; ++i) nodes.push_back(init::random_normal({4, 4}, 0, 0.5, {}, pick(devices)));
  const auto next = [&]() -> Node {
    const Node a = pick(nodes);
    const Node b = pick(nodes);
    const Device on = pick(devices);
    switch (random() % 8) {
      case 0: return add_op(a, b, on);
      case 1: return mul_op(a, b, on);
      case 2: return tanh_op(matmul_op(a, b, false, true, on), on);
      case 3: return transpose_op(a, {}, on);
      case 4: return softmax_op(a, on);
      case 5: return slice_op(concat_op(a, b, 1, on), {0, 2}, {4, 4}, on);
      case 6: return broadcastto_op(reduce_mean_op(a, {0}, true, on), b, on);
      default: return dropout_op(a, 0.75, on);
    }
  };
  for (int i = 0; i < 12; ++i) nodes.push_back(next());
  Node total = nodes[1];
  for (const Node& node : std::span(nodes).last(4)) total = add_op(total, node, pick(devices));
  const Node loss = reduce_mean_op(total * total, {0, 1});
  return {pick(nodes), pick(nodes), loss, MomentumOptimizer(0.02).minimize(loss)};
}

TEST_P(DeviceTest, RandomGraphsScatteredOverDevicesEqualTheCpu) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const Node x = placeholder("x");
    Executor actual(random_graph(seed, x, {cpu(), gpu(0), gpu(1)}), {.device = gpu(0), .seed = seed});
    Executor expected(random_graph(seed, x, {cpu()}), {.device = cpu(), .seed = seed, .optimize = false});
    for (uint64_t step = 0; step < 2; ++step) {
      const std::vector<Feed> feeds{{x, random_tensor({4, 4}, step)}};
      ASSERT_TRUE(close(actual.run("default", feeds), expected.run("default", feeds), kTolerance)) << "seed " << seed;
    }
    ASSERT_TRUE(close(actual.state_dict(), expected.state_dict(), kTolerance)) << "seed " << seed;
  }
}

TEST(LaggingDeviceTest, FreshMemoryIsNotANumberAndClosedToTheHost) {
  const LaggingDevices devices({});
  const Tensor fresh = Tensor::empty({1}, DType::Float32, gpu(1));
  EXPECT_TRUE(std::isnan(fresh.item()));
  EXPECT_TRUE(refused([&] { fresh.values<float>(); }, ErrorKind::Device, "gpu(1)"));
  EXPECT_TRUE(refused([] { Tensor::empty({1}, DType::Float32, gpu(2)); }, ErrorKind::Device, "2 GPU(s)"));
}

}  // namespace
}  // namespace hetu::test
