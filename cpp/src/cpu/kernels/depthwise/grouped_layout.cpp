#include "cpu/kernels/depthwise/grouped_layout.h"

#include <algorithm>

namespace hetu::cpu_kernels {
namespace {

// A patch of the source and of the target, and the next one, stay in the second cache.
constexpr int64_t kPatchElements = 48 << 10;
constexpr int64_t kPatchChannels = 256;
constexpr int64_t kPatchColumns = 56;
constexpr int64_t kLineColumns = 112;  // where the images are one line
constexpr int64_t kMostPhases = 8;

int64_t modulo(int64_t a, int64_t b) { return (a % b + b) % b; }

}  // namespace

GroupedLayout::Axis::Axis(const Convolution& problem, int direction) {
  const Window& window = problem.window;
  const int64_t stride = window.stride[direction];
  const int64_t x = problem.x.shape[2 + direction];
  const int64_t y = problem.y.shape[2 + direction];
  const bool transposed = problem.unknown == Convolution::Unknown::X;
  view = transposed ? simd::GroupedAxis{y, x, 1, std::min(stride, x)} : simd::GroupedAxis{x, y, stride, 1};
  // Among every so many pixels of a row, dilated taps are neighbours.
  const int64_t dilation = window.dilation[direction];
  const bool deals =
      direction == 1 && stride == 1 && dilation <= kMostPhases && view.target / dilation >= simd::kGroupedTile;
  if (deals) view.stride = view.phases = dilation;
  for (int64_t number = 0; number < window.kernel[direction]; ++number) {
    const int64_t offset = number * dilation - window.padding[direction];
    if (deals) {
      for (int64_t phase = 0; phase < dilation; ++phase)
        taps.push_back({phase, phase + (transposed ? -offset : offset), number, 0});
      continue;
    }
    const int64_t phase = transposed ? modulo(offset, stride) : 0;
    if (phase < view.phases) taps.push_back({phase, transposed ? (phase - offset) / stride : offset, number, 0});
  }
  std::ranges::sort(taps, {}, [](const Tap& tap) { return std::pair(tap.phase, tap.offset); });
  for (const Tap& tap : taps) offsets.push_back(tap.offset);
  for (int64_t phase = 0; phase <= view.phases; ++phase) {
    first_taps.push_back(std::ranges::lower_bound(taps, phase, {}, &Tap::phase) - taps.begin());
  }
  view.first_taps = first_taps.data();
  view.offsets = offsets.data();
}

void GroupedLayout::Axis::cut(int64_t most, int64_t multiple) {
  piece = std::min(ceil_div(ceil_div(steps(), ceil_div(steps(), most)), multiple) * multiple, steps());
}

void GroupedLayout::Axis::lay_out() {
  std::vector<Tap*> order;
  order.reserve(taps.size());
  for (Tap& tap : taps) order.push_back(&tap);
  std::ranges::sort(order, {},
                    [&](const Tap* tap) { return std::pair(modulo(tap->offset, view.stride), tap->offset); });
  // Taps share a run where their pixels overlap.
  for (Tap* tap : order) {
    const int64_t distance = runs.empty() ? 0 : tap->offset - runs.back().offset;
    if (runs.empty() || distance % view.stride != 0 || distance / view.stride > runs.back().extra + piece) {
      runs.push_back({tap->offset, view.length, 0});
    }
    simd::GroupedAxis::Run& run = runs.back();
    run.extra = (tap->offset - run.offset) / view.stride;
    tap->place = run.place + run.extra;
    view.length = tap->place + piece;
  }
  view.runs = runs.data();
  view.run_count = std::ssize(runs);
}

GroupedLayout::GroupedLayout(const Convolution& problem, int64_t lanes, int64_t wanted_areas)
    : images_(problem.x.shape[0]), y_(problem, 0), x_(problem, 1) {
  conv_.transposed = problem.unknown == Convolution::Unknown::X;
  conv_.groups = problem.window.groups;
  conv_.depth = (conv_.transposed ? problem.y : problem.x).shape[1] / conv_.groups;
  conv_.outputs = (conv_.transposed ? problem.x : problem.y).shape[1] / conv_.groups;
  conv_.area = problem.window.kernel.elements();
  conv_.groups_per_block = std::max<int64_t>(lanes / std::max(conv_.depth, conv_.outputs), 1);
  conv_.blocks_per_group = ceil_div(conv_.outputs, lanes);
  conv_.planes = conv_.groups_per_block == 1 ? ceil_div(conv_.depth, lanes) : conv_.depth;

  blocks_per_patch_ = ceil_div(blocks(), ceil_div(blocks(), kPatchChannels / lanes));
  // The rows that two patches share are copied for both.
  const int64_t fewest_rows = 2 * (std::ssize(y_.taps) / y_.pixels_of_step()) + 1;
  for (const int64_t shrunk : {1, 2, 4}) {
    const int64_t columns = (y_.steps() == 1 ? kLineColumns : kPatchColumns) / shrunk / x_.pixels_of_step();
    x_.cut(std::max<int64_t>(columns, simd::kGroupedTile), simd::kGroupedTile);
    const int64_t pixels = x_.piece * x_.pixels_of_step() * y_.pixels_of_step();
    const int64_t channels = std::max(blocks_per_patch_, conv_.planes) * lanes;
    y_.cut(std::max(kPatchElements / shrunk / (pixels * channels), fewest_rows));
    if (areas() >= wanted_areas) break;
  }
  y_.lay_out();
  x_.lay_out();
  conv_.y = y_.view;
  conv_.x = x_.view;
  list_taps(problem.window.kernel[1], lanes);
}

void GroupedLayout::list_taps(int64_t kernel_width, int64_t lanes) {
  const bool repeats = conv_.groups_per_block == 1;
  for (size_t phase = 0; phase + 1 < x_.first_taps.size(); ++phase) {
    std::vector of_phase(x_.taps.begin() + x_.first_taps[phase], x_.taps.begin() + x_.first_taps[phase + 1]);
    std::ranges::sort(of_phase, {}, &Axis::Tap::place);
    for (const Axis::Tap& down : y_.taps) {
      for (int64_t channel = 0; channel < conv_.depth; ++channel) {
        const int64_t line = down.place * conv_.planes + (repeats ? channel / lanes : channel);
        for (size_t i = 0; i < of_phase.size(); ++i) {
          const Axis::Tap& across = of_phase[i];
          const size_t last = i + simd::kNeighbouringTaps - 1;
          taps_.push_back(
              {(line * conv_.x.length + across.place) * lanes + (repeats ? channel % lanes : 0),
               (channel * conv_.area + down.number * kernel_width + across.number) * lanes,
               last < of_phase.size() && of_phase[last].place == across.place + simd::kNeighbouringTaps - 1});
        }
      }
    }
  }
  conv_.taps = taps_.data();
}

simd::GroupedPatch GroupedLayout::patch(int64_t area, Range blocks) const {
  const int64_t band = area / x_.pieces();
  return {band / y_.pieces(), y_.span(band % y_.pieces()), x_.span(area % x_.pieces()), {blocks.begin, blocks.end}};
}

}  // namespace hetu::cpu_kernels
