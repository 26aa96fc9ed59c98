// Trains a small network to tell three interleaved spirals apart, saves it, and tests what a new executor loads.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numbers>
#include <random>

#include "hetu/hetu.h"

namespace {

constexpr int64_t kClasses = 3;
constexpr int64_t kHidden = 64;
constexpr int64_t kBatchSize = 100;
constexpr int kSteps = 1500;
constexpr double kRequiredAccuracy = 0.95;

struct Dataset {
  hetu::Tensor points;
  hetu::Tensor labels;
};

Dataset draw_spirals(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> radius_of(0.1, 1.0);
  std::normal_distribution<double> noise(0.0, 0.2);
  std::vector<float> points;
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t label = i % kClasses;
    const double radius = radius_of(random);
    const double turns = radius + (static_cast<double>(label) / kClasses);
    const double angle = (2 * std::numbers::pi * turns) + noise(random);
    points.push_back(static_cast<float>(radius * std::cos(angle)));
    points.push_back(static_cast<float>(radius * std::sin(angle)));
    labels.push_back(label);
  }
  return {.points = hetu::Tensor::from(points, {count, 2}), .labels = hetu::Tensor::from(labels, {count})};
}

// A node that yields shuffled batches in the group "train", and all the test rows at once in "test".
hetu::Node batches(const hetu::Tensor& train, const hetu::Tensor& test) {
  return hetu::dataloader_op({hetu::Dataloader(train, kBatchSize, {.name = "train", .shuffle = true}),
                              hetu::Dataloader(test, test.shape()[0], {.name = "test"})});
}

hetu::Node dense(const hetu::Node& x, int64_t inputs, int64_t outputs, const std::string& name) {
  const hetu::Node weight = hetu::init::xavier_normal({inputs, outputs}, {.name = name + "_weight"});
  const hetu::Node bias = hetu::init::zeros({outputs}, {.name = name + "_bias"});
  return hetu::matmul_op(x, weight) + bias;
}

hetu::Node classify(const hetu::Node& points) {
  const hetu::Node first = hetu::relu_op(dense(points, 2, kHidden, "first"));
  const hetu::Node second = hetu::relu_op(dense(first, kHidden, kHidden, "second"));
  return dense(second, kHidden, kClasses, "output");
}

double accuracy(hetu::Executor& executor, const Dataset& test) {
  const hetu::Tensor logits = executor.run("test", {}, {.results_on_host = true})[0].tensor;
  const std::span<int64_t> labels = test.labels.values<int64_t>();
  double correct = 0;
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::span<float> scores = logits.values<float>().subspan(i * kClasses, kClasses);
    if (std::ranges::max_element(scores) - scores.begin() == labels[i]) ++correct;
  }
  return correct / static_cast<double>(labels.size());
}

bool learns(const std::filesystem::path& checkpoint) {
  const Dataset train = draw_spirals(3000, 1);
  const Dataset test = draw_spirals(900, 2);

  const hetu::Node logits = classify(batches(train.points, test.points));
  const hetu::Node labels = hetu::one_hot_op(batches(train.labels, test.labels), kClasses);
  const hetu::Node loss = hetu::reduce_mean_op(hetu::softmaxcrossentropy_op(logits, labels), {0});
  const hetu::Node update = hetu::AdamOptimizer(0.01).minimize(loss);
  const hetu::Executor::Groups groups{{"train", {loss, update}}, {"test", {logits}}};

  hetu::Executor trainer(groups, {.seed = 1});
  for (int step = 1; step <= kSteps; ++step) {
    const double batch_loss = trainer.run("train")[0].tensor.item();
    if (step == 1 || step % 500 == 0) std::cout << "Step " << step << ": loss " << batch_loss << '\n';
  }
  trainer.save_checkpoint(checkpoint);

  hetu::Executor restored(groups, {.seed = 2});
  std::cout << "Held-out accuracy of new weights: " << accuracy(restored, test) << '\n';
  restored.load_checkpoint(checkpoint);
  const double learnt = accuracy(restored, test);
  std::cout << "Held-out accuracy of the checkpoint: " << learnt << '\n';
  return learnt >= kRequiredAccuracy;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: spirals CHECKPOINT_TO_WRITE\n";
    return EXIT_FAILURE;
  }
  try {
    if (learns(argv[1])) return EXIT_SUCCESS;
    std::cerr << "The accuracy should have reached " << kRequiredAccuracy << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return EXIT_FAILURE;
}
