// The arena, views, and what the passes make of a graph.
#include <map>
#include <random>

#include "backend/view.h"
#include "compile/schedule/arena_planner.h"
#include "core/memory_pool.h"
#include "support.h"

namespace hetu::test {
namespace {

TEST(ArenaPlannerTest, LiveBlocksNeverOverlapAndAllSpaceComesBack) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    std::mt19937_64 random(seed);
    ArenaPlanner arena;
    std::map<size_t, size_t> live;
    for (int turn = 0; turn < 1000; ++turn) {
      if (!live.empty() && random() % 100 < 48) {
        const auto block = std::next(live.begin(), static_cast<int64_t>(random() % live.size()));
        arena.give_back(block->first, block->second);
        live.erase(block);
        continue;
      }
      const size_t bytes = 1 + random() % 5000;
      const size_t offset = arena.take(bytes);
      const auto after = live.lower_bound(offset);
      ASSERT_EQ(offset % kAlignment, 0U);
      ASSERT_LE(offset + bytes, after == live.end() ? arena.size() : after->first);
      ASSERT_TRUE(after == live.begin() || std::prev(after)->first + std::prev(after)->second <= offset);
      live[offset] = bytes;
    }
    for (const auto& [offset, bytes] : live) arena.give_back(offset, bytes);
    EXPECT_EQ(arena.take(arena.size()), 0U) << "gaps were not merged for the seed " << seed;
  }
}

TEST(ArenaPlannerTest, TakesTheGapThatFitsBest) {
  ArenaPlanner arena;
  const size_t wide = arena.take(1024);
  arena.take(64);
  const size_t narrow = arena.take(256);
  arena.take(64);
  arena.give_back(wide, 1024);
  arena.give_back(narrow, 256);
  EXPECT_EQ(arena.take(200), narrow);
  EXPECT_EQ(arena.take(512), wide);
  EXPECT_EQ(arena.take(512), wide + 512);
  EXPECT_EQ(arena.size(), 1408U);
}

TEST(ArenaPlannerTest, GrowsFromAGapAtItsEndAndNotForNothing) {
  ArenaPlanner arena;
  arena.take(64);
  arena.give_back(arena.take(128), 128);
  arena.give_back(arena.take(0), 0);
  EXPECT_EQ(arena.take(256), 64U);
  EXPECT_EQ(arena.size(), 320U);
  EXPECT_TRUE(refused([&] { arena.take(size_t{1} << 60); }, ErrorKind::Memory));
}

View view_of(const Shape& shape, const Shape& strides) { return {{DType::Float32, shape}, strides}; }

std::string form_of(const Shape& shape, const Shape& strides) {
  const std::optional<MatrixForm> form = matrix_form(view_of(shape, strides));
  return form ? message("{} {} apart", form->transposed ? "columns" : "rows", form->leading) : "none";
}

TEST(ViewTest, BlasTakesRowsOrColumnsThatAreContiguousAndApart) {
  EXPECT_EQ(form_of({3, 4}, {4, 1}), "rows 4 apart");
  EXPECT_EQ(form_of({3, 4}, {10, 1}), "rows 10 apart");
  EXPECT_EQ(form_of({3, 4}, {1, 3}), "columns 3 apart");
  EXPECT_EQ(form_of({5, 3, 4}, {0, 4, 1}), "rows 4 apart");
  EXPECT_EQ(form_of({1, 4}, {0, 1}), "rows 4 apart");
  EXPECT_EQ(form_of({1, 4}, {0, 7}), "columns 7 apart");
  for (const Shape& strides : {Shape{0, 1}, Shape{8, 2}, Shape{-4, 1}, Shape{4, -1}, Shape{2, 1}}) {
    EXPECT_EQ(form_of({3, 4}, strides), "none") << strides.str();
  }
}

std::string layouts_of(const Shape& shape, const Shape& strides) {
  const auto mark = [&](Layout layout, const char* name) {
    return std::string(has_layout(view_of(shape, strides), layout) ? name : "");
  };
  return mark(Layout::RowMajor, "row-major ") + mark(Layout::ChannelsLast, "channels-last ") +
         mark(Layout::Compact, "compact");
}

TEST(ViewTest, LayoutsFollowFromStrides) {
  const Shape images{2, 3, 4, 5};
  EXPECT_EQ(strides_for(images, Layout::ChannelsLast), (Shape{60, 1, 15, 3}));
  EXPECT_EQ(memory_order(view_of(images, {60, 1, 15, 3})), (Shape{0, 2, 3, 1}));
  EXPECT_EQ(layouts_of(images, {60, 20, 5, 1}), "row-major compact");
  EXPECT_EQ(layouts_of(images, {60, 1, 15, 3}), "channels-last compact");
  EXPECT_EQ(layouts_of(images, {1, 2, 6, 24}), "compact");
  EXPECT_EQ(layouts_of(images, {120, 20, 5, 1}), "");
  EXPECT_EQ(layouts_of(images, {0, 20, 5, 1}), "");
  EXPECT_EQ(layouts_of(images, {60, 20, 5, -1}), "");
}

TEST(ViewTest, TheStridesOfSingleAndEmptyAxesMeanNothing) {
  EXPECT_EQ(layouts_of({2, 1, 4, 5}, {20, 999, 5, 1}), "row-major channels-last compact");
  EXPECT_EQ(layouts_of({2, 0, 4, 5}, {7, 7, 7, 7}), "row-major channels-last compact");
  EXPECT_TRUE(view_of({1, 4}, {0, 1}).coincides_with(view_of({1, 4}, {4, 1})));
  EXPECT_FALSE(view_of({4, 4}, {1, 4}).coincides_with(view_of({4, 4}, {4, 1})));
}

