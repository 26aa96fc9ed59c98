// Data, comparisons and scoped settings for the native tests.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hetu/hetu.h"

namespace hetu::test {

/// Float32 values from -1 to 1, which depend on the seed alone.
Tensor random_tensor(const Shape& shape, uint64_t seed);
/// Int64 ids below `limit`.
Tensor random_ids(const Shape& shape, int64_t limit, uint64_t seed);
CsrMatrix random_sparse(int64_t rows, int64_t columns, int64_t entries, uint64_t seed);

/// The elements of a tensor of any dtype and device.
std::vector<double> elements_of(const Tensor& tensor);

/// Equal types, and values within `tolerance` times (1 + the expected size). NaN is close to nothing.
testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance = 0);
testing::AssertionResult close(const StateDict& actual, const StateDict& expected, double tolerance = 0);
testing::AssertionResult close(const std::vector<Result>& actual, const std::vector<Result>& expected,
                               double tolerance = 0);

/// Whether `action` throws an Error of this kind whose message holds `text`.
testing::AssertionResult refused(const std::function<void()>& action, ErrorKind kind, const std::string& text = "");

/// How many steps of a plan run the primitive `name`.
int count_steps(const Explanation& plan, const std::string& name);

/// Calls `work(number)` on `count` threads at once, and throws what they throw.
void on_threads(int count, const std::function<void(int)>& work);

class ScopedEnvironment {
 public:
  ScopedEnvironment(std::string name, const std::string& value);
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// A path that no other test uses. The file goes with this object.
class TemporaryFile {
 public:
  TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace hetu::test
