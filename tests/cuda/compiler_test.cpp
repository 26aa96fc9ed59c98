#include "driver/compiler.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "hetu/hetu.h"
#include "kernels/fused_source.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

/// One program with every function of its dtype, an input of each kind, and an output of each dtype.
std::string source_with_everything(DType dtype) {
#define HETU_FUNCTION(name, ...) Elementwise::name,
  const auto functions = is_floating(dtype) ? std::vector{HETU_ELEMENTWISE_TABLE(HETU_FUNCTION)}
                                            : std::vector{HETU_INTEGER_TABLE(HETU_FUNCTION)};
#undef HETU_FUNCTION
  const Node checked = placeholder("x");
  Program program{.dtype = dtype, .inputs = 3, .constants = {2}};
  int last = program.inputs;
  for (const Elementwise function : functions) {
    program.operations.push_back({function, {last, last % 3, 2}, is_floating(dtype) ? nullptr : &checked.data()});
    ++last;
  }
  using enum gpu_kernels::FusedForm::Access;
  gpu_kernels::FusedForm form{.operands = {{dtype}, {DType::Bool, Uniform}, {DType::Float16, Strided}},
                              .rank = 3,
                              .long_indices = dtype == DType::Float64};
  for (const DTypeInfo& output : kDTypes) {
    program.outputs.push_back(last);
    form.operands.push_back({output.dtype, is_half(output.dtype) ? Strided : Contiguous});
  }
  return gpu_kernels::fused_source(program, form);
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
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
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
