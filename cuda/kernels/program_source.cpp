#include "kernels/program_source.h"

#include <bit>

namespace hetu::gpu_kernels {
namespace {

#define HETU_FORMULA(name, arity, formula, ...) #formula,
constexpr std::array kFormulas{HETU_ELEMENTWISE_TABLE(HETU_FORMULA)};
#undef HETU_FORMULA

#define HETU_ELEMENT(enumerator, element, ...) #element,
constexpr std::array kElements{HETU_DTYPE_TABLE(HETU_ELEMENT)};
#undef HETU_ELEMENT

// The source includes nothing, so NVRTC needs no headers.
constexpr std::string_view kTypes =
    R"cuda(namespace generated {
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
namespace std {
template <class E, int N>
struct array {
  E items[N];
  constexpr const E& operator[](int i) const { return items[i]; }
};
}
)cuda"
#include "embedded_headers.inc"
    "using namespace hetu;\nusing namespace integer_math;\nusing namespace gpu_kernels;\n";

constexpr std::string_view kDraws = R"cuda(
template <int W>
__device__ Pack<float, W> draw_pack(uint64_t seed, double step, uint64_t number, uint64_t index, uint64_t distance) {
  const RandomSequence sequence(seed, RandomUse::Node, number, static_cast<uint64_t>(step));
  Pack<float, W> pack;
  if (W >= 4 && distance == 1 && index % 4 == 0) {
#pragma unroll
    for (int lane = 0; lane < W / 4 * 4; lane += 4) {
      const PhiloxWords words = sequence.block((index + lane) / 4);
      for (int i = 0; i < 4; ++i) pack.lanes[lane + i] = unit_interval(words[i]);
    }
    return pack;
  }
#pragma unroll
  for (int lane = 0; lane < W; ++lane, index += distance) {
    const PhiloxWords words = sequence.block(index / 4);
    const bool odd = index % 2 != 0;
    pack.lanes[lane] = unit_interval(index % 4 < 2 ? (odd ? words[1] : words[0]) : (odd ? words[3] : words[2]));
  }
  return pack;
}
)cuda";

constexpr std::string_view kFloatMath = R"cuda(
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
inline __device__ T binade(T x) { return MATH(ldexp)(constant(1), MATH(ilogb)(x)); }
inline __device__ T sigmoid(T x) { return 1 / (1 + exp(-x)); }
)cuda";

/// By its bits, which also serves infinities and NaN.
std::string literal(const Scalar& constant, DType dtype) {
  if (!is_floating(dtype)) return message("static_cast<T>({}ULL)", static_cast<uint64_t>(constant.integer.value_or(0)));
  return message("static_cast<T>(__builtin_bit_cast(double, {}ULL))", std::bit_cast<uint64_t>(constant.number));
}

}  // namespace

const char* element_of(DType dtype) { return kElements[static_cast<size_t>(dtype)]; }

const char* formula_of(Elementwise function, DType dtype) {
  if (is_floating(dtype)) return kFormulas.at(static_cast<size_t>(function));
#define HETU_CASE(name, faults, formula) \
  case Elementwise::name: return #formula;
  switch (function) {
    HETU_INTEGER_TABLE(HETU_CASE)
    default: throw std::logic_error("a program of integers has a function of floats");
  }
#undef HETU_CASE
}

std::string prelude_source(DType dtype) {
  std::string source(kTypes);
  source +=
      message("typedef {} T;\n#define MATH(name) ::name{}\n", element_of(dtype), dtype == DType::Float32 ? "##f" : "");
  return source.append(kDraws).append(is_floating(dtype) ? kFloatMath : "");
}

std::string operations_source(const Program& program) {
  std::string text;
  int value = program.first_operation();
  for (size_t i = 0; i < program.operations.size(); ++i, ++value) {
    const Program::Operation& operation = program.operations[i];
    text += message("    T v{};\n    { [[maybe_unused]] int fault = 0;", value);
    for (size_t k = 0; k < operation.operands.size() && operation.operands[k] >= 0; ++k) {
      text += message(" const T {} = v{};", std::string_view("abc").substr(k, 1), operation.operands[k]);
    }
    text += message(" v{} = {};", value, formula_of(operation.function, program.dtype));
    if (operation.checked_for != nullptr) text += message(" if (fault) record_fault({} * kFaultCodes + fault);", i);
    text += " }\n";
  }
  return text;
}

std::string function_source(const Program& program, std::string_view name) {
  std::string text = message("inline __device__ void {}(const T* in, T* out) {\n", name);
  int value = 0;
  for (; value < program.inputs; ++value) text += message("    const T v{} = in[{}];\n", value, value);
  for (const Scalar& constant : program.constants)
    text += message("    const T v{} = {};\n", value++, literal(constant, program.dtype));
  text += operations_source(program);
  for (size_t i = 0; i < program.outputs.size(); ++i) text += message("    out[{}] = v{};\n", i, program.outputs[i]);
  return text + "}\n";
}

}  // namespace hetu::gpu_kernels