constexpr int64_t kSide = 32;
constexpr size_t kMatrixBytes = kSide * kSide * sizeof(float);

class PassTest : public testing::Test {
 protected:
  Explanation plan(const std::vector<Node>& fetches, bool optimize = true) const {
    return Executor(fetches, {.optimize = optimize}).explain("default", {{x, Tensor::empty({kSide, kSide})}});
  }

  Node x = placeholder("x");
  Node w = init::ones({kSide, kSide});
  Node bias = init::ones({kSide});
};

TEST_F(PassTest, AnElementwiseExpressionIsOneStepWithNoIntermediates) {
  const Node y = tanh_op(x * 2 + bias) * sigmoid_op(x);
  EXPECT_EQ(plan({y}).steps.size(), 1U) << plan({y}).str();
  EXPECT_EQ(count_steps(plan({y}, false), "elementwise"), 5);
  // The arena holds only a few tiles for each thread.
  const Tensor tall = Tensor::empty({8192, kSide});
  EXPECT_LT(Executor({y}).explain("default", {{x, tall}}).arena_bytes, tall.bytes() / 2);
}

TEST_F(PassTest, AProductStartsFromWhatIsAddedToIt) {
  const Explanation folded = plan({matmul_op(x, w) + bias});
  EXPECT_EQ(folded.steps.size(), 1U) << folded.str();
  EXPECT_EQ(folded.flops, 2 * kSide * kSide * kSide);
  EXPECT_EQ(plan({matmul_op(x, w) + matmul_op(w, x)}).steps.size(), 2U);
  EXPECT_EQ(count_steps(plan({matmul_op(x, w) + bias}, false), "elementwise"), 1);
}

TEST_F(PassTest, AProductWithTwoUsesIsNotComputedTwice) {
  const Node product = matmul_op(x, w);
  EXPECT_EQ(count_steps(plan({product + bias, product}), "matmul"), 1);
}

TEST_F(PassTest, ViewsCostNoStep) {
  const Node left = slice_op(transpose_op(array_reshape_op(x, {kSide / 2, -1})), {4, 0}, {kSide, 8});
  const Node y = matmul_op(left, slice_op(w, {0, 0}, {8, -1}));
  for (const bool optimize : {true, false}) {
    EXPECT_EQ(plan({y}, optimize).steps.size(), 1U) << plan({y}, optimize).str();
    EXPECT_EQ(plan({broadcastto_op(bias, x) * transpose_op(transpose_op(x))}, optimize).steps.size(), 1U);
  }
}

TEST_F(PassTest, ALayoutThatKernelsCannotReadIsCopiedOnce) {
  const Node columns = transpose_op(x);
  const Explanation explanation = plan({softmax_op(columns), layer_normalization_op(columns, bias, bias)});
  EXPECT_EQ(count_steps(explanation, "copy"), 1) << explanation.str();
}

TEST_F(PassTest, EqualNodesAreMergedButRandomOnesAreNot) {
  EXPECT_EQ(count_steps(plan({softmax_op(x) * softmax_op(x)}), "softmax"), 1);
  EXPECT_EQ(count_steps(plan({softmax_op(x) * softmax_op(x)}, false), "softmax"), 2);
  const Node loss = dropout_op(w, 0.5) * dropout_op(w, 0.5);
  EXPECT_EQ(count_steps(plan({SGDOptimizer().minimize(loss)}), "random_uniform"), 2);
}

TEST_F(PassTest, WhatIsConstantOrUnusedCostsNoStep) {
  EXPECT_EQ(plan({softmax_op(x * (oneslike_op(matmul_op(x, w)) * 3 - 2))}).steps.size(), 1U);
  // One product forward and one for the weights: the input's gradient is not wanted.
  EXPECT_EQ(count_steps(plan(gradients(tanh_op(matmul_op(x, w)), {w})), "matmul"), 2);
}

TEST_F(PassTest, AChainTakesTurnsInTwoBuffers) {
  Node y = x;
  for (int layer = 0; layer < 10; ++layer) y = cumsum_with_bias_op(y, 0);
  EXPECT_EQ(plan({y}).arena_bytes, 2 * kMatrixBytes);
  EXPECT_EQ(plan({y}, false).arena_bytes, 9 * kMatrixBytes);
}

TEST_F(PassTest, AnActivationOverwritesTheProductBeforeIt) {
  // The product of a column and a row dwarfs the scratch memory, whose size depends on the SIMD level.
  const Node product = matmul_op(array_reshape_op(x, {-1, 1}), array_reshape_op(bias, {1, -1}));
  EXPECT_LT(plan({softmax_op(relu_op(product))}).arena_bytes, 2 * kSide * kMatrixBytes);
}

TEST_F(PassTest, ASparseUpdateNeedsNoMemoryOfTheTablesSize) {
  // Less than a byte a row, though each thread has some scratch memory whatever the table.
  constexpr int64_t kRows = 1000000;
  const Node rows = embedding_lookup_op(init::ones({kRows, 8}), slice_op(x, {0, 0}, {1, 4}));
  EXPECT_LT(plan({AdamOptimizer().minimize(rows * rows)}).arena_bytes, size_t{kRows});
}

}  // namespace
}  // namespace hetu::test
