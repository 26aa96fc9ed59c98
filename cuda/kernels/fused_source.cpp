#include "kernels/fused_source.h"

#include <algorithm>

#include "backend/gate.h"
#include "kernels/program_source.h"

namespace hetu::gpu_kernels {
namespace {

using Access = FusedForm::Access;

constexpr std::string_view kOperands = R"cuda(
struct Item {
  void* addresses[kOperands];
  int64_t count;
  int64_t packed;  // how many of the elements may be moved kLanes at a time
};

struct alignas(8) Constant {
  T value;
};

// Each array that might be empty has one spare element.
struct Parameters {
  uint64_t* fault;
  int64_t step;
  const double* random_step;
  Constant constants[kConstants + 1];
  uint64_t sequences[kDrawn + 1];
  int64_t extents[kRank];
  Divider dividers[kRank];
  int64_t strides[kStrided + 1][kRank];
  Item items[kItems];
};
static_assert(sizeof(Parameters) == 8 * kWords, "the host packs the parameters otherwise");

// The coordinates of a pack's first element, which serve all strided operands. A pack never spans two rows.
struct Place {
  __device__ Place(const Parameters& parameters, Index index) {
#pragma unroll
    for (int axis = kRank - 1; axis > 0; --axis) {
      const auto extent = static_cast<Index>(parameters.extents[axis]);
      const Index outer = sizeof(Index) == 8 ? index / extent : parameters.dividers[axis].quotient(index);
      coordinates[axis] = index - outer * extent;
      index = outer;
    }
    coordinates[0] = index;
  }

  __device__ Index offset(const int64_t* strides) const {
    Index sum = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) sum += coordinates[axis] * static_cast<Index>(strides[axis]);
    return sum;
  }

  Index coordinates[kRank];
};

template <int W, class E>
__device__ bool is_pack(const E* first, Index distance) {
  return distance == 1 && reinterpret_cast<uint64_t>(first) % alignof(Pack<E, W>) == 0;
}

template <int W, class E>
__device__ Pack<T, W> load_strided(const E* from, const Place& place, const int64_t* strides) {
  from += place.offset(strides);
  const auto distance = static_cast<Index>(strides[kRank - 1]);
  if (W == 1 || is_pack<W>(from, distance)) return load_as<T, W>(from);
  Pack<T, W> pack;
  pack.lanes[0] = converted<T>(*from);
#pragma unroll
  for (int lane = 1; lane < W; ++lane)
    pack.lanes[lane] = distance == 0 ? pack.lanes[0] : converted<T>(from[lane * distance]);
  return pack;
}

template <int W, class E>
__device__ void store_strided(E* to, const Place& place, const int64_t* strides, const Pack<T, W>& pack) {
  to += place.offset(strides);
  const auto distance = static_cast<Index>(strides[kRank - 1]);
  if (W == 1 || is_pack<W>(to, distance)) return store_as(to, pack);
#pragma unroll
  for (int lane = 0; lane < W; ++lane) to[lane * distance] = converted<E>(pack.lanes[lane]);
}

template <int W>
__device__ void compute(const Parameters& parameters, const Item& item, Index index) {
  [[maybe_unused]] const Place place(parameters, index);
  [[maybe_unused]] const auto record_fault = [&](uint64_t detail) {
    if (atomicCAS(parameters.fault, ~uint64_t{0}, parameters.step) == ~uint64_t{0}) parameters.fault[1] = detail;
  };
)cuda";

constexpr std::string_view kKernel = R"cuda(}
}  // namespace generated

extern "C" __global__ void fused(const __grid_constant__ generated::Parameters parameters) {
  using namespace generated;
  if (parameters.step == kGatedStep && *parameters.fault != ~0ULL) return;
  const Item& item = parameters.items[kItems > 1 ? blockIdx.y : 0];
  const Index thread = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index threads = static_cast<Index>(gridDim.x) * blockDim.x;
  const auto count = static_cast<Index>(item.count);
  const auto packed = static_cast<Index>(item.packed);
#pragma unroll 1
  for (Index i = thread * kLanes; i < packed; i += threads * kLanes) compute<kLanes>(parameters, item, i);
#pragma unroll 1
  for (Index i = packed + thread; i < count; i += threads) compute<1>(parameters, item, i);
}
)cuda";

size_t strided_count(const FusedForm& form) {
  return static_cast<size_t>(std::ranges::count_if(form.operands, &FusedForm::Operand::has_strides));
}

