// Launches the generated kernel of an elementwise program: on one set of tensors, or on a batch of updates at once.
#include <algorithm>
#include <bit>

#include "core/parallel.h"
#include "kernels/divider.h"
#include "kernels/fused_source.h"
#include "kernels/kernels.h"
#include "kernels/platform.h"
#include "rewrite/fold_draws.h"

namespace hetu::gpu_kernels {
namespace {

using Access = FusedForm::Access;

constexpr unsigned kBlock = 256;

// Every item of a batch gets as many blocks as its largest, and most of a small one's are idle.
constexpr int64_t kMaxBlocks = 8192;
constexpr int64_t kMaxBlocksInBatch = 1024;

// A thread's index may pass the count by all that the grid takes at once.
constexpr int64_t kShortIndexLimit = Divider::kLimit - kMaxBlocks * kBlock * 8;

// A batch keeps to the classic 4 KiB of parameters. CUDA allows 32,764 bytes, which no one item reaches.
constexpr size_t kBatchWords = 512;
constexpr size_t kMaxWords = 4095;

/// The elements between the ends of a view, or all of its elements if those are more.
int64_t reach_of(const View& view) {
  int64_t reach = 0;
  for (int axis = 0; axis < view.shape().rank(); ++axis)
    reach += (view.shape()[axis] - 1) * std::abs(view.strides[axis]);
  return std::max(reach, view.elements());
}

int64_t word_for(const Scalar& constant, DType dtype) {
  if (dtype == DType::Float32) return std::bit_cast<uint32_t>(static_cast<float>(constant.number));
  return dtype == DType::Float64 ? std::bit_cast<int64_t>(constant.number) : constant.integer.value_or(0);
}

class FusedKernel final : public Kernel {
 public:
  explicit FusedKernel(const KernelSpec& spec)
      : inputs_(static_cast<size_t>(spec.program->inputs)),
        outputs_(spec.program->outputs.size()),
        items_(spec.outputs.size() / outputs_),
        first_output_(spec.inputs.size()) {
    const Program& program = *spec.program;
    const std::vector<cuda::DrawnInput> drawn = cuda::drawn_inputs(spec.attributes);
    draws_ = !drawn.empty();
    const MergedAxes axes = choose_accesses(spec, drawn);
    lanes_ = form_.lanes();
    rows_hold_packs_ = form_.rank == 1 || axes.extents.back() % lanes_ == 0;
    const size_t room = (kBatchWords - std::min(kBatchWords, form_.common_words(program))) / form_.item_words();
    form_.items = items_ > 1 ? static_cast<int>(std::max<size_t>(room, 1)) : 1;
    require(form_.words(program) <= kMaxWords, ErrorKind::Device, "an elementwise kernel has too many operands");
    const auto is_long = [](const View& view) { return reach_of(view) >= kShortIndexLimit; };
    form_.long_indices = std::ranges::any_of(spec.inputs, is_long) || std::ranges::any_of(spec.outputs, is_long);

    for (const Scalar& constant : program.constants) fixed_.push_back(word_for(constant, program.dtype));
    fixed_.push_back(0);
    for (const cuda::DrawnInput& input : drawn) fixed_.push_back(input.number);
    fixed_.push_back(0);
    fixed_.insert(fixed_.end(), axes.extents.begin(), axes.extents.end());
    for (const int64_t extent : axes.extents)
      fixed_.push_back(form_.long_indices ? 0 : std::bit_cast<int64_t>(Divider::by(std::max<int64_t>(extent, 1))));
    for (const Shape& operand : axes.strides) fixed_.insert(fixed_.end(), operand.begin(), operand.end());
    fixed_.resize(fixed_.size() + static_cast<size_t>(form_.rank));
    for (size_t item = 0; item < items_; ++item) counts_.push_back(spec.outputs[item * outputs_].elements());
    generated_ = load_generated(fused_source(program, form_));
  }

