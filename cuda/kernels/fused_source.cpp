#include "kernels/fused_source.h"

#include <algorithm>

#include "backend/gate.h"
#include "kernels/program_source.h"

namespace hetu::gpu_kernels {
namespace {

constexpr std::string_view kOperands = R"cuda(
typedef int64_t Index;

struct Item {
  void* addresses[kInputs + kOutputs];
  Index count;
  Index packed;
  Index extents[kRank];
  Index strides[kStrided * kRank + 1];
};

struct Parameters {
  Constant constants[kConstants + 1];
  uint64_t* fault;
  uint64_t step;
  Item items[kItems];
};
static_assert(sizeof(Parameters) == 8 * kWords, "the host packs the parameters otherwise");

template <class E, int W>
__device__ Pack<E, W>& pack_at(void* first, Index index) {
  return *reinterpret_cast<Pack<E, W>*>(static_cast<E*>(first) + index);
}

// A pack never spans two rows.
template <class E, int W>
__device__ Pack<E, W> read_strided(void* first, const Index* extents, const Index* strides, Index index) {
  E* from = static_cast<E*>(first);
  for (int axis = kRank - 1; axis > 0; --axis) {
    const Index outer = index / extents[axis];
    from += (index - outer * extents[axis]) * strides[axis];
    index = outer;
  }
  from += index * strides[0];
  const Index step = strides[kRank - 1];
  if (step == 1 && reinterpret_cast<uint64_t>(from) % sizeof(Pack<E, W>) == 0) return pack_at<E, W>(from, 0);
  Pack<E, W> pack;
  for (int lane = 0; lane < W; ++lane) pack.lanes[lane] = from[lane * step];
  return pack;
}

inline __device__ void record_fault_in(const Parameters& parameters, uint64_t detail) {
  if (atomicCAS(parameters.fault, ~uint64_t{0}, parameters.step) == ~uint64_t{0}) parameters.fault[1] = detail;
}
)cuda";

constexpr std::string_view kKernel = R"cuda(}
}  // namespace generated

extern "C" __global__ void fused(const __grid_constant__ generated::Parameters parameters) {
  using namespace generated;
  if (parameters.step == kGatedStep && *parameters.fault != ~uint64_t{0}) return;
  const Item& item = parameters.items[kItems > 1 ? blockIdx.y : 0];
  const Index thread = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index threads = static_cast<Index>(gridDim.x) * blockDim.x;
  for (Index i = thread * kLanes; i < item.packed; i += threads * kLanes) compute<kLanes>(parameters, item, i);
  for (Index i = item.packed + thread; i < item.count; i += threads) compute<1>(parameters, item, i);
}
)cuda";

size_t strided_count(const FusedForm& form) {
  return static_cast<size_t>(std::ranges::count(form.readings, Reading::Strided));
}

std::string declarations(const Program& program, const FusedForm& form) {
  std::string text = message("typedef {} Constant;\n", is_floating(program.dtype) ? "double" : "int64_t");
  text += message("constexpr uint64_t kGatedStep = static_cast<uint64_t>({});\n", kGatedStep);
  text += message("constexpr int kInputs = {}, kOutputs = {}, kConstants = {}, kStrided = {};\n", program.inputs,
                  program.outputs.size(), program.constants.size(), strided_count(form));
  text += message("constexpr int kRank = {}, kItems = {}, kWords = {}, kLanes = {};\n", form.rank, form.items,
                  form.words(program), form.lanes());
  for (size_t i = 0; i < form.dtypes.size(); ++i) text += message("typedef {} E{};\n", element_of(form.dtypes[i]), i);
  return text;
}

/// A variable for each operand, with the inputs' elements.
std::string operands(const FusedForm& form) {
  std::string text;
  int strided = 0;
  for (size_t i = 0; i < form.dtypes.size(); ++i) {
    const std::string address = message("item.addresses[{}]", i);
    if (i >= form.readings.size()) {
      text += message("  Pack<E{}, W> x{};\n", i, i);
    } else if (form.readings[i] == Reading::Strided) {
      text += message("  const auto x{} = read_strided<E{}, W>({}, item.extents, item.strides + {} * kRank, index);\n",
                      i, i, address, strided++);
    } else {
      const bool uniform = form.readings[i] == Reading::Uniform;
      text += message("  const auto x{} = pack_at<E{}, {}>({}, {});\n", i, i, uniform ? "1" : "W", address,
                      uniform ? "0" : "index");
    }
  }
  return text;
}

std::string one_lane(const Program& program, const FusedForm& form) {
  std::string text;
  size_t value = 0;
  for (const Reading reading : form.readings) {
    text += message("    const T v{} = convert<T>(x{}.lanes[{}]);\n", value, value,
                    reading == Reading::Uniform ? "0" : "lane");
    ++value;
  }
  for (size_t i = 0; i < program.constants.size(); ++i)
    text += message("    const T v{} = static_cast<T>(parameters.constants[{}]);\n", value++, i);
  text += operations_source(program);
  size_t operand = form.readings.size();
  for (const int output : program.outputs) {
    text += message("    x{}.lanes[lane] = convert<E{}>(v{});\n", operand, operand, output);
    ++operand;
  }
  return text;
}

}  // namespace

int64_t FusedForm::lanes() const {
  size_t widest = 2;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (i >= readings.size() || readings[i] != Reading::Uniform) widest = std::max(widest, size_of(dtypes[i]));
  }
  return static_cast<int64_t>(16 / widest);
}

size_t FusedForm::item_words() const {
  return dtypes.size() + 2 + static_cast<size_t>(rank) * (1 + strided_count(*this)) + 1;
}

size_t FusedForm::words(const Program& program) const {
  return program.constants.size() + 3 + static_cast<size_t>(items) * item_words();
}

// All inputs are read before any output is written, so an output may coincide with an input.
std::string fused_source(const Program& program, const FusedForm& form) {
  std::string source = prelude_source(program.dtype);
  source.append(declarations(program, form)).append(kOperands);
  source +=
      "template <int W>\n__device__ void compute(const Parameters& parameters, const Item& item, Index index) {\n"
      "  [[maybe_unused]] const auto record_fault = [&](uint64_t detail) { record_fault_in(parameters, detail); };\n";
  source +=
      operands(form) + "#pragma unroll\n  for (int lane = 0; lane < W; ++lane) {\n" + one_lane(program, form) + "  }\n";
  for (size_t i = form.readings.size(); i < form.dtypes.size(); ++i) {
    source += message("  pack_at<E{}, W>(item.addresses[{}], index) = x{};\n", i, i, i);
  }
  return source.append(kKernel);
}

}  // namespace hetu::gpu_kernels
