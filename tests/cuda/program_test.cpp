// Elementwise programs and their neighbours in half precision, against the CPU.
#include <algorithm>

#include "comparison.h"
#include "kernels/divider.h"

namespace hetu {
namespace {

class ProgramTest : public GpuComparison, public testing::WithParamInterface<DType> {
 protected:
  Node half(const Shape& shape) { return cast_op(random(shape), GetParam()); }

  /// The steps of `primitive` that every run takes.
  static int64_t steady_steps(const Explanation& plan, const std::string& primitive) {
    return std::ranges::count_if(plan.steps, [&](const std::string& step) {
      return step.starts_with(primitive) && step.find("only after") == std::string::npos;
    });
  }
};

TEST(DividerTest, GivesExactQuotients) {
  constexpr int64_t kLast = gpu_kernels::Divider::kLimit - 1;
  for (const int64_t divisor : std::vector<int64_t>{1, 2, 3, 7, 768, 50257, (1 << 30) + 1, kLast}) {
    const auto divider = gpu_kernels::Divider::by(divisor);
    const int64_t multiple = kLast / divisor * divisor;
    for (const int64_t dividend : {int64_t{0}, divisor - 1, divisor, multiple - 1, multiple, kLast})
      EXPECT_EQ(divider.quotient(static_cast<uint32_t>(dividend)), dividend / divisor);
  }
}

TEST_P(ProgramTest, PacksOfEveryKindOfOperand) {
  dtype_ = GetParam();
  for (const int64_t width : {24, 21}) {
    const Node shifted = slice_op(random({3, 5, width + 3}), {0, 0, 1}, {-1, -1, width});
    compare(
        {random({3, 5, width}) * shifted + random({width}) * random({3, 1, 1}) - transpose_op(random({width, 5, 3}))});
  }
}

TEST_P(ProgramTest, CopiesMovePacks) {
  for (const int64_t width : {16, 12}) {
    const Node rows = transpose_op(random({3, 5, width}), {1, 0, 2});
    compare({cast_op(rows, GetParam()), rows, concat_op(half({3, width}), half({3, 8}), 1)});
  }
}

TEST_P(ProgramTest, DropoutDrawsTheCpusNumbersInItsProgram) {
  amp_ = GetParam();
  const Node x = random({5, 8, 3});
  // The second lies in another order than its numbers.
  const std::vector nodes{dropout_op(x, 0.6) + dropout_op(x, 0.3), dropout_op(transpose_op(x), 0.5) * 2,
                          dropout_op(random({1027}), 0.9)};
  compare(nodes, 3);
  EXPECT_EQ(test::count_steps(explain(nodes), "random_uniform"), 0);
}

TEST_P(ProgramTest, RotaryPositionsAreOneStep) {
  for (const bool interleaved : {false, true}) {
    for (const int64_t width : {32, 6}) {
      const Node heads = transpose_op(random({2, 3, 5, width}), {0, 2, 1, 3});
      const Node far = constant_op(Tensor::from(std::vector<int64_t>{0, 1, 2, 7, 4000, 300000}, {2, 3}));
      amp_.reset();
      compare_with_gradients(rotary_op(heads, far, 0, 10000, interleaved));
      compare({rotary_op(transpose_op(random({width, 3})), {}, 2, 10000, interleaved)});
      amp_ = GetParam();
      const auto product = [&](const Node& x) { return batch_matmul_op(x, random({2, 5, width, width}) * 0.2); };
      const std::vector nodes = with_gradients(product(rotary_op(product(heads), {}, 0, 10000, interleaved)));
      compare(nodes);
      EXPECT_EQ(test::count_steps(explain(nodes), "rotate"), 2);
    }
  }
}

TEST_P(ProgramTest, OneStepMeasuresAllGradients) {
  amp_ = GetParam();
  Node loss = reduce_sum_op(tanh_op(random({20003})), {0});
  for (int term = 0; term < 130; ++term) loss = loss + reduce_sum_op(random({3}) * 0.1, {0});
  loss = loss + reduce_sum_op(matmul_op(random({4, 8}), random({8, 24})), {0, 1});
  const Node train = SGDOptimizer(1).minimize(loss, {}, {.clip_norm = 0.5});
  compare({train}, 2);
  EXPECT_EQ(test::count_steps(explain({train}), "sum_squares"), 1);
}

TEST_P(ProgramTest, PiecesStayInHalfPrecision) {
  amp_ = GetParam();
  const Node x = half({8, 16});
  const auto dense = [&](const Node& input, int64_t width) { return matmul_op(input, random({width, 16}) * 0.2); };
  const Node y = dense(pad_op(concat_op(dense(x, 16), dense(x, 16), 1), {0, 0}, {0, 8}, PadMode::Constant, 0.3), 40);
  compare_with_gradients(y);
  for (const std::string& step : explain({y}).steps) {
    EXPECT_FALSE(step.starts_with("concat f32") || step.starts_with("embed f32")) << step;
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, ProgramTest, testing::Values(DType::BFloat16, DType::Float16),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace hetu
