// Serves a model that Python trained, from several threads and at many batch sizes, and checks its outputs.
//
//   python examples/export_model.py runs
//   serve runs/rings.hetu runs/rings.txt
#include <hetu/hetu.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <future>
#include <iostream>

namespace {

constexpr int64_t kFeatures = 2;
constexpr int64_t kClasses = 3;

/// Points, and the probabilities that Python gave them.
struct Requests {
  std::vector<float> points;
  std::vector<float> expected;
};

Requests read_requests(const char* path) {
  Requests requests;
  std::ifstream file(path);
  int64_t column = 0;
  for (float number = 0; file >> number; column = (column + 1) % (kFeatures + kClasses)) {
    (column < kFeatures ? requests.points : requests.expected).push_back(number);
  }
  hetu::require(column == 0 && !requests.points.empty(), hetu::ErrorKind::Io, "{} must have rows of {} numbers", path,
                kFeatures + kClasses);
  return requests;
}

/// Sends all points, `batch` at a time, and returns the largest difference from Python's outputs.
float serve(const hetu::Model& model, const Requests& requests, int64_t batch) {
  const int64_t rows = std::ssize(requests.points) / kFeatures;
  const hetu::Tensor points = hetu::Tensor::from(requests.points, {rows, kFeatures});
  auto expected = requests.expected.begin();
  float worst = 0;
  for (int64_t first = 0; first < rows; first += batch) {
    const std::vector<hetu::Tensor> outputs = model({points.rows(first, std::min(batch, rows - first))});
    for (const float probability : outputs.front().values<float>()) {
      worst = std::max(worst, std::isnan(probability) ? 1 : std::fabs(probability - *expected));
      ++expected;
    }
  }
  return worst;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: serve MODEL REQUESTS\n";
    return 2;
  }
  try {
    const hetu::Model model = hetu::load_model(argv[1]);
    const Requests requests = read_requests(argv[2]);
    constexpr std::array<int64_t, 4> kBatches{1, 7, 64, 1000};
    std::vector<std::future<float>> clients;
    clients.reserve(kBatches.size());
    for (const int64_t batch : kBatches) {
      clients.push_back(std::async(std::launch::async, [&, batch] { return serve(model, requests, batch); }));
    }
    float worst = 0;
    for (std::future<float>& client : clients) worst = std::max(worst, client.get());
    std::cout << clients.size() << " threads agree with Python within " << worst << '\n';
    return worst < 1e-5 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
