// The generated reductions, and the norms, pooling and padding that images need, against the CPU.
#include <algorithm>
#include <cmath>

#include "comparison.h"

namespace hetu {
namespace {

using test::count_steps;

class ReductionTest : public GpuComparison {
 protected:
  Node batch_norm(const Node& x) {
    const int64_t channels = x.type()->shape[1];
    return batch_normalization_op(x, random({channels}), random({channels}));
  }

  Node channels_last(const Shape& shape, double center = 0) {
    return transpose_op(random({shape[0], shape[2], shape[3], shape[1]}, center), {0, 3, 1, 2});
  }

  static Tensor on(Device device, const Node& y) {
    return Executor({y}, {.device = device}).run(Executor::kDefaultGroup, {}, {.training = true})[0].tensor;
  }
};

TEST_F(ReductionTest, SumsAndMaximaInEveryShapeOfBlock) {
  const std::vector<std::pair<Shape, Shape>> cases{{{1100, 72}, {0}}, {{3, 2400}, {0}}, {{70, 8}, {1}},
                                                   {{2, 40000}, {1}}, {{9000, 4}, {0}}, {{3, 40, 8}, {0, 2}}};
  for (const auto& [shape, axes] : cases) {
    const Node x = random(shape);
    compare({reduce_sum_op(x, axes), reduce_max_op(x - 9.0, axes)});
  }
}

TEST_F(ReductionTest, AMaximumKeepsNan) {
  const Node x = log_op(random({2100, 4}, 3));
  const std::vector<double> expected = test::elements_of(on(cpu(), reduce_max_op(x, {0})));
  const std::vector<double> actual = test::elements_of(on(gpu(0), reduce_max_op(x, {0})));
  ASSERT_TRUE(std::ranges::any_of(expected, [](double value) { return std::isnan(value); }));
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(std::isnan(actual[i]), std::isnan(expected[i]));
}

TEST_F(ReductionTest, AProgramEndsInSeveralTotalsAndStoresItsResult) {
  const Node x = random({700, 24});
  const Node odd = slice_op(random({700, 27}), {0, 1}, {-1, 24});
  const Node y = tanh_op(x * odd + random({24})) * random({700, 1});
  const std::vector<Node> nodes{y, reduce_sum_op(y, {0}), reduce_max_op(y * y, {0}), reduce_sum_op(x, {0})};
  const Explanation plan = explain(nodes);
  EXPECT_EQ(count_steps(plan, "elementwise_reduction"), 1) << plan.str();
  EXPECT_EQ(count_steps(plan, "sum") + count_steps(plan, "max"), 0) << plan.str();
  compare(nodes);
}

TEST_F(ReductionTest, TotalsOfAnotherShapeHaveAStepOfTheirOwn) {
  const Node y = random({40, 32}) * random({40, 32});
  compare({reduce_sum_op(y, {0}), reduce_sum_op(y, {1})});
}

TEST_F(ReductionTest, HalfPrecisionIsReadDirectlyAndTermsKeepTheirRounding) {
  for (const DType half : {DType::Float16, DType::BFloat16}) {
    const Node rounded = cast_op(cast_op(random({300, 16}) * 3.0, half), DType::Float32);
    compare({reduce_sum_op(rounded, {0})});
    dtype_ = half;
    const Node sum = reduce_sum_op(cast_op(random({300, 16}), DType::Float32), {0});
    EXPECT_TRUE(
        std::ranges::none_of(explain({sum}).steps, [](const auto& s) { return s.starts_with("copy f32[300,16]"); }));
    compare({sum});
    dtype_ = DType::Float32;
  }
}

TEST_F(ReductionTest, BatchNormInBothLayouts) {
  compare_with_gradients(relu_op(batch_norm(channels_last({5, 16, 23, 21}, 3))));
  compare_with_gradients(relu_op(batch_norm(random({3, 5, 4, 8}, 3)) + random({3, 5, 4, 8})));
}

TEST_F(ReductionTest, ALargeMeanOrAFirstOutlierCostsBatchNormNoAccuracy) {
  constexpr int64_t kRows = 5000;
  const Tensor values = test::random_tensor({kRows, 4}, 1);
  const std::span<float> x = values.values<float>();
  for (int64_t row = 0; row < kRows; ++row) x[static_cast<size_t>(4 * row)] += 1000;
  x[1] = 1e4;
  const auto normalised = [&](DType dtype) {
    const auto given = [&](const Tensor& tensor) { return variable("x", tensor, true, dtype); };
    return batch_normalization_op(given(values), given(Tensor::full({4}, 1)), given(Tensor::full({4}, 0)));
  };
  const std::vector<double> actual = test::elements_of(on(gpu(0), normalised(DType::Float32)));
  const std::vector<double> expected = test::elements_of(on(cpu(), normalised(DType::Float64)));
  // The mean itself is rounded, to 6e-5.
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], i % 4 == 0 ? 2e-4 : 5e-5) << i;
}

TEST_F(ReductionTest, GroupNorm) {
  for (const Node& x : {channels_last({2, 12, 5, 7}, 3), random({2, 12, 3, 4}, 3)})
    compare_with_gradients(sigmoid_op(group_normalization_op(x, random({12}), random({12}), 3)));
}

TEST_F(ReductionTest, PoolingInEveryPrecision) {
  const PoolOptions window{.kernel = 3, .padding = 1, .stride = 2};
  for (const std::optional<DType> amp : {std::optional<DType>(), {DType::BFloat16}, {DType::Float16}}) {
    amp_ = amp;
    // Whole numbers, so that both devices meet the same ties.
    const auto whole = [&](const Shape& shape) { return round_op(random(shape)); };
    const Node x = conv2d_op(whole({2, 8, 7, 6}), whole({8, 8, 1, 1}));
    const Node upstream = random({2, 8, 4, 3});
    for (const Node& y : {max_pool2d_op(x, window), avg_pool2d_op(x, window)})
      compare({y, gradients({y}, {x}, {upstream})[0]});
  }
  amp_.reset();
  compare_with_gradients(max_pool2d_op(random({1, 8, 18, 18}), {.kernel = 17}));
  compare_with_gradients(avg_pool2d_op(random({2, 8, 5, 5}), {.kernel = 5}));
  compare_with_gradients(max_pool2d_op(random({1, 8, 9, 9}), {.kernel = 2, .stride = 3}));
}

TEST_F(ReductionTest, AFirstLayersChannelsArePadded) {
  amp_ = DType::BFloat16;
  for (const int64_t stride : {1, 2}) {
    const Node y = conv2d_op(random({2, 3, 9, 9}), random({8, 3, 3, 3}), {.stride = stride});
    const std::vector<Node> nodes = with_gradients(y);
    EXPECT_TRUE(says(explain(nodes), "conv_data_gradient", stride == 2 ? "bf16[2,4,9,9]" : "bf16[2,8,9,9]"));
    compare(nodes);
  }
}

}  // namespace
}  // namespace hetu
