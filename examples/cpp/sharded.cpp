// The program of one process, sharded over any number of them, with no Python: heturun -n 2 ./sharded
#include <hetu/hetu.h>

#include <cmath>
#include <iostream>

namespace {

constexpr int64_t kRows = 1024;
constexpr int64_t kBatch = 64;
constexpr int kEpochs = 60;

/// Learns a sine from some of its points, and returns the last epoch's mean loss.
double train() {
  using namespace hetu;
  std::vector<float> inputs;
  std::vector<float> targets;
  for (int64_t row = 0; row < kRows; ++row) {
    inputs.push_back(6 * static_cast<float>(row) / kRows - 3);
    targets.push_back(std::sin(inputs.back()));
  }
  const auto batches = [&](const std::vector<float>& values) {
    return dataloader_op({Dataloader(Tensor::from(values, {kRows, 1}), kBatch, {.shuffle = true})});
  };
  const Node hidden = tanh_op(linear_op(batches(inputs), init::random_normal({1, 32}, 0, 1), init::zeros({32})));
  const Node error = matmul_op(hidden, init::xavier_normal({32, 1})) - batches(targets);
  const Node loss = reduce_mean_op(square_op(error), {0, 1});

  const ExecutorOptions options{.seed = 0, .distribution = {.parallel = Parallel{.zero = 3}}};
  Executor executor({loss, AdamOptimizer(0.01).minimize(loss)}, options);

  const int64_t steps = executor.batch_num().value_or(0);
  double sum = 0;
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    sum = 0;
    for (int64_t step = 0; step < steps; ++step) sum += executor.run()[0].tensor.item();
  }
  return sum / static_cast<double>(steps);
}

}  // namespace

int main() {
  try {
    const hetu::Communicator world = hetu::Communicator::world();
    const double loss = train();
    if (world.rank() == 0) std::cout << "Mean squared error on " << world.size() << " rank(s): " << loss << '\n';
    return loss < 0.01 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
