// Lookups, bags and row-sparse updates of many tables, against the CPU.
#include "comparison.h"

namespace hetu {
namespace {

using test::count_steps;

class TableTest : public GpuComparison {
 protected:
  /// Four bags, of which the second is empty.
  Node ragged_bags(int64_t rows, int64_t count, int64_t width, bool weighted) {
    const Node offsets = variable("offsets", Tensor::from(std::vector<int64_t>{0, 3, 3, 5}, {4}), false);
    return embedding_bag_op(random({rows, width}), ids(count, rows), offsets,
                            {.weights = weighted ? random({count}) : Node(), .padding_id = 1});
  }

  Node loss_of(const std::vector<Node>& parts) {
    const Node joined = concatenate_op(parts, 1);
    const Node y = tanh_op(matmul_op(joined, random({joined.type()->shape[1], 8}) * 0.01));
    return reduce_mean_op(y * y, {0, 1});
  }
};

TEST_F(TableTest, BagsOfManyTablesShareTheirSteps) {
  for (const bool weighted : {false, true}) {
    for (const std::optional<DType> amp : {std::optional<DType>(), {DType::BFloat16}}) {
      amp_ = amp;
      const int64_t width = weighted ? 5 : 16;
      const Node loss = loss_of({ragged_bags(7, 300, width, weighted), ragged_bags(90, 20, width, weighted),
                                 ragged_bags(3, 64, width, weighted)});
      const std::vector<Node> nodes{loss, SGDOptimizer(amp ? 1e-4 : 0.1).minimize(loss)};
      const Explanation plan = explain(nodes);
      EXPECT_EQ(count_steps(plan, "sum_bags"), 1) << plan.str();
      EXPECT_EQ(count_steps(plan, "update_rows"), 1) << plan.str();
      compare(nodes, 3);
    }
  }
}

TEST_F(TableTest, MoreTablesThanOneLaunchHolds) {
  dtype_ = DType::Float64;
  std::vector<Node> rows;
  rows.reserve(40);
  for (int64_t table = 0; table < 40; ++table)
    rows.push_back(embedding_lookup_op(random({table + 2, table % 10 == 0 ? 3 : 4}), ids(6, table + 2)));
  const Node loss = loss_of(rows);
  const std::vector<Node> nodes{loss, AdamOptimizer(0.1).minimize(loss)};
  const Explanation plan = explain(nodes);
  EXPECT_EQ(count_steps(plan, "gather_rows"), 2) << plan.str();
  EXPECT_EQ(count_steps(plan, "update_rows"), 3) << plan.str();
  compare(nodes, 3);
}

TEST_F(TableTest, ALookupThatFollowsAnotherHasItsOwnStep) {
  const Node mapped = embedding_lookup_op(ids(9, 5), ids(12, 9));
  const std::vector<Node> nodes{embedding_lookup_op(random({5, 4}), mapped) +
                                embedding_lookup_op(random({7, 4}), ids(12, 7))};
  EXPECT_EQ(count_steps(explain(nodes), "gather_rows"), 2);
  compare(nodes);
}

}  // namespace
}  // namespace hetu
