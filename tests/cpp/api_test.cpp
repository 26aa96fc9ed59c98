// The public interface, as a C++ program meets it.
#include <pthread.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <utility>

#include "support.h"

namespace hetu::test {
namespace {

std::vector<double> first_result(Executor& executor, std::string_view group = "default") {
  return elements_of(executor.run(group).front().tensor);
}

TEST(ApiTest, GradientsNest) {
  const Node x = placeholder("x", DType::Float64);
  const Node slope = gradients(x * x * x - 2 / x, {x}).front();
  Executor executor({slope, gradients(slope, {x}).front()});
  const std::vector<Result> results = executor.run("default", {{x, Tensor::from<double>({1, 2}, {2})}});
  EXPECT_EQ(elements_of(results[0].tensor), (std::vector<double>{5, 12.5}));
  EXPECT_EQ(elements_of(results[1].tensor), (std::vector<double>{2, 11.5}));
}

TEST(ApiTest, ANetworkLearnsExclusiveOr) {
  const Node x = placeholder("x");
  const Node y = placeholder("y");
  const Node hidden = tanh_op(matmul_op(x, init::xavier_normal({2, 8})) + init::zeros({8}));
  const Node prediction = sigmoid_op(matmul_op(hidden, init::xavier_normal({8, 1})) + init::zeros({1}));
  const Node loss = reduce_mean_op(binarycrossentropy_op(prediction, y), {0, 1});
  Executor executor({{"train", {loss, AdamOptimizer(0.05).minimize(loss)}}, {"predict", {prediction}}}, {.seed = 1});

  const Tensor inputs = Tensor::from<float>({0, 0, 0, 1, 1, 0, 1, 1}, {4, 2});
  const Tensor labels = Tensor::from<float>({0, 1, 1, 0}, {4, 1});
  std::vector<Result> results;
  for (int step = 0; step < 300; ++step) results = executor.run("train", {{x, inputs}, {y, labels}});
  EXPECT_LT(results[0].tensor.item(), 0.01);
  EXPECT_FALSE(results[1].tensor.defined());
  EXPECT_TRUE(close(executor.run("predict", {{x, inputs}})[0].tensor, labels, 0.02));
}

TEST(ApiTest, ResultsOutliveTheExecutorAndItsLaterRuns) {
  std::vector<Result> first;
  {
    const Node w = init::ones({2});
    Executor executor({w, w, SGDOptimizer(1).minimize(w)});
    first = executor.run();
    Executor moved = std::move(executor);
    EXPECT_EQ(first_result(moved), (std::vector<double>{0, 0}));
  }
  first[0].tensor.values<float>()[0] = 5;
  EXPECT_EQ(elements_of(first[1].tensor), (std::vector<double>{1, 1}));
}

TEST(ApiTest, AnExecutorKeepsSharedStateAfterItsOwnerIsGone) {
  const Node w = init::ones({1});
  std::optional<Executor> trainer(std::vector{SGDOptimizer(0.25).minimize(w)});
  Executor reader({w}, {.share_state_with = &*trainer});
  trainer->run();
  trainer.reset();
  EXPECT_EQ(first_result(reader), std::vector{0.75});
}

TEST(ApiTest, ExecutorsShareAState) {
  const Node w = init::ones({1});
  const Node train = SGDOptimizer(0.25).minimize(w);
  const State state({train}, {});
  Executor(state, {{"default", {train}}}).run();
  EXPECT_EQ(elements_of(state.live_value(w)), std::vector{0.75});
  Executor reader(state, {{"default", {w}}});
  EXPECT_EQ(elements_of(reader.evaluate({assign_op(w, w * 2)}).front().tensor), std::vector{1.5});
  EXPECT_EQ(first_result(reader), std::vector{0.75});
}

TEST(ApiTest, OperatorsApplyByNameAndSizesAreValues) {
  const Node ids = shaped_placeholder("ids", Shape{-1, 2}, DType::Int64);
  const Node sums = apply_operator("cumulate", {ids * (int64_t{1} << 40) + 1}, {{"axis", 1}});
  EXPECT_EQ(sums.type(), (TensorType{DType::Int64, {kUnknownSize, 2}}));
  const Node flat = apply_operator("array_reshape", {sums}, {{"shape", tensor_size_op(ids)}});
  const Tensor result =
      Executor({flat}).run("default", {{ids, Tensor::from(std::vector<int64_t>{1, 2}, {1, 2})}})[0].tensor;
  EXPECT_EQ(result.shape(), Shape{2});
  EXPECT_EQ(result.values<int64_t>()[1], (int64_t{3} << 40) + 2);
  EXPECT_TRUE(refused([&] { apply_operator("cumulate", {ids}); }, ErrorKind::Value, "needs the attribute \"axis\""));
  EXPECT_TRUE(refused([&] { apply_operator("cumulate", {ids}, {{"axis", 0}, {"fold", "mean"}}); }, ErrorKind::Value,
                      "one of sum, product"));
  EXPECT_TRUE(refused([&] { apply_operator("optimizer", {ids}); }, ErrorKind::Value, "no operator"));
}

TEST(ApiTest, ShuffledLoadersYieldEachRowOnceAnEpochAndKeepLabelsWithInputs) {
  std::vector<double> numbers(23);
  std::iota(numbers.begin(), numbers.end(), 0);
  const LoaderOptions options{.drop_last = false, .shuffle = true};
  const Tensor data = Tensor::from(numbers, {23});
  Executor executor({dataloader_op({Dataloader(data, 5, options)}),
                     dataloader_op({Dataloader(data.to(DType::Int64).reshaped({23, 1}), 5, options)})},
                    {.seed = 1});
  ASSERT_EQ(executor.batch_num(), 5);

  std::vector<double> previous = numbers;
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::vector<double> seen;
    for (int batch = 0; batch < 5; ++batch) {
      const std::vector<Result> results = executor.run();
      const std::vector<double> rows = elements_of(results[0].tensor);
      ASSERT_EQ(rows, elements_of(results[1].tensor));
      seen.insert(seen.end(), rows.begin(), rows.end());
    }
    EXPECT_TRUE(std::ranges::is_permutation(seen, numbers));
    EXPECT_NE(seen, std::exchange(previous, seen));
  }
}

TEST(ApiTest, EachRunReadsTheScheduleAnew) {
  const Node w = init::zeros({1});
  const auto schedule = std::make_shared<ExponentialScheduler>(1, 0.5);
  SGDOptimizer optimizer(schedule);
  Executor executor({optimizer.minimize(w)});
  for (int step = 0; step < 3; ++step) {
    executor.run();
    schedule->step();
  }
  EXPECT_EQ(executor.live_value(w).item(), -1.75);
  optimizer.set_learning_rate(10);
  executor.run();
  EXPECT_EQ(executor.live_value(w).item(), -11.75);
}

/// Has every kind of state: variables, statistics, moments, random masks, a loader's position and a schedule.
class Training {
 public:
  explicit Training(uint64_t seed) : executor(fetches(schedule), {.seed = seed}) {}

