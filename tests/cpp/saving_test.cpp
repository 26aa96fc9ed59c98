// Weights from files, as a C++ program loads them.
#include <unistd.h>

#include <fstream>

#include "support.h"

namespace hetu::test {
namespace {

class SavingTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  const std::filesystem::path folder = testing::TempDir() + message("hetu-saving-{}", ::getpid());
};

TEST_F(SavingTest, ShardsLoadByTheirFolderAndTheNamesAreReported) {
  save_tensors(folder / "1.safetensors", {{"w", Tensor::full({1}, 1.5, DType::BFloat16)}}, {});
  save_tensors(folder / "2.safetensors", {{"extra", Tensor::full({1}, 0)}}, {});
  std::ofstream(folder / "model.safetensors.index.json")
      << R"({"weight_map": {"w": "1.safetensors", "extra": "2.safetensors"}})";
  Executor executor({init::zeros({1}, {"w"}), init::zeros({1}, {"b"})});
  EXPECT_TRUE(refused([&] { executor.load_state_dict(folder); }, ErrorKind::Value, "extra"));
  const IncompatibleKeys keys = executor.load_state_dict(folder, false);
  EXPECT_EQ(keys.missing, std::vector<std::string>{"b"});
  EXPECT_EQ(keys.unexpected, std::vector<std::string>{"extra"});
  EXPECT_EQ(executor.state_dict().at("w").item(), 1.5);
  EXPECT_EQ(read_weights(folder).first.size(), 2U);
  EXPECT_TRUE(refused([&] { executor.load_state_dict({{"x", Tensor::full({1}, 0)}}, false); }, ErrorKind::Value,
                      "none of its names"));
}

TEST_F(SavingTest, NamesakesThatAreMadeInAnotherOrderAreRefused) {
  const auto build = [](size_t first) {
    const std::vector<Node> weights{init::ones({1}), init::ones({1})};
    return Executor({placeholder("a") * weights[first], placeholder("b") * weights[1 - first]});
  };
  build(0).save_checkpoint(folder / "c");
  build(0).load_checkpoint(folder / "c");
  EXPECT_TRUE(refused([&] { build(1).load_checkpoint(folder / "c"); }, ErrorKind::Value, "distinct names"));
}

}  // namespace
}  // namespace hetu::test
