// Generated row kernels against the CPU's, in each way that threads can share a row, and what the pass fuses.
#include <algorithm>
#include <cmath>

#include "comparison.h"

namespace hetu {
namespace {

class RowTest : public GpuComparison {
 protected:
  Node layer_norm(const Node& x) {
    const int64_t width = x.type()->shape.back();
    return layer_normalization_op(x, random({width}), random({width}), 1e-5);
  }

  /// The second row is ignored, and the others name columns from the last one down.
  static Node classes(int64_t rows, int64_t width) {
    std::vector<int64_t> values;
    values.reserve(static_cast<size_t>(rows));
    for (int64_t row = 0; row < rows; ++row) values.push_back(row == 1 ? -1 : width - 1 - row * 7 % width);
    return variable("classes", Tensor::from(values, {rows}), false);
  }

  static std::vector<Node> loss_and_gradients(const Node& logits) {
    const Shape& shape = logits.type()->shape;
    const Node loss = reduce_mean_op(softmaxcrossentropy_sparse_op(logits, classes(shape[0], shape[1])), {0});
    std::vector<Node> nodes = gradients(loss * 8, trainable_variables({logits}));
    nodes.push_back(loss);
    return nodes;
  }

  /// The nodes have the CPU's values, and their plan has `programs` row programs and no step that those should hold.
  void expect_fused(const std::vector<Node>& nodes, int programs) const {
    compare(nodes);
    const Explanation plan = explain(nodes);
    EXPECT_EQ(test::count_steps(plan, "row_program"), programs) << plan.str();
    for (const char* lone : {"layer_norm", "layer_norm_gradient", "rms_norm", "rms_norm_gradient", "softmax",
                             "softmax_gradient", "softmax_terms", "softmax_terms_gradient", "max"}) {
      EXPECT_EQ(test::count_steps(plan, lone), 0) << plan.str();
    }
  }

