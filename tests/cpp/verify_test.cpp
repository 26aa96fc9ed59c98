// The verifier must catch the faults that a pass could make.
#include "compile/verify.h"

#include "graph/print.h"
#include "primitives/primitives.h"
#include "support.h"

namespace hetu::test {
namespace {

class VerifyTest : public testing::Test {
 protected:
  VerifyTest() : x_(feed(graph_, 0, {DType::Float32, {2, 3}})), y_(exp(x_)), z_(transpose(y_, {1, 0})) {}

  template <class Subject>
  static std::string complaint_about(const Subject& subject) {
    try {
      verify(subject);
    } catch (const std::logic_error& error) {
      return std::string(error.what()).substr(0, std::string_view(error.what()).find(':'));
    }
    return "";
  }

  Graph graph_;
  Value x_;
  Value y_;
  Value z_;
};

TEST_F(VerifyTest, AGraphPrintsALineForEachInstruction) {
  EXPECT_EQ(complaint_about(graph_), "");
  EXPECT_EQ(to_text(graph_),
            "%0 = feed() slot=0: f32[2,3] on cpu(0)\n"
            "%1 = Exp(%0): f32[2,3] on cpu(0)\n"
            "%2 = transpose(%1) permutation=[1,0]: f32[3,2] on cpu(0)\n");
}

TEST_F(VerifyTest, OrderIsChecked) {
  graph_.order.push_back(y_.producer);
  EXPECT_EQ(complaint_about(graph_), "an instruction must stand once");
  graph_.order = {x_.producer, z_.producer, y_.producer};
  EXPECT_EQ(complaint_about(graph_), "an input must be made before it is read");
}

TEST_F(VerifyTest, TypesAndTargetsAreChecked) {
  z_.producer->types[0].dtype = DType::Float64;
  EXPECT_EQ(complaint_about(graph_), "a view must keep its dtype");
  y_.producer->types[0].shape = {3, 2};
  EXPECT_EQ(complaint_about(graph_), "elementwise operands must have the type of their result");
  y_.producer->targets = {x_};
  EXPECT_EQ(complaint_about(graph_), "only state can be assigned");
}

TEST_F(VerifyTest, AScheduleKeepsToItsBuffers) {
  Schedule schedule;
  const View first = schedule.allocate(x_.type(), {3, 1}, cpu(), nullptr);
  const View second = schedule.copy(first, Layout::RowMajor, *y_.producer);
  EXPECT_EQ(complaint_about(schedule), "a buffer must be written before it is read");
  schedule.region_of(first).storage = Storage::Feed;
  EXPECT_EQ(complaint_about(schedule), "");
  schedule.first_commit = 1;
  schedule.region_of(second).storage = Storage::State;
  EXPECT_EQ(complaint_about(schedule), "only the commit may write state");
  schedule.tasks[0].inputs[0].offset = 1;
  EXPECT_EQ(complaint_about(schedule), "a view must lie within its buffer");
}

}  // namespace
}  // namespace hetu::test
