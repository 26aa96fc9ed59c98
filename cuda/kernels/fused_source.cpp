#include "kernels/fused_source.h"

#include <algorithm>

namespace hetu::gpu_kernels {
namespace {

#define HETU_FORMULA(name, arity, formula, ...) #formula,
constexpr std::array kFormulas{HETU_ELEMENTWISE_TABLE(HETU_FORMULA)};
#undef HETU_FORMULA

// It includes nothing, so NVRTC needs no headers. The formulas see the names of namespace `formulas`.
constexpr std::string_view kPrelude = R"cuda(
typedef long long Index;
constexpr int kWide = 16 / sizeof(T);

struct Item {
  T* addresses[kInputs + kOutputs];
  Index count;
  Index packed;
  Index extents[kRank];
  Index strides[kStrided * kRank + 1];
};

struct Parameters {
  double constants[kConstants + 1];
  Item items[kItems];
};
static_assert(sizeof(Parameters) == 8 * kWords, "the host packs the parameters otherwise");

template <int W>
struct alignas(W * sizeof(T)) Pack {
  T lanes[W];
};

template <int W>
__device__ Pack<W> read_uniform(const T* from) {
  Pack<W> pack;
  for (int lane = 0; lane < W; ++lane) pack.lanes[lane] = *from;
  return pack;
}

template <int W>
__device__ Pack<W> read_contiguous(const T* from) {
  return *reinterpret_cast<const Pack<W>*>(from);
}

// A pack never spans two rows.
template <int W>
__device__ Pack<W> read_strided(const T* from, const Index* extents, const Index* strides, Index index) {
  for (int axis = kRank - 1; axis > 0; --axis) {
    const Index outer = index / extents[axis];
    from += (index - outer * extents[axis]) * strides[axis];
    index = outer;
  }
  from += index * strides[0];
  const Index step = strides[kRank - 1];
  if (step == 1 && reinterpret_cast<unsigned long long>(from) % sizeof(Pack<W>) == 0) return read_contiguous<W>(from);
  Pack<W> pack;
  for (int lane = 0; lane < W; ++lane) pack.lanes[lane] = from[lane * step];
  return pack;
}

namespace formulas {
inline __device__ T constant(double number) { return static_cast<T>(number); }
inline __device__ T choose(bool condition, T a, T b) { return condition ? a : b; }
inline __device__ T abs(T x) { return MATH(fabs)(x); }
inline __device__ T sqrt(T x) { return MATH(sqrt)(x); }
inline __device__ T exp(T x) { return MATH(exp)(x); }
inline __device__ T sin(T x) { return MATH(sin)(x); }
inline __device__ T cos(T x) { return MATH(cos)(x); }
inline __device__ T erf(T x) { return MATH(erf)(x); }
inline __device__ T floor(T x) { return MATH(floor)(x); }
inline __device__ T rint(T x) { return MATH(rint)(x); }
inline __device__ T fmod(T a, T b) { return MATH(fmod)(a, b); }
inline __device__ T log(T x) { return MATH(log)(x); }
inline __device__ T log1p(T x) { return MATH(log1p)(x); }
inline __device__ T tanh(T x) { return MATH(tanh)(x); }
inline __device__ T pow(T a, T b) { return MATH(pow)(a, b); }
inline __device__ T sigmoid(T x) { return 1 / (1 + exp(-x)); }

template <int W>
__device__ void compute(const double* constants, const Item& item, Index index) {
)cuda";

constexpr std::string_view kKernel = R"cuda(}
}  // namespace formulas

extern "C" __global__ void fused(const __grid_constant__ Parameters parameters) {
  const Item& item = parameters.items[kItems > 1 ? blockIdx.y : 0];
  const Index thread = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index threads = static_cast<Index>(gridDim.x) * blockDim.x;
  for (Index i = thread * kWide; i < item.packed; i += threads * kWide) {
    formulas::compute<kWide>(parameters.constants, item, i);
  }
  for (Index i = item.packed + thread; i < item.count; i += threads) formulas::compute<1>(parameters.constants, item, i);
}
)cuda";

size_t strided_count(const FusedForm& form) {
  return static_cast<size_t>(std::ranges::count(form.readings, Reading::Strided));
}

std::string reads(const FusedForm& form) {
  std::string text;
  int strided = 0;
  for (size_t i = 0; i < form.readings.size(); ++i) {
    text += message("  const Pack<W> in{} = ", i);
    if (form.readings[i] == Reading::Uniform) text += message("read_uniform<W>(item.addresses[{}]);\n", i);
    if (form.readings[i] == Reading::Contiguous)
      text += message("read_contiguous<W>(item.addresses[{}] + index);\n", i);
    if (form.readings[i] == Reading::Strided) {
      text += message("read_strided<W>(item.addresses[{}], item.extents, item.strides + {} * kRank, index);\n", i,
                      strided++);
    }
  }
  return text;
}

std::string one_lane(const Program& program) {
  std::string text;
  int value = 0;
  for (; value < program.inputs; ++value) text += message("    const T v{} = in{}.lanes[lane];\n", value, value);
  for (size_t i = 0; i < program.constants.size(); ++i)
    text += message("    const T v{} = constant(constants[{}]);\n", value++, i);
  for (const Program::Operation& operation : program.operations) {
    text += message("    T v{};\n    {", value);
    for (size_t k = 0; k < operation.operands.size() && operation.operands[k] >= 0; ++k) {
      text += message(" const T {} = v{};", std::string_view("abc").substr(k, 1), operation.operands[k]);
    }
    text += message(" v{} = {}; }\n", value++, kFormulas[static_cast<size_t>(operation.function)]);
  }
  for (size_t i = 0; i < program.outputs.size(); ++i)
    text += message("    out[{}].lanes[lane] = v{};\n", i, program.outputs[i]);
  return text;
}

}  // namespace

size_t FusedForm::item_words(const Program& program) const {
  return readings.size() + program.outputs.size() + 2 + static_cast<size_t>(rank) * (1 + strided_count(*this)) + 1;
}

size_t FusedForm::words(const Program& program) const {
  return program.constants.size() + 1 + static_cast<size_t>(items) * item_words(program);
}

// All inputs are read before any output is written, so an output may coincide with an input.
std::string fused_source(const Program& program, const FusedForm& form) {
  std::string source = form.dtype == DType::Float64 ? "typedef double T;\n#define MATH(name) ::name\n"
                                                    : "typedef float T;\n#define MATH(name) ::name##f\n";
  source += message("constexpr int kInputs = {}, kOutputs = {}, kConstants = {}, kStrided = {};\n", program.inputs,
                    program.outputs.size(), program.constants.size(), strided_count(form));
  source +=
      message("constexpr int kRank = {}, kItems = {}, kWords = {};\n", form.rank, form.items, form.words(program));
  source.append(kPrelude).append(reads(form));
  source += "  Pack<W> out[kOutputs];\n#pragma unroll\n  for (int lane = 0; lane < W; ++lane) {\n" + one_lane(program) +
            "  }\n";
  source += "#pragma unroll\n  for (int i = 0; i < kOutputs; ++i) ";
  source += "*reinterpret_cast<Pack<W>*>(item.addresses[kInputs + i] + index) = out[i];\n";
  return source.append(kKernel);
}

}  // namespace hetu::gpu_kernels
