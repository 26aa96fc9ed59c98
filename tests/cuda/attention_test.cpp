// Which attention cuDNN gets, and the kernel for decoding.
#include <algorithm>
#include <cmath>

#include "comparison.h"

namespace hetu {
namespace {

using test::ScopedEnvironment;

class AttentionTest : public GpuComparison {
 protected:
  AttentionTest() { amp_ = DType::BFloat16; }

  Node attention(int64_t queries, int64_t keys, const Node& mask, bool causal, int64_t key_heads = 4) {
    const Shape shared{3, key_heads, keys, 16};
    return attention_op(random({3, 4, queries, 16}), random(shared), random(shared), mask, causal);
  }

  /// `added(i)` is its i-th element.
  template <class Added>
  static Node mask_of(const Shape& shape, const Added& added) {
    std::vector<float> values;
    while (std::ssize(values) < shape.elements()) values.push_back(static_cast<float>(added(std::ssize(values))));
    return variable("mask", Tensor::from(values, shape), false);
  }

  /// The samples show a middle part of their keys, all of them, and none.
  static Node padding(int64_t keys) {
    return mask_of({3, 1, 1, keys},
                   [=](int64_t i) { return (i >= 3 && i < keys / 2) || i / keys == 1 ? 0 : -HUGE_VAL; });
  }

  Explanation expect_cudnn(const Node& y) {
    const std::vector<Node> nodes = with_gradients(y);
    Explanation plan = explain(nodes);
    EXPECT_TRUE(says(plan, "attention", " by cuDNN"));
    EXPECT_TRUE(says(plan, "attention_gradient", " by cuDNN"));
    compare(nodes, 2);
    return plan;
  }

  void expect_fallback(const Node& y, const std::string& primitive, const std::string& reason) {
    const std::vector<Node> nodes = with_gradients(y);
    const Explanation plan = explain(nodes);
    EXPECT_TRUE(says(plan, primitive, " by Hetu"));
    EXPECT_TRUE(says({.steps = plan.fallbacks}, primitive, reason));
    compare(nodes);
  }

