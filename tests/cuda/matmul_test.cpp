// What products take over from their neighbours under mixed precision, and how they are padded.
#include <algorithm>
#include <cmath>

#include "comparison.h"

namespace hetu {
namespace {

using test::count_steps;

class MatmulTest : public GpuComparison {
 protected:
  MatmulTest() { amp_ = DType::BFloat16; }

  Node dense(const Node& x, int64_t inputs, int64_t outputs, bool transposed = false) {
    const double deviation = 1 / std::sqrt(static_cast<double>(inputs));
    const Node weight = transposed ? transpose_op(random({outputs, inputs}) * deviation, {1, 0})
                                   : random({inputs, outputs}) * deviation;
    return matmul_op(x, weight) + random({outputs});
  }

  /// The steps that write a tensor of `type`, by anything but a product.
  static int64_t others_of(const Explanation& plan, const std::string& type) {
    return std::ranges::count_if(plan.steps, [&](const std::string& step) {
      return !step.starts_with("matmul ") && step.find(type + " on ") != std::string::npos;
    });
  }
};

TEST_F(MatmulTest, AGeluItsGradientAndThoseOfTheBiasesAreEpilogues) {
  for (const bool transposed : {false, true}) {
    amp_ = transposed ? DType::Float16 : DType::BFloat16;
    const Node y = dense(gelu_op(dense(random({11, 16}), 16, 40, transposed), true), 40, 8, transposed);
    for (const std::vector<Node>& nodes : {with_gradients(y), {y}}) {
      const Explanation plan = explain(nodes);
      EXPECT_TRUE(says(plan, "matmul", " by cuBLASLt,"));
      EXPECT_EQ(others_of(plan, "[11,40]"), 0) << plan.str();
      EXPECT_EQ(count_steps(plan, "sum"), 0) << plan.str();
      compare(nodes, 2);
    }
  }
}

TEST_F(MatmulTest, OnlyTheTanhFormIsTakenForAGelu) {
  amp_ = DType::Float16;
  const auto is_folded = [&](const auto& activation) {
    const std::vector<Node> nodes = with_gradients(dense(activation(dense(random({11, 16}), 16, 40)), 40, 8));
    compare(nodes);
    return others_of(explain(nodes), "[11,40]") == 0;
  };
  const auto spelt = [](const Node& x, double cubic) {
    return x * 0.5 * (tanh_op((x + x * x * x * cubic) * 0.7978845608) + 1.0);
  };
  EXPECT_TRUE(is_folded([&](const Node& x) { return spelt(x, 0.044715); }));
  EXPECT_FALSE(is_folded([&](const Node& x) { return spelt(x, 0.0448); }));
  EXPECT_FALSE(is_folded([](const Node& x) { return gelu_op(x, false); }));
  EXPECT_FALSE(is_folded([](const Node& x) { return fast_gelu_op(x); }));
  EXPECT_FALSE(is_folded([](const Node& x) { return gelu_op(x, true) + x; }));
}

TEST_F(MatmulTest, AGeluOfRowsThatAreNoVectorsIsALaunchOfItsOwn) {
  const std::vector<Node> nodes = with_gradients(dense(gelu_op(dense(random({11, 16}), 16, 13), true), 13, 8));
  EXPECT_NE(explain(nodes).str().find("(then a GELU)"), std::string::npos);
  compare(nodes);
}

TEST_F(MatmulTest, LargeProductsArePaddedToVectors) {
  for (const bool transposed : {false, true}) {
    const std::vector<Node> nodes = with_gradients(tanh_op(dense(random({400, 384}), 384, 509, transposed)));
    const Explanation plan = explain(nodes);
    EXPECT_EQ(plan.str().find("matmul bf16[400,509]"), std::string::npos);
    EXPECT_NE(plan.str().find("matmul bf16[400,512]"), std::string::npos) << plan.str();
    compare(nodes, 2);
  }
  EXPECT_EQ(count_steps(explain({dense(random({9, 13}), 13, 5)}), "embed"), 0);
}

TEST_F(MatmulTest, AFloat32AddendAndResultNeedNoCast) {
  const Node y = random({11, 24}) + matmul_op(random({11, 16}), random({16, 24}));
  const Explanation plan = explain({y});
  EXPECT_TRUE(says(plan, "matmul", "f32[11,24]"));
  EXPECT_EQ(others_of(plan, "bf16[11,24]"), 0) << plan.str();
  compare({y}, 2);
}

TEST_F(MatmulTest, ProductsWriteStraightIntoAConcatenation) {
  amp_.reset();
  const auto joined = [&](int64_t width) {
    const Node first = relu_op(dense(random({7, 5}), 5, width));
    return tanh_op(concatenate_op({first, dense(random({7, 3}), 3, 8)}, 1));
  };
  EXPECT_EQ(count_steps(explain({joined(12)}), "concat"), 0);
  EXPECT_EQ(count_steps(explain({joined(5)}), "concat"), 1);
  for (const int64_t width : {12, 5}) compare_with_gradients(joined(width));
}

}  // namespace
}  // namespace hetu
