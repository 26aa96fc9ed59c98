#include "driver/compiler.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "hetu/core/error.h"
#include "kernels/fused_source.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

/// One program with every row of the elementwise table, and an input of each kind.
std::string source_with_everything(DType dtype) {
  Program program{.inputs = 3, .constants = {0.5}};
  for (int function = 0; function < static_cast<int>(Elementwise::Count); ++function) {
    program.operations.push_back({static_cast<Elementwise>(function), {3 + function, function % 3, 2}});
  }
  program.outputs = {0, program.first_operation() + static_cast<int>(program.operations.size()) - 1};
  return gpu_kernels::fused_source(program, {dtype, {Reading::Contiguous, Reading::Uniform, Reading::Strided}, 3});
}

class CompilerTest : public testing::Test {
 protected:
  void SetUp() override {
    folder_ = fs::path(testing::TempDir()) / message("hetu-kernels-{}", getpid());
    setenv("HETU_CACHE_DIR", folder_.c_str(), 1);
  }

  void TearDown() override { fs::remove_all(folder_); }

  fs::path only_cached_file() const {
    const std::vector<fs::directory_entry> files(fs::directory_iterator(folder_ / "kernels"), {});
    EXPECT_EQ(files.size(), 1U);
    return files.at(0);
  }

  fs::path folder_;
};

TEST_F(CompilerTest, EveryFormulaBecomesMachineCode) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int capability : {80, 90}) {
      EXPECT_TRUE(cuda::compile_kernel(source_with_everything(dtype), capability).starts_with("\177ELF"));
    }
  }
}

TEST_F(CompilerTest, AGpuNewerThanTheCompilerGetsPtx) {
  EXPECT_NE(cuda::compile_kernel(source_with_everything(DType::Float32), 990).find(".entry fused"), std::string::npos);
}

TEST_F(CompilerTest, TheCacheIsReusedUnlessItIsDamaged) {
  const std::string source = source_with_everything(DType::Float32);
  const std::string code = cuda::compile_kernel(source, 90);
  const fs::path file = only_cached_file();
  const auto size = fs::file_size(file);
  const fs::file_time_type long_ago = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, long_ago);
  EXPECT_EQ(cuda::compile_kernel(source, 90), code);
  EXPECT_EQ(fs::last_write_time(file), long_ago);

  fs::resize_file(file, size - 1);
  EXPECT_EQ(cuda::compile_kernel(source, 90), code);
  EXPECT_EQ(fs::file_size(only_cached_file()), size);
}

TEST_F(CompilerTest, ACacheThatCannotBeWrittenIsNoError) {
  setenv("HETU_CACHE_DIR", "/dev/null/cache", 1);
  EXPECT_FALSE(cuda::compile_kernel(source_with_everything(DType::Float32), 90).empty());
}

TEST_F(CompilerTest, AnErrorCarriesTheCompilersLog) {
  try {
    cuda::compile_kernel("__global__ void fused() { misspelt(); }", 90);
    FAIL() << "it compiled";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("misspelt"), std::string::npos);
  }
}

}  // namespace
}  // namespace hetu
