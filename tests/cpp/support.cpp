#include "support.h"

#include <cmath>
#include <cstdlib>
#include <future>
#include <random>

namespace hetu::test {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

Tensor random_tensor(const Shape& shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor tensor = Tensor::empty(shape);
  for (float& value : tensor.values<float>()) value = static_cast<float>(random() >> 40) * 0x1p-23F - 1;
  return tensor;
}

Tensor random_ids(const Shape& shape, int64_t limit, uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor tensor = Tensor::empty(shape, DType::Int64);
  for (int64_t& id : tensor.values<int64_t>()) id = static_cast<int64_t>(random() >> 1) % limit;
  return tensor;
}

CsrMatrix random_sparse(int64_t rows, int64_t columns, int64_t entries, uint64_t seed) {
  return CsrMatrix::from_coordinates(random_tensor({entries}, seed), random_ids({entries}, rows, seed + 1),
                                     random_ids({entries}, columns, seed + 2), rows, columns);
}

std::vector<double> elements_of(const Tensor& tensor) {
  const Tensor host = tensor.to(cpu()).to(DType::Float64);
  const std::span<double> values = host.values<double>();
  return {values.begin(), values.end()};
}

AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.defined() != expected.defined()) return AssertionFailure() << "only one tensor is defined";
  if (!actual.defined()) return AssertionSuccess();
  if (actual.type() != expected.type()) {
    return AssertionFailure() << actual.type().str() << " is not " << expected.type().str();
  }
  const std::vector<double> got = elements_of(actual);
  const std::vector<double> wanted = elements_of(expected);
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))) continue;
    return AssertionFailure() << "element " << i << " is " << got[i] << ", not " << wanted[i];
  }
  return AssertionSuccess();
}

AssertionResult close(const StateDict& actual, const StateDict& expected, double tolerance) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the counts of names differ";
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name)) return AssertionFailure() << name << " is missing";
    if (AssertionResult same = close(actual.at(name), tensor, tolerance); !same) return same << " in " << name;
  }
  return AssertionSuccess();
}

AssertionResult close(const std::vector<Result>& actual, const std::vector<Result>& expected, double tolerance) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the counts of results differ";
  const auto dense = [](const Result& result) { return result.slices ? result.slices->to_dense() : result.tensor; };
  for (size_t i = 0; i < actual.size(); ++i) {
    AssertionResult same = close(dense(actual[i]), dense(expected[i]), tolerance);
    if (!same) return same << " in result " << i;
  }
  return AssertionSuccess();
}

AssertionResult refused(const std::function<void()>& action, ErrorKind kind, const std::string& text) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string(error.what()).find(text) != std::string::npos) return AssertionSuccess();
    return AssertionFailure() << "wanted kind " << static_cast<int>(kind) << " with \"" << text << "\", got kind "
                              << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return AssertionFailure() << "nothing was thrown";
}

int count_steps(const Explanation& plan, const std::string& name) {
  int count = 0;
  for (const std::string& step : plan.steps) count += step.starts_with(name + " ") ? 1 : 0;
  return count;
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads(static_cast<size_t>(count));
  int number = 0;
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work, number++);
  for (std::future<void>& thread : threads) thread.get();
}

ScopedEnvironment::ScopedEnvironment(std::string name, const std::string& value) : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  setenv(name_.c_str(), value.c_str(), 1);
}

ScopedEnvironment::~ScopedEnvironment() {
  if (before_) setenv(name_.c_str(), before_->c_str(), 1);
  else unsetenv(name_.c_str());
}

TemporaryFile::TemporaryFile() {
  std::random_device entropy;
  path_ = std::filesystem::path(testing::TempDir()) / message("hetu-test-{}-{}", entropy(), entropy());
}

TemporaryFile::~TemporaryFile() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

}  // namespace hetu::test