 private:
  ScopedEnvironment lenient_{"HETU_CUDA_FALLBACKS", "allow"};
};

TEST_F(AttentionTest, PaddingInFloat16) {
  amp_ = DType::Float16;
  expect_cudnn(attention(9, 21, padding(21), false));
}

TEST_F(AttentionTest, CausalPaddingWithSharedHeads) { expect_cudnn(attention(20, 20, padding(20), true, 2)); }

TEST_F(AttentionTest, AMaskForEachHeadAndQueryOverALongerPast) {
  const auto added = [](int64_t i) {
    return i / 13 % 5 == 2 || i % 7 == 0 ? -HUGE_VAL : -0.25 * static_cast<double>(i % 9);
  };
  expect_cudnn(attention(6, 13, mask_of({4, 6, 13}, added), true));
}

TEST_F(AttentionTest, EarlyQueriesThatSeeNoKey) { expect_cudnn(attention(12, 5, {}, true)); }

TEST_F(AttentionTest, ARowFarBelowZeroKeepsItsWeights) {
  const auto added = [](int64_t i) {
    if (i < 11) return -2048.0;
    return i % 11 > 6 ? -3e38 : 0;
  };
  expect_cudnn(attention(9, 11, mask_of({3, 1, 1, 11}, added), false));
}

TEST_F(AttentionTest, ABiasThatGrowsWithThePositionKeepsItsDigits) {
  const auto added = [](int64_t i) { return 700 + 0.35 * static_cast<double>(i); };
  expect_cudnn(attention(24, 24, mask_of({1, 1, 1, 24}, added), true));
}

TEST_F(AttentionTest, AHiddenKeyHasNoWeightBesideOnesThatAreFarBelowZero) {
  const std::vector added{-HUGE_VAL, -HUGE_VAL, -1e9, 0.0, 0.0, 0.0};
  const Node y = attention(6, 6, mask_of({1, 1, 1, 6}, [&](int64_t i) { return added[static_cast<size_t>(i)]; }), true);
  EXPECT_TRUE(says(explain({y}), "attention", " by cuDNN"));
  compare({y});
}

TEST_F(AttentionTest, HalfATileOfKeys) { expect_cudnn(attention(8, 64, {}, false)); }

TEST_F(AttentionTest, OperandsThatAreNotInVectorsAreCopied) {
  const Node keys = transpose_op(random({3, 4, 16, 9}), {0, 1, 3, 2});
  const Explanation plan = expect_cudnn(attention_op(random({3, 4, 9, 16}), keys, random({3, 4, 9, 16})));
  EXPECT_TRUE(says(plan, "attention", "(with aligned copies)"));
}

TEST_F(AttentionTest, OneProjectionIsReadAndItsGradientWrittenInPlace) {
  const Node qkv = array_reshape_op(matmul_op(random({40, 8}), random({8, 96}) * 0.3), {2, 20, 3, 2, 16});
  const auto part = [&](int64_t number) {
    return transpose_op(array_reshape_op(slice_op(qkv, {0, 0, number, 0, 0}, {-1, -1, 1, -1, -1}), {2, 20, 2, 16}),
                        {0, 2, 1, 3});
  };
  const Explanation plan = expect_cudnn(attention_op(part(0), part(1), part(2), {}, true));
  EXPECT_TRUE(says(plan, "attention_gradient", " by cuDNN,"));
  EXPECT_EQ(test::count_steps(plan, "concat"), 0) << plan.str();
}

// The values are the identity, so the output shows the weights, and the gradient of v shows those of the backward pass.
TEST_F(AttentionTest, DropoutFollowsTheSeedAndTheStepInBothPasses) {
  constexpr int64_t kSide = 16;
  const Shape shape{1, 1, kSide, kSide};
  const Node identity = mask_of(shape, [](int64_t i) { return i % (kSide + 1) == 0 ? 1 : 0; });
  const Node v = identity + random(shape) * 0.0;
  const Node y = attention_op(random(shape), random(shape), v, {}, false, {}, 0.75);
  const std::vector<Node> nodes{y, gradients({y}, {v}, {identity})[0]};
  EXPECT_TRUE(says(explain(nodes), "attention", " by cuDNN"));
  EXPECT_TRUE(says(explain(nodes), "attention_gradient", " by cuDNN"));
  const auto outputs = [&](uint64_t seed) {
    const Precision precision{.amp = amp_};
    Executor executor(nodes, {.device = gpu(0), .seed = seed, .precision = precision});
    const std::vector<double> weights = test::elements_of(Executor({y}, {.device = cpu()}).run()[0].tensor);
    std::vector<std::vector<double>> steps;
    for (int step = 0; step < 4; ++step) {
      const std::vector<Result> results = executor.run(Executor::kDefaultGroup, {}, {.training = true});
      const std::vector<double>& out = steps.emplace_back(test::elements_of(results[0].tensor));
      const std::vector<double> dv = test::elements_of(results[1].tensor);
      EXPECT_NEAR(static_cast<double>(std::ranges::count(out, 0.0)), kSide * kSide * 0.25, 28);
      for (size_t i = 0; i < out.size(); ++i) {
        EXPECT_NEAR(out[i], out[i] == 0 ? 0 : weights[i] / 0.75, 0.03 * out[i]);
        EXPECT_NEAR(dv[i % kSide * kSide + i / kSide], out[i], 0.02 * out[i]);
      }
      EXPECT_EQ(std::ranges::count(steps, out), 1);
    }
    return steps;
  };
  EXPECT_EQ(outputs(1), outputs(1));
  EXPECT_NE(outputs(1), outputs(2));
}

TEST_F(AttentionTest, DropoutWithPaddingAndSharedHeadsIsFinite) {
  const Shape shared{3, 2, 20, 16};
  const std::vector<Node> nodes =
      with_gradients(attention_op(random({3, 4, 20, 16}), random(shared), random(shared), padding(20), true, {}, 0.9));
  EXPECT_TRUE(says(explain(nodes), "attention_gradient", " by cuDNN"));
  Executor executor(nodes, {.device = gpu(0), .precision = {amp_}});
  for (const Result& result : executor.run(Executor::kDefaultGroup, {}, {.training = true})) {
    const std::vector<double> values = test::elements_of(result.tensor);
    EXPECT_TRUE(std::ranges::all_of(values, [](double value) { return std::isfinite(value); }));
    EXPECT_EQ(values.back(), 0) << "the last sample has no key";
  }
}

TEST_F(AttentionTest, WhatCudnnDoesNotGetSaysWhy) {
  const auto x = [&](int64_t width = 8) { return random({1, 2, 5, width}); };
  expect_fallback(attention_op(x(), x(), x(), random({5, 5}), false, {}, 0.9), "attention", "draws other numbers");
  expect_fallback(attention_op(x(9), x(9), x(9)), "attention", "multiples of 8");
  expect_fallback(attention(1, 7, {}, false), "attention_gradient", "one query");
  expect_fallback(attention(2, 9, padding(9), false), "attention_gradient", "a few masked queries");
  amp_.reset();
  expect_fallback(attention(5, 7, {}, false), "attention", "only f16 and bf16");
}

TEST_F(AttentionTest, FewQueriesSplitTheKeysInEveryPrecision) {
  const auto check = [&](int64_t heads, int64_t queries, int64_t keys, int64_t width, int64_t value_width,
                         bool masked) {
    const Node y = attention_op(random({3, heads, queries, width}), random({3, 1, keys, width}),
                                random({3, 1, keys, value_width}), masked ? padding(keys) : Node(), true);
    const Explanation plan = explain({y});
    EXPECT_TRUE(says(plan, "attention", "split keys"));
    EXPECT_TRUE(plan.fallbacks.empty());
    compare({y});
  };
  for (const std::optional<DType> amp : {std::optional(DType::BFloat16), {DType::Float16}, {}}) {
    amp_ = amp;
    check(10, 1, 300, 16, 24, true);
    check(2, 3, 130, 7, 5, false);
  }
  dtype_ = DType::Float64;
  check(1, 4, 3, 256, 256, false);
}

}  // namespace
}  // namespace hetu
