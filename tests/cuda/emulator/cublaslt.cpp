// The stand-ins for cuBLASLt's matmul and its heuristic. The descriptors are the real library's.
#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "data_types.h"
#include "handles.h"
#include "streams.h"

using namespace emulator;

namespace {

constexpr uint64_t kWantedWorkspace = 1024;
constexpr uint32_t kWorkspaceAlignment = 256;

constexpr auto kEpilogues = std::to_array<uint32_t>(
    {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS,
     CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS, CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
     CUBLASLT_EPILOGUE_DGELU, CUBLASLT_EPILOGUE_BGRADA, CUBLASLT_EPILOGUE_BGRADB});

// The formula of NVIDIA's manual. Its tanh may be the GPU's approximate one, which is good to about 11 bits.
constexpr double kGeluFactor = 0.7978845608028654;
constexpr double kGeluCubic = 0.044715;

double gelu_tanh(double x) {
  return std::round(std::tanh(kGeluFactor * (x + kGeluCubic * x * x * x)) * 0x1p13) * 0x1p-13;
}

double gelu_slope(double x) {
  const double t = gelu_tanh(x);
  return (1 + t + x * (1 - t * t) * kGeluFactor * (1 + 3 * kGeluCubic * x * x)) / 2;
}

template <class T, class Getter, class Descriptor, class Attribute>
T get(Getter getter, Descriptor descriptor, Attribute attribute) {
  T value{};
  size_t written = 0;
  expect(getter(descriptor, attribute, static_cast<void*>(&value), sizeof value, &written) == CUBLAS_STATUS_SUCCESS,
         "a descriptor is not valid");
  return value;
}

/// As (batch, rows, columns).
Array matrices(cublasLtMatrixLayout_t layout, const void* data) {
  const auto field = [&]<class T>(T, cublasLtMatrixLayoutAttribute_t attribute) {
    return static_cast<int64_t>(get<T>(cublasLtMatrixLayoutGetAttribute, layout, attribute));
  };
  expect(field(int32_t{}, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL, "only column order is emulated");
  return {
      dtype_from(static_cast<cudaDataType_t>(field(uint32_t{}, CUBLASLT_MATRIX_LAYOUT_TYPE))),
      {field(int32_t{}, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), field(uint64_t{}, CUBLASLT_MATRIX_LAYOUT_ROWS),
       field(uint64_t{}, CUBLASLT_MATRIX_LAYOUT_COLS)},
      {field(int64_t{}, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), 1, field(int64_t{}, CUBLASLT_MATRIX_LAYOUT_LD)},
      data};
}

/// D = epilogue(alpha op(A) op(B) + beta C)
struct Matmul {
  Matmul(cublasLtMatmulDesc_t description, std::array<Array, 4> stored) : c(stored[2]), d(stored[3]) {
    const auto field = [&]<class T>(T, cublasLtMatmulDescAttributes_t attribute) {
      return get<T>(cublasLtMatmulDescGetAttribute, description, attribute);
    };
    for (const Array& matrix : stored) spaced &= matrix.strides[2] >= matrix.extents[1];
    a = field(int32_t{}, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_N ? stored[0] : stored[0].permuted({0, 2, 1});
    b = field(int32_t{}, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_N ? stored[1] : stored[1].permuted({0, 2, 1});
    compute = static_cast<cublasComputeType_t>(field(int32_t{}, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE));
    scale = dtype_from(static_cast<cudaDataType_t>(field(int32_t{}, CUBLASLT_MATMUL_DESC_SCALE_TYPE)));
    epilogue = field(uint32_t{}, CUBLASLT_MATMUL_DESC_EPILOGUE);
    bias = {d.dtype, {d.extents[1]}, {1}, field(static_cast<const void*>(nullptr), CUBLASLT_MATMUL_DESC_BIAS_POINTER)};
    expect(field(int32_t{}, CUBLASLT_MATMUL_DESC_POINTER_MODE) == CUBLASLT_POINTER_MODE_HOST,
           "only host scalars are emulated");
    auxiliary = {d.dtype,
                 d.extents,
                 {0, 1, field(int64_t{}, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD)},
                 field(static_cast<const void*>(nullptr), CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER)};
    if (epilogue == CUBLASLT_EPILOGUE_BGRADB) bias.extents = {d.extents[2]};
    expect(std::ranges::count(kEpilogues, epilogue) > 0, "this epilogue is not emulated");
    expect(d.extents[0] == 1 || !(has_auxiliary() || has_sums()), "this epilogue is not emulated for a batch");
  }

  bool has_bias() const { return (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool has_relu() const { return (epilogue & CUBLASLT_EPILOGUE_RELU) != 0; }
  bool has_gelu() const { return (epilogue & CUBLASLT_EPILOGUE_GELU) != 0; }
  bool has_gelu_gradient() const { return epilogue == CUBLASLT_EPILOGUE_DGELU; }
  bool has_sums() const { return epilogue == CUBLASLT_EPILOGUE_BGRADA || epilogue == CUBLASLT_EPILOGUE_BGRADB; }
  bool has_auxiliary() const {
    return has_gelu_gradient() || (epilogue & CUBLASLT_EPILOGUE_GELU_AUX) == CUBLASLT_EPILOGUE_GELU_AUX;
  }

  cublasStatus_t validate() const {
    const Extents product{a.extents[0], a.extents[1], b.extents[2]};
    if (!spaced || a.extents[0] != b.extents[0] || a.extents[2] != b.extents[1] || c.extents != product ||
        d.extents != product || ((has_bias() || has_sums()) && bias.data == nullptr))
      return CUBLAS_STATUS_INVALID_VALUE;
    const int64_t leading = auxiliary.strides[2];
    if (has_auxiliary() && (auxiliary.data == nullptr || leading % 8 != 0 || leading < d.extents[1]))
      return CUBLAS_STATUS_INVALID_VALUE;
    // There are kernels only for sums that run across the stored columns.
    if (has_sums() && (epilogue == CUBLASLT_EPILOGUE_BGRADA ? a.strides[1] : b.strides[2]) != 1)
      return CUBLAS_STATUS_NOT_SUPPORTED;
    const bool same_types = a.dtype == b.dtype && c.dtype == d.dtype &&
                            (a.dtype == d.dtype || (is_half(a.dtype) && d.dtype == DType::Float32));
    const bool right_arithmetic =
        a.dtype == DType::Float64
            ? compute == CUBLAS_COMPUTE_64F && scale == DType::Float64
            : scale == DType::Float32 && (compute == CUBLAS_COMPUTE_32F ||
                                          (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.dtype == DType::Float32));
    const bool declines = has_quirk("no-matmul") || (is_half(a.dtype) && has_quirk("no-half-matmul")) ||
                          (epilogue != CUBLASLT_EPILOGUE_DEFAULT && has_quirk("no-epilogues"));
    return same_types && right_arithmetic && !declines ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  void run(double alpha, double beta, bool relu_drops_nan) const {
    Values left = a.load();
    Values right = b.load();
    if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) {
      round_to_tf32(left);
      round_to_tf32(right);
    }
    const int64_t rows = d.extents[1];
    const int64_t columns = d.extents[2];
    const int64_t inner = a.extents[2];
    Values result(static_cast<size_t>(count_of(d.extents)));
    for (int64_t i = 0; i < d.extents[0]; ++i) {
      multiply(scale, rows, columns, inner, {left.data() + i * rows * inner}, {right.data() + i * inner * columns},
               result.data() + i * rows * columns);
    }
    const Values addend = beta != 0 ? c.load() : Values();
    const Values biases = has_bias() ? bias.load() : Values();
    Values arguments = has_gelu_gradient() ? auxiliary.load() : Values();
    for (size_t i = 0; i < result.size(); ++i) {
      double& value = result[i];
      value = alpha * value + (beta != 0 ? beta * addend[i] : 0) + (has_bias() ? biases[i / columns % rows] : 0);
      if (has_relu() && (value < 0 || (relu_drops_nan && std::isnan(value)))) value = 0;
      if (has_gelu()) arguments.push_back(value);
      if (has_gelu()) value *= (1 + gelu_tanh(value)) / 2;
      if (has_gelu_gradient()) value *= gelu_slope(arguments[i]);
    }
    d.store(result);
    if (has_gelu() && has_auxiliary()) auxiliary.store(arguments);
    if (!has_sums()) return;
    const bool of_a = epilogue == CUBLASLT_EPILOGUE_BGRADA;
    const Values& factor = of_a ? left : right;
    Values sums(static_cast<size_t>(bias.extents[0]));
    for (size_t i = 0; i < factor.size(); ++i) sums[of_a ? i / inner : i % columns] += factor[i];
    bias.store(sums);
  }

  Array a;
  Array b;
  Array c;
  Array d;
  Array bias;  // or the sums
  Array auxiliary;
  cublasComputeType_t compute;
  DType scale;
  uint32_t epilogue;
  bool spaced = true;
};

/// It counts on all the alignment that the heuristic was promised.
struct Algorithm {
  std::array<uint32_t, 4> alignments;
  uint32_t bias_alignment;
  uint32_t auxiliary_alignment;
  uint64_t workspace_bytes;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  const Call call;
  if (unsafe_during_capture() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = Handles<cublasLtHandle_t, LibraryContext>::create({});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[], int* returned) {
  const Call call;
  context_of(handle);
  *returned = 0;
  const Matmul matmul(description,
                      {matrices(a, nullptr), matrices(b, nullptr), matrices(c, nullptr), matrices(d, nullptr)});
  if (requested <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (const cublasStatus_t status = matmul.validate()) return status;
  const auto promised = [&](cublasLtMatmulPreferenceAttributes_t attribute) {
    return get<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
  };
  const auto allowed =
      get<uint64_t>(cublasLtMatmulPreferenceGetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  const auto alignment_of = [](const Array& array) {
    return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(array.data) | kWorkspaceAlignment);
  };
  const Algorithm algorithm{
      {promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
       promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES), promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)},
      alignment_of(matmul.bias),
      alignment_of(matmul.auxiliary),
      std::min(allowed, kWantedWorkspace)};
  results[0] = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
  std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
  *returned = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void* alpha_pointer,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta_pointer, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Call call;
  context_of(handle);
  const Matmul m(description,
                 {matrices(a_layout, a), matrices(b_layout, b), matrices(c_layout, c), matrices(d_layout, d)});
  if (const cublasStatus_t status = m.validate()) return status;
  expect(chosen != nullptr, "a matmul without an algorithm is not emulated");
  Algorithm algorithm{};
  std::memcpy(&algorithm, chosen, sizeof algorithm);
  expect(workspace_bytes >= algorithm.workspace_bytes, "the workspace is shorter than the algorithm's");
  const double alpha = host_scalar(alpha_pointer, m.scale);
  const double beta = host_scalar(beta_pointer, m.scale);
  const std::array operands{&m.a, &m.b, &m.c, &m.d};
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto step = static_cast<size_t>(operands[i]->strides[0]) * size_of(operands[i]->dtype);
    expect(m.d.extents[0] == 1 || step % algorithm.alignments[i] == 0, "a later matrix of a batch is not aligned");
  }
  const Access scratch = operand("the workspace", workspace, workspace_bytes, kWorkspaceAlignment, true);
  std::vector accesses{m.a.read("A", algorithm.alignments[0]), m.b.read("B", algorithm.alignments[1]),
                       m.d.written("D", algorithm.alignments[3]), scratch};
  if (m.has_bias()) accesses.push_back(m.bias.read("the bias", algorithm.bias_alignment));
  if (m.has_sums()) accesses.push_back(m.bias.written("the bias's gradient", algorithm.bias_alignment));
  if (m.has_auxiliary()) {
    accesses.push_back(m.auxiliary.read("the auxiliary matrix", algorithm.auxiliary_alignment));
    accesses.back().writes = m.has_gelu();
  }
  if (c == d) expect(m.c.strides == m.d.strides, "C and D are the same memory, but lie differently");
  else if (beta != 0) accesses.push_back(m.c.read("C", algorithm.alignments[2]));
  expect_apart(accesses);
  const auto compute = [=, drops_nan = has_quirk("relu-drops-nan")] {
    scribble(scratch);
    m.run(alpha, beta, drops_nan);
  };
  return enqueue(stream, accesses, compute) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