  void launch(const Launch& launch) const override {
    const auto per_launch = static_cast<size_t>(form_.items);
    std::array<int64_t, kMaxWords> words;
    words[0] = reinterpret_cast<int64_t>(launch.fault);
    words[1] = launch.step;
    words[2] = draws_ ? reinterpret_cast<int64_t>(launch.arguments[inputs_]) : 0;
    int64_t* const items = std::ranges::copy(fixed_, &words[3]).out;
    for (size_t first = 0; first < items_; first += per_launch) {
      const size_t last = std::min(first + per_launch, items_);
      int64_t* next = items;
      int64_t threads = 0;
      for (size_t item = first; item < first + per_launch; ++item) {
        // No block picks the items past the last, but all parameters are read.
        next = pack(launch, std::min(item, last - 1), next);
        threads = std::max(threads, ceil_div(next[-2], next[-1] > 0 ? lanes_ : 1));
      }
      const int64_t blocks = std::min(ceil_div(threads, kBlock), items_ > 1 ? kMaxBlocksInBatch : kMaxBlocks);
      generated_(*launch.stream, {static_cast<unsigned>(blocks), static_cast<unsigned>(last - first)}, {kBlock},
                 words.data());
    }
  }

 private:
  /// Threads take the elements in the order in which the first output lies.
  MergedAxes choose_accesses(const KernelSpec& spec, const std::vector<cuda::DrawnInput>& drawn) {
    const Shape& shape = spec.outputs[0].shape();
    const Shape order = memory_order(spec.outputs[0]);
    const View compact{spec.outputs[0].type, compact_strides(shape, order)};
    std::vector<Shape> strides;
    for (size_t i = 0; i < inputs_ + outputs_; ++i) {
      const View& view = i < inputs_ ? spec.inputs[i] : spec.outputs[i - inputs_];
      Access access = Access::Contiguous;
      if (std::ranges::count(drawn, i, &cuda::DrawnInput::input) > 0) {
        access = Access::Drawn;
        strides.push_back(dense_strides(shape));
      } else if (const Reading reading = reading_of(view, compact); reading == Reading::Strided) {
        access = Access::Strided;
        strides.push_back(view.strides);
      } else if (reading == Reading::Uniform && i < inputs_) {
        access = Access::Uniform;
      }
      form_.operands.push_back({view.dtype(), access});
    }
    MergedAxes axes(shape, order, strides);
    form_.rank = axes.extents.rank();
    return axes;
  }

  /// Writes an `Item`, and returns its end.
  int64_t* pack(const Launch& launch, size_t item, int64_t* words) const {
    bool packs = rows_hold_packs_;
    for (size_t i = 0; i < inputs_ + outputs_; ++i) {
      const size_t argument = i < inputs_ ? item * inputs_ + i : first_output_ + item * outputs_ + i - inputs_;
      const auto address = *words++ = reinterpret_cast<int64_t>(launch.arguments[argument]);
      const auto [dtype, access] = form_.operands[i];
      if (access == Access::Contiguous)
        packs &= address % std::min<int64_t>(lanes_ * static_cast<int64_t>(size_of(dtype)), 16) == 0;
    }
    *words++ = counts_[item];
    *words++ = packs ? counts_[item] / lanes_ * lanes_ : 0;
    return words;
  }

  size_t inputs_;  // of one item, as are the outputs
  size_t outputs_;
  size_t items_;
  size_t first_output_;  // among the arguments
  FusedForm form_;
  int64_t lanes_ = 1;
  bool draws_ = false;
  bool rows_hold_packs_ = true;
  std::vector<int64_t> fixed_;  // the parameters from the constants to the strides
  std::vector<int64_t> counts_;
  Generated generated_;
};

}  // namespace

Prepared prepare_fused(const KernelSpec& spec) {
  return named("a generated kernel", std::make_unique<FusedKernel>(spec));
}

}  // namespace hetu::gpu_kernels
