#pragma once

#include <random>

#include "support.h"

namespace hetu {

/// Compares `gpu(0)` with the CPU.
class GpuComparison : public testing::Test {
 protected:
  /// Fails without a GPU. A skip would let a check of one pass without having used it.
  void SetUp() override;

  /// A variable of `dtype_`.
  Node random(const Shape& shape, double center = 0);

  /// Skewed, so that one id fills several chunks.
  Node ids(int64_t count, int64_t rows);

  /// `precision` is that of the arithmetic, if it was less than the results'.
  static void expect_close(const Tensor& actual, const Tensor& expected, std::optional<DType> precision = {});

  /// Runs `nodes` on both devices. From the second run on, the GPU's launches are recorded and replayed.
  void compare(const std::vector<Node>& nodes, int runs = 1, const std::vector<Feed>& feeds = {}) const;

  /// `y`, and the gradients of its variables for a random upstream one.
  std::vector<Node> with_gradients(const Node& y);

  void compare_with_gradients(const Node& y) { compare(with_gradients(y)); }

  Explanation explain(const std::vector<Node>& nodes, const std::vector<Feed>& feeds = {}) const;

  /// Whether the plan runs `primitive`, and the line of each such step holds `text`.
  static testing::AssertionResult says(const Explanation& plan, const std::string& primitive, const std::string& text);

  DType dtype_ = DType::Float32;
  std::optional<DType> amp_;

 private:
  std::mt19937 generator_{7};  // NOLINT(bugprone-random-generator-seed): a test must repeat
};

}  // namespace hetu
