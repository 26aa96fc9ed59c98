// The stand-ins must lag, and must catch what NVIDIA's documentation forbids.
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <thread>

namespace {

constexpr size_t kBytes = 4096;

class StandInTest : public testing::Test {
 protected:
  StandInTest() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    for (cudaStream_t* stream : {&first_, &second_}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    for (char** memory : {&a_, &b_, &workspace_}) cudaMalloc(reinterpret_cast<void**>(memory), kBytes);
  }

  cudaError_t download(cudaStream_t stream) {
    return cudaMemcpyAsync(host_.data(), a_, sizeof host_, cudaMemcpyDefault, stream);
  }

  /// b = a a, for matrices of 4 by 4. The algorithm is promised an alignment of 256 bytes.
  cublasStatus_t square(const void* a, size_t missing_bytes = 0) {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDescOpaque_t operation{};
    cublasLtMatrixLayoutOpaque_t layout{};
    cublasLtMatmulPreferenceOpaque_t preference{};
    cublasLtMatmulHeuristicResult_t chosen{};
    int found = 0;
    cublasLtCreate(&handle);
    cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, 4, 4, 4);
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kBytes, sizeof kBytes);
    cublasLtMatmulAlgoGetHeuristic(handle, &operation, &layout, &layout, &layout, &layout, &preference, 1, &chosen,
                                   &found);
    const float one = 1;
    const float zero = 0;
    return cublasLtMatmul(handle, &operation, &one, a, &layout, a, &layout, &zero, b_, &layout, b_, &layout,
                          &chosen.algo, workspace_, chosen.workspaceSize - missing_bytes, first_);
  }

  cudaStream_t first_ = nullptr;
  cudaStream_t second_ = nullptr;
  cudaEvent_t event_ = nullptr;
  char* a_ = nullptr;
  char* b_ = nullptr;
  char* workspace_ = nullptr;
  std::array<float, 4> host_{1, 1, 1, 1};
};

using StandInDeathTest = StandInTest;

TEST_F(StandInTest, WorkRunsOnlyOnceTheHostWaitsAndNewMemoryIsNan) {
  download(first_);
  EXPECT_EQ(cudaStreamQuery(first_), cudaErrorNotReady);
  EXPECT_EQ(cudaGetLastError(), cudaErrorNotReady);
  EXPECT_EQ(host_[0], 1);
  EXPECT_EQ(cudaStreamSynchronize(first_), cudaSuccess);
  EXPECT_TRUE(std::isnan(host_[0]));
}

TEST_F(StandInTest, AWaitPullsTheOtherStreamAlong) {
  cudaMemsetAsync(a_, 0, kBytes, first_);
  cudaEventRecord(event_, first_);
  cudaStreamWaitEvent(second_, event_);
  download(second_);
  cudaStreamSynchronize(second_);
  EXPECT_EQ(host_[0], 0);
}

TEST_F(StandInTest, AGraphRunsOnlyWhenItIsLaunched) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(first_, cudaStreamCaptureModeThreadLocal);
  cudaMemsetAsync(a_, 0, kBytes, first_);
  std::thread([] { EXPECT_EQ(cudaFree(nullptr), cudaSuccess); }).join();
  ASSERT_EQ(cudaStreamEndCapture(first_, &graph), cudaSuccess);
  download(first_);
  cudaStreamSynchronize(first_);
  EXPECT_TRUE(std::isnan(host_[0]));
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, first_);
  download(first_);
  cudaStreamSynchronize(first_);
  EXPECT_EQ(host_[0], 0);
}

TEST_F(StandInTest, CallsThatAreIllegalDuringACaptureInvalidateIt) {
  void* memory = nullptr;
  cudaEventRecord(event_, second_);
  const std::array<std::function<cudaError_t()>, 5> calls{[&] { return cudaStreamSynchronize(first_); },
                                                          [&] { return cudaStreamQuery(first_); }, [&] {
    return cudaMalloc(&memory, 1);
  }, [&] { return cudaEventSynchronize(event_); }, [&] { return cudaStreamWaitEvent(first_, event_); }};
  for (const auto& call : calls) {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(first_, cudaStreamCaptureModeThreadLocal);
    EXPECT_NE(call(), cudaSuccess);
    EXPECT_EQ(cudaStreamEndCapture(first_, &graph), cudaErrorStreamCaptureInvalidated);
  }
  cudaGetLastError();
}

TEST_F(StandInTest, ARightMatmulIsTaken) {
  EXPECT_EQ(square(a_), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(cudaStreamSynchronize(first_), cudaSuccess);
}

TEST_F(StandInDeathTest, AMissingWait) {
  cudaEventRecord(event_, first_);
  cudaMemsetAsync(a_, 0, kBytes, first_);
  cudaStreamWaitEvent(second_, event_);
  EXPECT_DEATH(download(second_), "a race: it reads what cudaMemsetAsync on another stream writes");
}

TEST_F(StandInDeathTest, AnEventThatWasNeverRecorded) {
  EXPECT_DEATH(cudaStreamWaitEvent(first_, event_), "never recorded");
}

TEST_F(StandInDeathTest, PointersOfTheWrongSide) {
  EXPECT_DEATH(square(host_.data()), "A is a host pointer");
  EXPECT_DEATH(*static_cast<volatile char*>(a_) = 1, "AddressSanitizer");
}

TEST_F(StandInDeathTest, Misalignment) { EXPECT_DEATH(square(a_ + 16), "A is not aligned to 256 bytes"); }

TEST_F(StandInDeathTest, AShortWorkspace) {
  EXPECT_DEATH(square(a_, 1), "workspace is shorter");
  workspace_ += kBytes - 256;
  EXPECT_DEATH(square(a_), "pass the end of an allocation");
}

TEST_F(StandInDeathTest, AnOutputThatOverlapsAnInput) { EXPECT_DEATH(square(b_), "overlaps"); }

TEST_F(StandInDeathTest, UseAfterFree) {
  cudaMemsetAsync(b_, 0, kBytes, first_);
  EXPECT_DEATH(cudaFree(b_), "while cudaMemsetAsync may still use it");
  cudaFree(a_);
  EXPECT_DEATH(download(first_), "after it was freed");
  cudaEventDestroy(event_);
  EXPECT_DEATH(cudaEventRecord(event_, first_), "has been destroyed");
}

TEST_F(StandInDeathTest, AHostFunctionThatCallsCuda) {
  const auto call = [&] {
    cudaLaunchHostFunc(first_, [](void*) { cudaFree(nullptr); }, nullptr);
    cudaStreamSynchronize(first_);
  };
  EXPECT_DEATH(call(), "a host function may not call CUDA");
}

}  // namespace