  /// How often the first row program moves a tensor of `type`, to the nearest whole number.
  int64_t passes_over(const TensorType& type, const std::vector<Node>& nodes) const {
    const std::vector<Explanation::Cost> costs = explain(nodes).costs;
    const auto cost = std::ranges::find(costs, "row_program", &Explanation::Cost::primitive);
    return cost == costs.end() ? 0 : std::lround(static_cast<double>(cost->bytes) / static_cast<double>(type.bytes()));
  }
};

// Lanes of a warp, a warp, several warps, all registers of a block, a loop, and several blocks.
const std::vector<Shape> kShapes{{70, 12}, {21, 200}, {7, 1500}, {3, 9000}, {3, 30004}, {2, 70000}};

TEST_F(RowTest, ResidualsAndLayerNormsOfEveryWidth) {
  for (const Shape& shape : kShapes) {
    const Node sum = random(shape, 3) + random({shape[1]});
    expect_fused(with_gradients(tanh_op(layer_norm(sum)) + sum), 1);
  }
}

TEST_F(RowTest, CrossEntropyOfEveryWidth) {
  // The second program takes the mean of the losses.
  for (const Shape& shape : kShapes) expect_fused(loss_and_gradients(random(shape)), 2);
}

TEST_F(RowTest, InFloat64) {
  dtype_ = DType::Float64;
  expect_fused(with_gradients(rms_normalization_op(random({9, 70}) + random({9, 70}), random({70}))), 1);
  expect_fused(loss_and_gradients(random({2, 40001})), 2);
}

TEST_F(RowTest, LogitsAreReadOnceIfTheyFitABlockAndOtherwiseTwice) {
  for (const auto& [width, passes] : {std::pair{50264, 2}, {128256, 3}}) {
    const TensorType type{DType::BFloat16, {128, width}};
    amp_ = type.dtype;
    const Node logits = matmul_op(random({128, 8}), random({8, width}));
    EXPECT_EQ(passes_over(type, loss_and_gradients(logits)), passes);
  }
}

TEST_F(RowTest, ABlockInHalfPrecision) {
  for (const DType half : {DType::BFloat16, DType::Float16}) {
    amp_ = half;
    const auto linear = [&](const Node& x, int64_t width) { return matmul_op(x, random({48, width}) * 0.1); };
    const Node x = linear(random({20, 48}), 48);
    const Node y = x + dropout_op(linear(layer_norm(x), 48), 0.75);
    compare(loss_and_gradients(linear(rms_normalization_op(y, random({48})), 203)));
  }
}

TEST_F(RowTest, SoftmaxWithScaleAndMask) {
  const Node mask = variable("mask", test::random_tensor({2, 1, 1, 36}, 1), false);
  const Node scores = random({2, 3, 5, 36}) * 0.3 + mask;
  expect_fused(with_gradients(softmax_op(scores)), 1);
  expect_fused(with_gradients(log_softmax_op(random({5, 37}) * 3)), 1);
}

TEST_F(RowTest, NormsAndSoftmaxThatAreWrittenOut) {
  const Node x = random({3, 7, 40}, 2);
  const Node centred = x - reduce_mean_op(x, {2}, true);
  const Node norm = centred * rsqrt_op(reduce_mean_op(centred * centred, {2}, true) + 1e-5) * random({40});
  expect_fused({norm}, 1);
  EXPECT_EQ(passes_over(*x.type(), {norm}), 2);
  compare(with_gradients(norm));
  const Node powers = exp_op(x * 3 - reduce_max_op(x * 3, {2}, true));
  expect_fused({powers / reduce_sum_op(powers, {2}, true)}, 1);
  compare(with_gradients(powers / reduce_sum_op(powers, {2}, true)));
}

TEST_F(RowTest, RowsThatAreMisalignedStridedOrPadded) {
  compare_with_gradients(layer_norm(slice_op(random({5, 43}), {0, 1}, {5, 40})));
  compare_with_gradients(softmax_op(transpose_op(random({12, 3, 5}))));
  for (const int64_t width : {37, 40001}) {
    const Node y = layer_norm(slice_op(random({3, width + 11}), {0, 0}, {3, width}));
    const std::vector<Node> nodes = gradients({y}, trainable_variables({y}), {random({3, width})});
    compare(nodes);
    EXPECT_EQ(test::count_steps(explain(nodes), "embed"), 0);
  }
}

TEST_F(RowTest, ASumOverAllRowsKeepsItsReadersApart) {
  const Node y = softmax_op(random({16, 16}));
  expect_fused({softmax_op(y * 2 * reduce_sum_op(y * y, {0}, true))}, 2);
  compare({y * transpose_op(reduce_max_op(y, {1}, true))});
}

TEST_F(RowTest, EmptyOperands) {
  compare_with_gradients(layer_norm(random({0, 8})));
  compare({softmaxcrossentropy_op(random({3, 0}), random({3, 0}))});
}

TEST_F(RowTest, ALargeMeanLeavesTheVarianceAlone) {
  constexpr int kWidth = 300;
  std::vector<float> values(size_t{2} * kWidth, 12345678);
  std::vector<float> expected(values.size());
  for (size_t i = 0; i < kWidth; ++i) {
    values[i] = 1e6F + static_cast<float>(i % 3);
    expected[i] = static_cast<float>((static_cast<double>(i % 3) - 1) / std::sqrt(2.0 / 3 + 1e-5));
  }
  const auto filled = [](float value) { return variable("w", Tensor::from(std::vector(kWidth, value), {kWidth})); };
  const Node y = layer_normalization_op(variable("x", Tensor::from(values, {2, kWidth})), filled(1), filled(0), 1e-5);
  expect_close(Executor({y}, {.device = gpu(0)}).run()[0].tensor, Tensor::from(expected, {2, kWidth}));
}

TEST_F(RowTest, RowsThatAreNotFinite) {
  for (const int64_t width : {12, 70000}) {
    // All -inf; ignored, with a NaN; a NaN; an infinity; -inf but for two; far below zero.
    const Tensor values = test::random_tensor({6, width}, 1);
    const auto row = [&](int64_t i) { return values.values<float>().subspan(i * width, width); };
    std::ranges::fill(row(0), -INFINITY);
    row(1)[3] = row(2)[3] = NAN;
    row(3)[5] = INFINITY;
    std::ranges::fill(row(4).first(width - 2), -INFINITY);
    for (float& value : row(5)) value -= 300;
    const Node x = variable("x", values);
    const Node loss = softmaxcrossentropy_sparse_op(x, classes(6, width));
    const std::vector nodes{loss, gradients(loss, {x}).front(), softmax_op(x), log_softmax_op(x)};
    const auto results = [&](Device device) { return Executor(nodes, {.device = device}).run(); };
    const std::vector<Result> actual = results(gpu(0));
    const std::vector<Result> expected = results(cpu());
    for (size_t i = 0; i < nodes.size(); ++i) {
      const auto agree = [](double a, double b) {
        return std::isfinite(b) ? std::fabs(a - b) <= 1e-5 * (1 + std::fabs(b)) : a == b || (a != a && b != b);
      };
      EXPECT_TRUE(std::ranges::equal(test::elements_of(actual[i].tensor), test::elements_of(expected[i].tensor), agree))
          << "result " << i << " at width " << width;
    }
  }
}

}  // namespace
}  // namespace hetu
