#include "reductions/reduction_source.h"

#include <algorithm>

#include "kernels/program_source.h"

namespace hetu::gpu_kernels {
namespace {

constexpr std::array kRuleNames{"Sum", "Max", "Moments"};
constexpr std::array kAccessNames{"kPacked", "kRepeated", "kLaneByLane"};

constexpr std::string_view kOperands = R"cuda(
typedef int64_t Index;
typedef Pack<T, kLanes> Lanes;
enum Access { kPacked, kRepeated, kLaneByLane };

struct Operand {
  void* address;
  Index lane;
  Index kept[kKeptRank];
  Index reduced[kReducedRank];
};

struct Parameters {
  Index kept_count;
  Index reduced_count;
  Index total_count;
  Index kept_extents[kKeptRank];
  Index reduced_extents[kReducedRank];
  Operand operands[kOperands];
  struct {
    void* variances;
    T* partials;
  } totals[kTotals];
};
static_assert(sizeof(Parameters) == 8 * kWords, "the host packs the parameters otherwise");

template <int Rank>
struct Place {
  __device__ Place(Index index, const Index* extents) {
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) {
      const Index outer = static_cast<uint64_t>(index) / static_cast<uint64_t>(extents[axis]);
      along[axis] = index - outer * extents[axis];
      index = outer;
    }
    along[0] = index;
  }

  __device__ Index offset(const Index* strides) const {
    Index sum = 0;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) sum += along[axis] * strides[axis];
    return sum;
  }

  Index along[Rank];
};

template <Access How, class E>
__device__ Lanes read(const E* from, Index step) {
  if constexpr (How == kPacked) {
    return load_as<T, kLanes>(from);
  } else {
    Lanes pack;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) pack.lanes[lane] = converted<T>(from[How == kRepeated ? 0 : lane * step]);
    return pack;
  }
}

template <Access How, class E>
__device__ void write(E* to, Index step, const Lanes& pack) {
  if constexpr (How == kPacked) {
    store_as(to, pack);
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) to[lane * step] = converted<E>(pack.lanes[lane]);
  }
}
)cuda";

// A thread adds its terms and settles. Then its words are a partial result, which others can join.
constexpr std::string_view kRules = R"cuda(
struct Sum {
  static constexpr int kSize = 1;
  __device__ void add(T term, int) { words[0] += term; }
  __device__ void settle(T) {}
  __device__ void join(const Sum& other) { words[0] += other.words[0]; }
  T words[1] = {0};
};

struct Max {
  static constexpr int kSize = 1;
  __device__ void add(T term, int) { words[0] = words[0] < term || term != term ? term : words[0]; }
  __device__ void settle(T) {}
  __device__ void join(const Max& other) { add(other.words[0], 0); }
  T words[1] = {__builtin_bit_cast(float, 0xff800000U)};
};

// Welford's method on the distances from a thread's first term, so a large mean costs no accuracy. The join is that of
// Chan et al.
struct Moments {
  static constexpr int kSize = 4;
  enum { kOrigin, kSquares, kCount, kShift };
  __device__ void add(T term, int earlier) {
    if (earlier == 0) words[kOrigin] = term;
    const T offset = term - words[kOrigin];
    const T distance = offset - words[kShift];
    words[kShift] += distance * (T(1) / static_cast<T>(earlier + 1));
    words[kSquares] += distance * (offset - words[kShift]);
  }
  // The origin moves to the rounded mean, lest an outlier stay in it.
  __device__ void settle(T count) {
    const T mean = words[kOrigin] + words[kShift];
    words[kShift] -= mean - words[kOrigin];
    words[kOrigin] = mean;
    words[kCount] = count;
  }
  __device__ void join(const Moments& other) {
    if (other.words[kCount] == 0) return;
    if (words[kCount] == 0) words[kOrigin] = other.words[kOrigin];
    const T count = words[kCount] + other.words[kCount];
    const T distance = (other.words[kOrigin] - words[kOrigin]) + (other.words[kShift] - words[kShift]);
    const T shift = distance * (other.words[kCount] / count);
    words[kShift] += shift;
    words[kSquares] += other.words[kSquares] + shift * (distance * words[kCount]);
    words[kCount] = count;
  }
  T words[4] = {0, 0, 0, 0};
};
)cuda";

