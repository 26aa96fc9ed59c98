// What NVIDIA's compilers make of the kernels that are generated for training steps in half precision.
#include <nvrtc.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <regex>

#include "comparison.h"
#include "core/environment.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

struct Compiled {
  std::string ptx;
  std::string report;  // of ptxas
};

Compiled compile(const std::string& source) {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "fused.cu", 0, nullptr, nullptr);
  const std::array options{"--gpu-architecture=sm_90", "--std=c++17", "--device-as-default-execution-space",
                           "--ptxas-options=-v", "--no-cache"};
  EXPECT_EQ(nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()), NVRTC_SUCCESS);
  const auto output = [&](auto size_of_it, auto read) {
    size_t size = 0;
    size_of_it(program, &size);
    std::string text(size, '\0');
    read(program, text.data());
    return text;
  };
  Compiled compiled{output(nvrtcGetPTXSize, nvrtcGetPTX), output(nvrtcGetProgramLogSize, nvrtcGetProgramLog)};
  nvrtcDestroyProgram(&program);
  return compiled;
}

/// It finds the sources in the kernel cache. A process compiles each only once, so this file's tests come first.
class MachineCodeTest : public GpuComparison {
 protected:
  MachineCodeTest() {
    amp_ = DType::BFloat16;
    setenv("HETU_CACHE_DIR", folder_.c_str(), 1);
  }

  void TearDown() override {
    setenv("HETU_CACHE_DIR", usual_folder_.c_str(), 1);
    fs::remove_all(folder_);
  }

  void expect_lean_kernels(const Node& loss) const {
    explain({AdamOptimizer().minimize(loss)});
    const std::regex wide_load(R"(ld\.(global\.)?(nc\.)?(v4\.[bfsu]32|v2\.[bfsu]64))");
    int rounding = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(folder_ / "kernels")) {
      // A line of options, the source, a digest and the code.
      std::ifstream stream(file.path(), std::ios::binary);
      const std::string text(std::istreambuf_iterator<char>(stream), {});
      const size_t begin = text.find('\n');
      const size_t code = text.find("\177ELF");
      if (code == std::string::npos) GTEST_SKIP() << "this GPU is newer than NVRTC, so the cache has only PTX";
      const std::string source = text.substr(begin, code - sizeof(size_t) - begin);
      const Compiled compiled = compile(source);
      EXPECT_TRUE(compiled.report.find(" 0 bytes stack frame, 0 bytes spill stores") != std::string::npos)
          << compiled.report << source;
      if (compiled.ptx.find("cvt.rn.bf16x2.f32") == std::string::npos) continue;
      ++rounding;
      EXPECT_TRUE(std::regex_search(compiled.ptx, wide_load)) << source;
      EXPECT_TRUE(compiled.ptx.find(".v4.", compiled.ptx.find("cvt.rn.bf16x2.f32")) != std::string::npos) << source;
    }
    EXPECT_GE(rounding, 2);
  }

 private:
  fs::path folder_ = fs::path(testing::TempDir()) / message("hetu-machine-code-{}", getpid());
  std::string usual_folder_{environment_variable("HETU_CACHE_DIR")};
};

TEST_F(MachineCodeTest, RowsOfATransformerMoveWidePacksAndDoNotSpill) {
  const auto dense = [&](const Node& x) { return matmul_op(x, random({256, 256})); };
  Node x = dense(random({128, 256}));
  x = x + dropout_op(dense(gelu_op(dense(x))), 0.9);
  x = layer_normalization_op(x, random({256}), random({256}));
  expect_lean_kernels(reduce_mean_op(softmaxcrossentropy_op(dense(x), softmax_op(random({128, 256}))), {0}));
}

TEST_F(MachineCodeTest, ImagesMoveWidePacksAndDoNotSpill) {
  const auto convolved = [&](const Node& x) { return conv2d_op(x, random({32, 32, 3, 3}), {.padding = 1}); };
  const Node x = convolved(random({8, 32, 8, 8}));
  const Node y = relu_op(batch_normalization_op(convolved(x), random({32}), random({32})) + x);
  expect_lean_kernels(reduce_mean_op(convolved(y), {0, 1, 2, 3}));
}

}  // namespace
}  // namespace hetu
