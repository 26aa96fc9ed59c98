// Row-sparse updates: one sort and its sums, and then a generated kernel that runs the optimizer's program on each row.
#include <algorithm>

#include "backend/gate.h"
#include "backend/traffic.h"
#include "core/parallel.h"
#include "kernels/program_source.h"
#include "tables/row_sums.h"
#include "tables/tables.h"

namespace hetu::gpu_kernels {
namespace {

constexpr unsigned kUpdateBlock = 256;
constexpr int64_t kMostUpdateBlocks = 8192;

/// CUDA allows 32,764 bytes of parameters.
constexpr size_t kMostUpdateWords = 4095;

constexpr std::string_view kUpdateKernel = R"cuda(
struct Table {
  int64_t begin;
  int64_t end;
  int64_t no_row;
  T* states[kStates];
  const void* numbers[kNumbers + 1];
};

struct Parameters {
  const uint64_t* gate;
  const int64_t* keys;
  const T* sums;
  int64_t width;
  Table tables[kTables];
};
}  // namespace generated

extern "C" __global__ void fused(const __grid_constant__ generated::Parameters p) {
  using namespace generated;
  if (p.gate != nullptr && *p.gate != ~0ULL) return;
  const Table& table = p.tables[blockIdx.y];
  T in[1 + kStates + kNumbers];
  read_numbers(table.numbers, in + 1 + kStates);
  const long long first = table.begin * p.width + static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  for (long long i = first; i < table.end * p.width; i += static_cast<long long>(gridDim.x) * blockDim.x) {
    const long long place = i / p.width;
    const long long key = p.keys[place];
    if (key == table.no_row || (place > 0 && p.keys[place - 1] == key)) continue;
    const long long element = (key - table.no_row - 1 - place) * p.width + i;
    in[0] = p.sums[i];
#pragma unroll
    for (int k = 0; k < kStates; ++k) in[1 + k] = table.states[k][element];
    T out[kStates];
    compute(in, out);
#pragma unroll
    for (int k = 0; k < kStates; ++k) table.states[k][element] = out[k];
  }
}
)cuda";

std::vector<RowSums::List> lists_of(const KernelSpec& spec) {
  const size_t states = spec.program->outputs.size();
  const size_t tables = spec.outputs.size() / states;
  std::vector<RowSums::List> lists;
  for (size_t table = 0; table < tables; ++table) {
    const size_t first = table * spec.inputs.size() / tables;
    const auto place_of = [&](std::string_view name) -> std::optional<size_t> {
      if (!spec.attributes.has(name)) return std::nullopt;
      return first + static_cast<size_t>(spec.attributes.integer(name));
    };
    lists.push_back(
        {first, first + 1, place_of("sources"), place_of("weights"), spec.outputs[table * states].shape()[0]});
  }
  return lists;
}

class UpdateKernel final : public Kernel {
 public:
  explicit UpdateKernel(const KernelSpec& spec)
      : first_state_(spec.inputs.size()),
        states_(spec.program->outputs.size()),
        numbers_(static_cast<size_t>(spec.program->inputs) - 1 - states_),
        width_(spec.inputs[1].shape()[2]),
        sums_(spec, lists_of(spec), width_, spec.program->dtype) {
    const size_t tables = sums_.lists().size();
    require(4 + tables * (4 + states_ + numbers_) <= kMostUpdateWords, ErrorKind::Device,
            "an update has too many operands");
    int64_t longest = 0;
    for (const RowSums::List& list : sums_.lists()) longest = std::max(longest, spec.inputs[list.ids].elements());
    const int64_t blocks =
        std::min(ceil_div(longest * width_, kUpdateBlock), kMostUpdateBlocks / std::ssize(sums_.lists()));
    grid_ = {static_cast<unsigned>(blocks), static_cast<unsigned>(tables)};
    workspace_bytes = sums_.workspace_bytes();
    const size_t rows = static_cast<size_t>(sums_.count() * width_) * size_of(spec.program->dtype);
    implementation = {.name = "CUB and Hetu", .traffic = {sums_.bytes_moved() + rows * (1 + 2 * states_)}};
    std::string source = prelude_source(spec.program->dtype) + function_source(*spec.program, "compute");
    source += message("constexpr int kTables = {}, kStates = {}, kNumbers = {};\n", tables, states_, numbers_);
    source += "inline __device__ void read_numbers(const void* const* from, T* to) {\n";
    for (size_t i = 0; i < numbers_; ++i) {
      source += message("  to[{}] = converted<T>(*static_cast<const {}*>(from[{}]));\n", i,
                        element_of(spec.inputs[2 + i].dtype()), i);
    }
    source += "}\n";
    generated_ = load_generated(source.append(kUpdateKernel));
  }

  void launch(const Launch& launch) const override {
    sums_.run(launch);
    std::array<int64_t, kMostUpdateWords> words;
    int64_t* next = words.data();
    const auto add = [&](const void* address) { *next++ = reinterpret_cast<int64_t>(address); };
    add(launch.step == kGatedStep ? launch.fault : nullptr);
    add(sums_.keys(launch));
    add(sums_.sums(launch));
    *next++ = width_;
    const std::vector<RowSums::List>& lists = sums_.lists();
    for (size_t table = 0; table < lists.size(); ++table) {
      *next++ = lists[table].begin;
      *next++ = table + 1 < lists.size() ? lists[table + 1].begin : sums_.count();
      *next++ = lists[table].no_row;
      std::ranges::for_each(launch.arguments.subspan(first_state_ + table * states_, states_), add);
      std::ranges::for_each(launch.arguments.subspan(lists[table].rows + 1, numbers_), add);
      add(nullptr);
    }
    generated_(*launch.stream, grid_, {kUpdateBlock}, words.data());
  }

 private:
  size_t first_state_;  // among the arguments
  size_t states_;       // of one table, as are the numbers
  size_t numbers_;
  int64_t width_;
  RowSums sums_;
  Extent grid_;
  Generated generated_;
};

}  // namespace

Prepared prepare_update_rows(const KernelSpec& spec) { return std::make_unique<UpdateKernel>(spec); }

}  // namespace hetu::gpu_kernels