constexpr std::string_view kFinish = R"cuda(
template <int Total, class E, class Rule>
__device__ void hand_over(const Parameters& p, Index kept, int lane, const Rule& total) {
  if (kept >= p.kept_count) return;
  const Operand& operand = p.operands[kOperands - kTotals + Total];
  const Index offset = Place<kKeptRank>(kept, p.kept_extents).offset(operand.kept) + lane * operand.lane;
  if (gridDim.y > 1) {
#pragma unroll
    for (int word = 0; word < Rule::kSize; ++word) {
      const Index row = static_cast<Index>(word) * gridDim.y + blockIdx.y;
      p.totals[Total].partials[row * p.total_count + offset] = total.words[word];
    }
    return;
  }
  T value = total.words[0];
  if constexpr (Rule::kSize == Moments::kSize) {
    value += total.words[Moments::kShift];
    const T variance = total.words[Moments::kSquares] / total.words[Moments::kCount];
    static_cast<E*>(p.totals[Total].variances)[offset] = converted<E>(variance);
  }
  static_cast<E*>(operand.address)[offset] = converted<E>(value);
}

constexpr int kSharedLanes = kAlongRows ? 1 : kLanes;
constexpr int kSharedPacks = kAlongRows ? kThreads / 32 : kThreads;
typedef Pack<T, kSharedLanes> Shared[kMostWords][kSharedPacks];

template <class Rule>
__device__ void publish(Shared& shared, unsigned slot, const Rule* own) {
#pragma unroll
  for (int word = 0; word < Rule::kSize; ++word) {
    Pack<T, kSharedLanes> pack;
#pragma unroll
    for (int lane = 0; lane < kSharedLanes; ++lane) pack.lanes[lane] = own[lane].words[word];
    shared[word][slot] = pack;
  }
}

template <class Rule>
__device__ Rule joined(const Shared& shared, unsigned first, unsigned step, unsigned count, int lane) {
  Rule total;
  for (unsigned i = 0; i < count; ++i) {
    Rule other;
#pragma unroll
    for (int word = 0; word < Rule::kSize; ++word) other.words[word] = shared[word][first + i * step].lanes[lane];
    total.join(other);
  }
  return total;
}

// All threads of the block come here.
template <int Total, class E, class Rule>
__device__ void finish(const Parameters& p, Shared& shared, Rule* own, int terms) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) own[lane].settle(static_cast<T>(terms));
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  if constexpr (kAlongRows) {
    Rule total = own[0];
#pragma unroll
    for (int lane = 1; lane < kLanes; ++lane) total.join(own[lane]);
    for (int distance = (blockDim.x < 32 ? blockDim.x : 32) / 2; distance > 0; distance /= 2) {
      Rule other;
#pragma unroll
      for (int word = 0; word < Rule::kSize; ++word)
        other.words[word] = static_cast<T>(__shfl_xor_sync(0xffffffffU, total.words[word], distance));
      total.join(other);
    }
    if (blockDim.x > 32) {
      if (Total > 0) __syncthreads();
      if (thread % 32 == 0) publish(shared, thread / 32, &total);
      __syncthreads();
      if (threadIdx.x == 0) total = joined<Rule>(shared, thread / 32, 1, blockDim.x / 32, 0);
    }
    if (threadIdx.x == 0) hand_over<Total, E>(p, static_cast<Index>(blockIdx.x) * blockDim.y + threadIdx.y, 0, total);
  } else {
    if (Total > 0) __syncthreads();
    publish(shared, thread, own);
    __syncthreads();
    for (unsigned column = thread; column < blockDim.x * kLanes; column += blockDim.x * blockDim.y) {
      const int lane = column % kLanes;
      hand_over<Total, E>(p, static_cast<Index>(blockIdx.x) * blockDim.x + column / kLanes, lane,
                          joined<Rule>(shared, column / kLanes, blockDim.x, blockDim.y, lane));
    }
  }
}
)cuda";

// Were it inline, the emulator would give all generated kernels the same shared memory.
constexpr std::string_view kStart = R"cuda(
static __device__ void reduce(const Parameters& p) {
  __shared__ Shared shared;
  const Index kept = kAlongRows ? static_cast<Index>(blockIdx.x) * blockDim.y + threadIdx.y
                                : static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index shares = kAlongRows ? blockDim.x : blockDim.y;
  const bool idle = kept >= p.kept_count;
  const Index first = idle ? p.reduced_count : blockIdx.y * shares + (kAlongRows ? threadIdx.x : threadIdx.y);
  const Index step = gridDim.y * shares;
  const int terms = first < p.reduced_count ? static_cast<int>((p.reduced_count - first - 1) / step + 1) : 0;
  const Place<kKeptRank> home(idle ? 0 : kept, p.kept_extents);
)cuda";

constexpr std::string_view kKernel = R"cuda(}
}  // namespace generated

extern "C" __global__ void fused(const __grid_constant__ generated::Parameters parameters) {
  generated::reduce(parameters);
}
)cuda";

