// Launches the generated kernel of an elementwise program: on one set of tensors, or on a batch of updates at once.
#include <algorithm>
#include <bit>

#include "core/parallel.h"
#include "kernels/fused_source.h"
#include "kernels/kernels.h"
#include "kernels/platform.h"

namespace hetu::gpu_kernels {
namespace {

constexpr unsigned kBlock = 256;

// Every item of a batch gets as many blocks as its largest, and most of a small one's are idle.
constexpr int64_t kMaxBlocks = 8192;
constexpr int64_t kMaxBlocksInBatch = 512;

// A batch keeps to the classic 4 KiB of parameters. CUDA allows 32,764 bytes, which no one item reaches.
constexpr size_t kBatchWords = 512;
constexpr size_t kMaxWords = 4095;

class FusedKernel final : public Kernel {
 public:
  explicit FusedKernel(const KernelSpec& spec)
      : inputs_(static_cast<size_t>(spec.program->inputs)),
        outputs_(spec.program->outputs.size()),
        items_(spec.outputs.size() / outputs_) {
    const Program& program = *spec.program;
    std::vector<Shape> strides;
    for (const View& input : spec.inputs.first(inputs_)) {
      form_.dtypes.push_back(input.dtype());
      form_.readings.push_back(reading_of(input, spec.outputs[0]));
      if (form_.readings.back() == Reading::Strided) strides.push_back(input.strides);
    }
    for (const View& output : spec.outputs.first(outputs_)) form_.dtypes.push_back(output.dtype());
    lanes_ = form_.lanes();
    // Only a lone item has strided inputs.
    const MergedAxes axes(spec.outputs[0].shape(), memory_order(spec.outputs[0]), strides);
    form_.rank = axes.extents.rank();
    const size_t room = (kBatchWords - std::min(kBatchWords, program.constants.size() + 3)) / form_.item_words();
    form_.items = items_ > 1 ? static_cast<int>(std::max<size_t>(room, 1)) : 1;
    require(form_.words(program) <= kMaxWords, ErrorKind::Device, "an elementwise kernel has too many operands");

    for (const Scalar& constant : program.constants) {
      constants_.push_back(is_floating(program.dtype) ? std::bit_cast<int64_t>(constant.number)
                                                      : constant.integer.value_or(0));
    }
    constants_.push_back(0);
    geometry_.assign(axes.extents.begin(), axes.extents.end());
    for (const Shape& operand : axes.strides) geometry_.insert(geometry_.end(), operand.begin(), operand.end());
    geometry_.push_back(0);
    rows_hold_packs_ = form_.rank == 1 || axes.extents.back() % lanes_ == 0;
    for (size_t item = 0; item < items_; ++item) counts_.push_back(spec.outputs[item * outputs_].elements());
    generated_ = load_generated(fused_source(program, form_));
  }

  void launch(const Launch& launch) const override {
    const auto per_launch = static_cast<size_t>(form_.items);
    std::array<int64_t, kMaxWords> words;
    for (size_t first = 0; first < items_; first += per_launch) {
      const size_t last = std::min(first + per_launch, items_);
      int64_t* next = std::ranges::copy(constants_, words.data()).out;
      *next++ = reinterpret_cast<int64_t>(launch.fault);
      *next++ = launch.step;
      int64_t largest = 0;
      for (size_t item = first; item < first + per_launch; ++item) {
        // No block picks the items past the last, but all parameters are read.
        next = pack(launch, std::min(item, last - 1), next);
        largest = std::max(largest, counts_[std::min(item, last - 1)]);
      }
      const int64_t blocks = std::min(ceil_div(largest, kBlock * lanes_), items_ > 1 ? kMaxBlocksInBatch : kMaxBlocks);
      generated_(*launch.stream, {static_cast<unsigned>(blocks), static_cast<unsigned>(last - first)}, {kBlock},
                 words.data());
    }
  }

 private:
  int64_t* pack(const Launch& launch, size_t item, int64_t* words) const {
    bool packs = rows_hold_packs_;
    for (size_t i = 0; i < inputs_ + outputs_; ++i) {
      const bool is_input = i < inputs_;
      const size_t argument = is_input ? item * inputs_ + i : items_ * inputs_ + item * outputs_ + i - inputs_;
      const auto address = *words++ = reinterpret_cast<int64_t>(launch.arguments[argument]);
      if (!is_input || form_.readings[i] == Reading::Contiguous)
        packs &= address % (lanes_ * static_cast<int64_t>(size_of(form_.dtypes[i]))) == 0;
    }
    *words++ = counts_[item];
    *words++ = packs ? counts_[item] / lanes_ * lanes_ : 0;
    return std::ranges::copy(geometry_, words).out;
  }

  size_t inputs_;  // of one item, as are the outputs
  size_t outputs_;
  size_t items_;
  FusedForm form_;
  int64_t lanes_ = 1;
  std::vector<int64_t> constants_;
  std::vector<int64_t> geometry_;
  std::vector<int64_t> counts_;
  bool rows_hold_packs_ = true;
  Generated generated_;
};

}  // namespace

Prepared prepare_fused(const KernelSpec& spec) {
  return named("a generated kernel", std::make_unique<FusedKernel>(spec));
}

}  // namespace hetu::gpu_kernels
