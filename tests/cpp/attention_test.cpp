// Attention as a C++ program meets it, and the random numbers of its dropout.
#include <cmath>

#include "core/philox.h"
#include "cpu/simd/random_routines.h"
#include "support.h"

namespace hetu::test {
namespace {

TEST(AttentionTest, EqualScoresAverageTheValuesSeen) {
  const Node q = placeholder("q");
  const Node v = placeholder("v");
  Executor executor({attention_op(q * 0, v, v, {}, true)});
  const Tensor values = Tensor::from<float>({2, 4, 9}, {1, 1, 3, 1});
  const Tensor out = executor.run("default", {{q, random_tensor({1, 2, 2, 1}, 1)}, {v, values}}).front().tensor;
  EXPECT_TRUE(close(out, Tensor::from<float>({3, 5, 3, 5}, {1, 2, 2, 1}), 1e-6));
}

TEST(AttentionTest, RotaryTurnsTheFirstPairByItsPosition) {
  const Node x = placeholder("x", DType::Float64);
  Executor executor({rotary_op(x, {}, 2)});
  const Tensor out = executor.run("default", {{x, Tensor::from<double>({1, 0, 1, 0}, {2, 2})}}).front().tensor;
  EXPECT_TRUE(close(out, Tensor::from<double>({std::cos(2), std::sin(2), std::cos(3), std::sin(3)}, {2, 2}), 1e-14));
}

TEST(AttentionTest, EveryLevelDrawsWhatTheSequenceDoes) {
  const RandomSequence sequence(7, RandomUse::Node, 3, (uint64_t{5} << 32) + 11);
  constexpr size_t kBegin = 12;
  constexpr size_t kEnd = 203;
  std::vector<float> expected(kEnd + 5, -1);
  for (size_t i = kBegin; i < kEnd; ++i) expected[i] = unit_interval(sequence.block(i / 4)[i % 4]);
  for (const char* name : {"baseline", "avx2", "avx512"}) {
    const ScopedEnvironment level("HETU_SIMD", name);
    std::vector<float> draws(expected.size(), -1);
    simd::random_routines().uniform(draws.data() + kBegin, sequence.key(), sequence.step(), {kBegin, kEnd});
    EXPECT_EQ(draws, expected) << name;
  }
}

}  // namespace
}  // namespace hetu::test