size_t drawn_count(const FusedForm& form) {
  return static_cast<size_t>(std::ranges::count(form.operands, Access::Drawn, &FusedForm::Operand::access));
}

std::string declarations(const Program& program, const FusedForm& form) {
  return message("typedef {} Index;\nconstexpr int64_t kGatedStep = {};\n", form.long_indices ? "int64_t" : "int32_t",
                 kGatedStep) +
         message("constexpr int kOperands = {}, kConstants = {}, kStrided = {}, kDrawn = {};\n", form.operands.size(),
                 program.constants.size(), strided_count(form), drawn_count(form)) +
         message("constexpr int kRank = {}, kItems = {}, kWords = {}, kLanes = {};\n", form.rank, form.items,
                 form.words(program), form.lanes());
}

/// The statements before and after the arithmetic. Operand `i` is the pack `x<i>`.
struct Moves {
  std::string loads;
  std::string stores;
};

Moves moves_of(const Program& program, const FusedForm& form) {
  Moves moves;
  int strided = 0;
  int drawn = 0;
  for (size_t i = 0; i < form.operands.size(); ++i) {
    const auto [dtype, access] = form.operands[i];
    const std::string address = message("static_cast<{}*>(item.addresses[{}])", element_of(dtype), i);
    const std::string strides = form.operands[i].has_strides() ? message("parameters.strides[{}]", strided++) : "";
    if (i >= static_cast<size_t>(program.inputs)) {
      moves.loads += message("  Pack<T, W> x{};\n", i);
      moves.stores += access == Access::Strided ? message("  store_strided({}, place, {}, x{});\n", address, strides, i)
                                                : message("  store_as({} + index, x{});\n", address, i);
      continue;
    }
    moves.loads += message("  const auto x{} = ", i);
    switch (access) {
      case Access::Uniform: moves.loads += message("load_as<T, 1>({});\n", address); break;
      case Access::Contiguous: moves.loads += message("load_as<T, W>({} + index);\n", address); break;
      case Access::Strided: moves.loads += message("load_strided<W>({}, place, {});\n", address, strides); break;
      case Access::Drawn:
        moves.loads += message(
            "draw_pack<W>(*{}, *parameters.random_step, parameters.sequences[{}], place.offset({}), {}[kRank - 1]);\n",
            address, drawn++, strides, strides);
    }
  }
  return moves;
}

std::string one_lane(const Program& program, const FusedForm& form) {
  std::string text;
  const auto inputs = static_cast<size_t>(program.inputs);
  for (size_t i = 0; i < inputs; ++i)
    text +=
        message("    const T v{} = x{}.lanes[{}];\n", i, i, form.operands[i].access == Access::Uniform ? "0" : "lane");
  for (size_t i = 0; i < program.constants.size(); ++i)
    text += message("    const T v{} = parameters.constants[{}].value;\n", inputs + i, i);
  text += operations_source(program);
  for (size_t i = 0; i < program.outputs.size(); ++i)
    text += message("    x{}.lanes[lane] = v{};\n", inputs + i, program.outputs[i]);
  return text;
}

}  // namespace

int64_t FusedForm::lanes() const {
  size_t narrowest = 8;
  size_t widest = 2;
  for (const auto [dtype, access] : operands) {
    if (access != Access::Contiguous && access != Access::Strided) continue;
    narrowest = std::min(narrowest, std::max<size_t>(size_of(dtype), 2));
    widest = std::max(widest, size_of(dtype));
  }
  return static_cast<int64_t>(std::min(16 / narrowest, 32 / widest));
}

size_t FusedForm::common_words(const Program& program) const {
  return 3 + (program.constants.size() + 1) + (drawn_count(*this) + 1) +
         static_cast<size_t>(rank) * (2 + strided_count(*this) + 1);
}

// All inputs are read before any output is written, so an output may coincide with an input.
std::string fused_source(const Program& program, const FusedForm& form) {
  const Moves moves = moves_of(program, form);
  std::string source = prelude_source(program.dtype) + declarations(program, form);
  source.append(kOperands).append(moves.loads).append("#pragma unroll\n  for (int lane = 0; lane < W; ++lane) {\n");
  return source.append(one_lane(program, form)).append("  }\n").append(moves.stores).append(kKernel);
}

}  // namespace hetu::gpu_kernels