const char* name_of(ReductionForm::Access access) { return kAccessNames[static_cast<size_t>(access)]; }
const char* name_of(Rule rule) { return kRuleNames[static_cast<size_t>(rule)]; }

std::string constants_of(const ReductionForm& form) {
  int words = 1;
  for (const ReductionForm::Total& total : form.totals) words = std::max(words, words_of(total.rule));
  return message("constexpr int kOperands = {}, kTotals = {}, kWords = {}, kMostWords = {}, kThreads = {};\n",
                 form.operands(), form.totals.size(), form.words(), words, kReductionThreads) +
         message("constexpr int kLanes = {}, kKeptRank = {}, kReducedRank = {};\nconstexpr bool kAlongRows = {};\n",
                 form.lanes, form.kept_rank, form.reduced_rank, form.along_rows ? "true" : "false");
}

/// The address of operand `i` at the thread's reduced place.
std::string address_of(size_t i) { return message("at{} + place.offset(p.operands[{}].reduced)", i, i); }

std::string reading(const ReductionForm& form, size_t i) {
  const ReductionForm::Input& input = form.inputs[i];
  return message("  const Lanes x{} = read<{}>({}, p.operands[{}].lane);\n", i, name_of(input.access),
                 input.steady ? message("at{}", i) : address_of(i), i);
}

std::string before_loop(const ReductionForm& form) {
  std::string text;
  const auto locate = [&](size_t i, DType dtype) {
    text +=
        message("  auto* const at{} = static_cast<{}*>(p.operands[{}].address) + home.offset(p.operands[{}].kept);\n",
                i, element_of(dtype), i, i);
  };
  for (size_t i = 0; i < form.inputs.size(); ++i) {
    locate(i, form.inputs[i].dtype);
    if (form.inputs[i].steady) text += reading(form, i);
  }
  for (size_t i = 0; i < form.stored.size(); ++i) locate(form.inputs.size() + i, form.stored[i].dtype);
  for (size_t i = 0; i < form.totals.size(); ++i)
    text += message("  {} total{}[kLanes];\n", name_of(form.totals[i].rule), i);
  return text;
}

// A pack's inputs are read before its outputs are written, so an output may coincide with an input.
std::string loop(const Program& program, const ReductionForm& form) {
  // Unrolling puts more loads in flight, but none may pass a store.
  const auto streams = static_cast<int>(std::ranges::count(form.inputs, false, &ReductionForm::Input::steady));
  const int unrolled = form.stored.empty() && program.operations.size() <= 16 ? 4 / std::clamp(streams, 1, 4) : 1;
  std::string text = message("#pragma unroll {}\n  for (int term = 0; term < terms; ++term) {\n", unrolled);
  text += "  const Place<kReducedRank> place(first + term * step, p.reduced_extents);\n";
  std::string lanes;
  for (size_t i = 0; i < form.inputs.size(); ++i) {
    if (!form.inputs[i].steady) text += reading(form, i);
    lanes += message("x{}.lanes[lane], ", i);
  }
  for (size_t i = 0; i < form.stored.size(); ++i) text += message("  Lanes y{};\n", i);
  text += "#pragma unroll\n  for (int lane = 0; lane < kLanes; ++lane) {\n    const T in[] = {" + lanes + "};\n";
  text += message("    T out[{}];\n    compute(in, out);\n", program.outputs.size());
  for (size_t i = 0; i < form.stored.size(); ++i)
    text += message("    y{}.lanes[lane] = out[{}];\n", i, form.stored[i].output);
  for (size_t i = 0; i < form.totals.size(); ++i) {
    text += message("    total{}[lane].add(converted<T>(converted<{}>(out[{}])), term);\n", i,
                    element_of(form.totals[i].terms), form.totals[i].output);
  }
  text += "  }\n";
  for (size_t i = 0; i < form.stored.size(); ++i) {
    const size_t operand = form.inputs.size() + i;
    text += message("  write<{}>({}, p.operands[{}].lane, y{});\n", name_of(form.stored[i].access), address_of(operand),
                    operand, i);
  }
  return text + "  }\n";
}

}  // namespace

std::string reduction_source(const Program& program, const ReductionForm& form) {
  std::string source = prelude_source(program.dtype) + constants_of(form);
  source.append(kOperands).append(kRules).append(kFinish).append(function_source(program, "compute"));
  source.append(kStart).append(before_loop(form)).append(loop(program, form));
  for (size_t i = 0; i < form.totals.size(); ++i)
    source += message("  finish<{}, {}>(p, shared, total{}, terms);\n", i, element_of(form.totals[i].dtype), i);
  return source.append(kKernel);
}

}  // namespace hetu::gpu_kernels