  std::vector<double> losses(int steps) {
    std::vector<double> values;
    for (int step = 0; step < steps; ++step) {
      values.push_back(first_result(executor).front());
      schedule->step();
    }
    return values;
  }

  std::shared_ptr<StepScheduler> schedule = std::make_shared<StepScheduler>(0.05, 3, 0.5);
  Executor executor;

 private:
  static std::vector<Node> fetches(const LearningRate& rate) {
    const Node x = dataloader_op({Dataloader(random_tensor({28, 6}, 1), 4, {.shuffle = true})});
    const Node product = matmul_op(x, init::he_normal({6, 5}));
    const Node y = dropout_op(batch_normalization_op(product, init::ones({5}), init::zeros({5})), 0.7);
    const Node loss = reduce_mean_op(y * y, {0, 1});
    return {loss, AdamOptimizer(rate).minimize(loss)};
  }
};

TEST(ApiTest, ACheckpointResumesBitForBit) {
  const TemporaryFile file;
  Training original(1);
  original.losses(5);
  original.executor.save_checkpoint(file.path());

  // It has another seed, and has already prefetched the batch of the saved position under that.
  Training resumed(2);
  resumed.losses(5);
  resumed.executor.load_checkpoint(file.path());
  EXPECT_EQ(resumed.losses(12), original.losses(12));
  EXPECT_TRUE(close(resumed.executor.state_dict(), original.executor.state_dict()));
}

std::string line(int number) { return message("api_test.cpp:{})", number); }

TEST(ErrorTest, ConstructorsNameTheCallersLine) {
  const Node a = init::ones({2, 3});
  EXPECT_TRUE(refused([&] { matmul_op(a, a); }, ErrorKind::Shape, line(__LINE__)));
  EXPECT_TRUE(refused([&] { softmax_op(index_op(a, {{}, {}, {}})); }, ErrorKind::Index, line(__LINE__)));
  EXPECT_TRUE(refused([&] { dropout_op(a, 2, cpu()); }, ErrorKind::Value, line(__LINE__)));
  EXPECT_TRUE(refused([&] { init::he_normal({3}); }, ErrorKind::Shape, line(__LINE__)));
  EXPECT_TRUE(refused([&] { gradients(a, {init::ones({1})}); }, ErrorKind::Value, line(__LINE__)));
  EXPECT_TRUE(refused([&] { SGDOptimizer().minimize(placeholder("x")); }, ErrorKind::Value, line(__LINE__)));
}

TEST(ErrorTest, OverloadedOperatorsNameTheCallersLine) {
  const Node a = init::ones({2});
  const Node b = init::ones({3});
  EXPECT_TRUE(refused([&] { a + b; }, ErrorKind::Shape, line(__LINE__)));
  EXPECT_TRUE(refused([&] { a - b; }, ErrorKind::Shape, line(__LINE__)));
  EXPECT_TRUE(refused([&] { (2 * a) * b; }, ErrorKind::Shape, line(__LINE__)));
  EXPECT_TRUE(refused([&] { a / b; }, ErrorKind::Shape, line(__LINE__)));
  for (const Node& node : {-a, 1 - a, a / 2, addbyconst_op(a, 1)}) EXPECT_EQ(node.site().line, __LINE__);
}

TEST(ErrorTest, ARefusedRunNamesTheLineThatMadeTheNodeAndChangesNothing) {
  const auto [x, x_line] = std::pair(placeholder("x"), __LINE__);
  const Node w = init::ones({2});
  const auto [y, y_line] = std::pair(x * w, __LINE__);
  Executor executor({SGDOptimizer(1).minimize(y)});
  const std::vector<Feed> misfit{{x, Tensor::full({3}, 1)}};
  EXPECT_TRUE(refused([&] { executor.run("default", misfit); }, ErrorKind::Shape, line(y_line)));
  EXPECT_TRUE(refused([&] { executor.run(); }, ErrorKind::Value, line(x_line)));
  executor.run("default", {{x, Tensor::full({2}, 3)}});
  EXPECT_EQ(elements_of(executor.live_value(w)), (std::vector<double>{-2, -2}));
}

void expect_errors(const std::vector<std::function<void()>>& actions) {
  for (size_t i = 0; i < actions.size(); ++i) EXPECT_THROW(actions[i](), Error) << "action " << i;
}

TEST(ErrorTest, UndefinedNodesAreRefused) {
  const Node none;
  const Node w = init::ones({2, 2});
  Executor executor({w});
  expect_errors({
      [&] { none.name(); },
      [&] { relu_op(none); },
      [&] { w + none; },
      [&] { add_op(1, 2); },
      [&] { batch_normalization_op(w, none, w); },
      [&] { batch_normalization_gradient_op(w, w, w, none, 0.1); },
      [&] { dropout_gradient_op(w, 0.5, none); },
      [&] { variable_like("v", none); },
      [&] { gradients(none, {w}); },
      [&] { gradients(w, {none}); },
      [&] { SGDOptimizer().minimize(none); },
      [&] { SGDOptimizer().apply_gradients({none}, {w}); },
      [&] { SGDOptimizer(std::shared_ptr<Scheduler>()).minimize(w); },
      [&] { Executor({w, none}).run(); },
      [&] { executor.live_value(none); },
      [&] { executor.run("default", {{none, Tensor::full({1}, 0)}}); },
      [&] { executor.run("default", {}, {.fetches = {none}}); },
  });
  EXPECT_EQ(first_result(executor).size(), 4U);
}

TEST(ErrorTest, UndefinedTensorsAreRefused) {
  const Tensor none;
  const Tensor scalar = Tensor::full({}, 1);
  const Node x = placeholder("x");
  Executor executor({x + init::ones({1}, {"w"})});
  expect_errors({
      [&] { none.item(); },
      [&] { none.values<float>(); },
      [&] { none.copy_to(cpu()); },
      [&] { none.to(DType::Int32); },
      [&] { none.rows(0, 0); },
      [&] { none.reshaped({1}).item(); },
      [&] { none.copy_from(scalar); },
      [&] { scalar.copy_from(none, *create_stream(cpu())); },
      [&] { Tensor::wrap(nullptr, {1}, DType::Float32); },
      [&] { variable("v", none); },
      [&] { Dataloader(none, 1).rows(); },
      [&] { CsrMatrix::from_coordinates(none, none, none, 1, 1); },
      [&] { IndexedSlices{}.to_dense(); },
      [&] { executor.run("default", {{x, none}}); },
      [&] { executor.run("default", {{x, CsrMatrix{}}}); },
      [&] { executor.load_state_dict({{"w", none}}); },
  });
  EXPECT_EQ(executor.run("default", {{x, scalar}})[0].tensor.item(), 2);
}

/// Calls `work(0)` to `work(count - 1)` side by side, and passes on what they throw.
void on_a_small_stack(std::packaged_task<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, size_t{1} << 20), 0);
  const auto start = [](void* task) -> void* {
    (*static_cast<std::packaged_task<void()>*>(task))();
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  work.get_future().get();
}

TEST(DepthTest, ALongChainIsBuiltDifferentiatedRunAndFreedOnASmallStack) {
  on_a_small_stack(std::packaged_task<void()>([] {
    constexpr int kNodes = 200'000;
    const Node x = placeholder("x");
    Node y = x;
    for (int i = 0; i < kNodes / 2; ++i) y = relu_op(y + 1);
    Executor executor({y, gradients(y, {x}).front()});
    EXPECT_TRUE(close(executor.run("default", {{x, Tensor::full({2}, 0)}}),
                      {{Tensor::full({2}, kNodes / 2.0)}, {Tensor::full({2}, 1)}}));
  }));
}

}  // namespace
}  // namespace hetu::test
