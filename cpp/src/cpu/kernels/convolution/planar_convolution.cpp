// Convolutions with only a few outputs, in the steps of simd/convolution/planar_routines.h. The images are cut into
// windows whose planes stay in the cache.
#include "cpu/kernels/convolution/planar_convolution.h"

#include <algorithm>

#include "core/team.h"
#include "cpu/kernels/convolution/tiled_operands.h"
#include "cpu/simd/convolution/planar_routines.h"

namespace hetu::cpu_kernels::tiled {
namespace {

static_assert(simd::kMostPlanarOutputs == TiledConvolution::kMostPlanarOutputs);

/// The windows along one axis. They count the pixels of a phase.
struct PlanarAxis {
  PlanarAxis(const std::vector<simd::Tiling>& phases, simd::Sweep simd::Tiling::* axis)
      : extent((phases[0].*axis).tiles) {
    int64_t end = INT64_MIN;
    for (const simd::Tiling& phase : phases) {
      const simd::Sweep& sweep = phase.*axis;
      if (sweep.taps == 0) continue;
      first = std::min(first, sweep.input.first);
      end = std::max(end, sweep.input.first + sweep.taps);
    }
    halo = end - first - 1;
  }

  void cut(int64_t most) {
    step = ceil_div(extent, ceil_div(extent, most));
    windows = ceil_div(extent, step);
  }

  simd::Span inputs(simd::Span outputs) const { return {first + outputs.begin, first + outputs.end + halo}; }

  int64_t extent;
  int64_t first = INT64_MAX;  // the input pixel that the first window starts at
  int64_t halo;
  int64_t step = 0;
  int64_t windows = 0;
};

class PlanarWindows {
 public:
  struct Place {
    int64_t image;
    simd::Span rows;
    simd::Span columns;
  };

  PlanarWindows(const TiledConvolution& p, const Shape& input, const Shape& output, int threads)
      : phases(Tiles(p, input, output, p.channels()).phases), y(phases, &simd::Tiling::y), x(phases, &simd::Tiling::x) {
    constexpr int64_t kCachedFloats = 1 << 16;
    constexpr int64_t kMostPixels = 2048;
    const int64_t pixels = std::min(kCachedFloats / (p.channels() + p.phases(1) * p.outputs()), kMostPixels);
    const int64_t least_rows = std::min(y.extent, std::max<int64_t>(4 * y.halo, 1));
    x.cut(std::max({pixels / least_rows, 4 * x.halo, simd::kPlaneSlack}));
    y.cut(std::max(pixels / x.step, least_rows));
    count = input[0] * y.windows * x.windows;
    parts = parts_for(count, ceil_div(8 * kGrain, y.step * x.step * (p.depth() + kPanelColumns)), threads);
    row = x.step + x.halo;
    plane = odd_lines((y.step + y.halo) * row + simd::kPlaneSlack);
    for (const simd::Tiling& t : phases) add_terms(t, p.filter[2] * p.filter[3]);
  }

  Place place(int64_t number) const {
    return {number / x.windows / y.windows, piece_of(y.extent, y.step, number / x.windows % y.windows),
            piece_of(x.extent, x.step, number % x.windows)};
  }

  simd::Planes planes(float* data) const { return {data, plane, row}; }

  simd::ImageWindow input(simd::StoredFloats images, const Place& place) const {
    const simd::Tiling& t = phases[0];
    return {after(images, place.image * t.y.input_extent * t.x.input_extent * t.pixel),
            t.y.input_extent,
            t.x.input_extent,
            t.pixel,
            y.inputs(place.rows),
            x.inputs(place.columns)};
  }

  simd::PlanarTerms terms(const simd::Tiling& t) const { return {terms_.data() + t.first_row, t.depth, t.outputs}; }

  std::vector<simd::Tiling> phases;
  PlanarAxis y;
  PlanarAxis x;
  int64_t count;
  int parts;
  int64_t row;
  int64_t plane;

 private:
  void add_terms(const simd::Tiling& t, int64_t taps) {
    for (int64_t c = 0; c < t.channels; ++c) {
      for (int64_t i = 0; i < t.y.taps; ++i) {
        for (int64_t j = 0; j < t.x.taps; ++j) {
          terms_.push_back(
              {c * plane + (t.y.input.first - y.first + i) * row + t.x.input.first - x.first + j,
               c * taps + t.y.filter.first + i * t.y.filter.step + t.x.filter.first + j * t.x.filter.step});
        }
      }
    }
  }

  std::vector<simd::PlanarTerm> terms_;
};

class PlanarKernel final : public Kernel {
 public:
  PlanarKernel(const KernelSpec& spec, const TiledConvolution& p)
      : routines_(simd::planar_routines()),
        operands_(spec, p),
        windows_(p, spec.inputs[0].shape(), spec.outputs[0].shape(), spec.threads),
        across_(p.phases(1)) {
    WorkspaceLayout layout;
    weights_ = layout.add<float>(p.depth() * kPanelColumns);
    planes_ = layout.add<float>(p.channels() * windows_.plane, windows_.parts);
    sums_ = layout.add<float>(across_ * p.outputs() * windows_.plane, windows_.parts);
    line_ = layout.add<float>(across_ * p.outputs() * windows_.x.step, windows_.parts);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const simd::Tiling& t = windows_.phases[0];
    routines_.read_weights(weights_.in(launch), operands_.factors(launch).filter, t.channels, t.outputs);
    parallel_for(windows_.count, windows_.parts, [&](Range ours) {
      offer_items(ours.size(),
                  [&](int64_t number, int worker) { run(launch, windows_.place(ours.begin + number), worker); });
    });
  }

 private:
  void run(const Launch& launch, const PlanarWindows::Place& place, int worker) const {
    const simd::Factors factors = operands_.factors(launch);
    const simd::TileEpilogue epilogue = operands_.epilogue(launch);
    float* planes = planes_.in(launch, worker);
    float* sums = sums_.in(launch, worker);
    routines_.to_planes(windows_.planes(planes), windows_.input(factors.input, place));
    const int64_t pixels = (length(place.rows) - 1) * windows_.row + length(place.columns);
    for (auto t = windows_.phases.begin(); t != windows_.phases.end(); t += across_) {
      for (int64_t phase = 0; phase < across_; ++phase) {
        routines_.convolve(windows_.planes(sums + phase * t->outputs * windows_.plane), planes, weights_.in(launch),
                           windows_.terms(t[phase]), pixels);
      }
      const int64_t left = place.columns.begin * across_;
      simd::PlanarLine line{sums, windows_.plane, across_, t->outputs,
                            std::min(place.columns.end * across_, t->x.output_extent) - left};
      for (int64_t y = place.rows.begin; y < std::min(place.rows.end, t->y.tiles); ++y, line.sums += windows_.row) {
        const int64_t row = place.image * t->y.output_extent + t->y.output.first + y * t->y.output.step;
        routines_.store_line(factors.output, epilogue, (row * t->x.output_extent + left) * t->outputs, line,
                             line_.in(launch, worker));
      }
    }
  }

  const simd::PlanarRoutines& routines_;
  ConvolutionOperands operands_;
  PlanarWindows windows_;
  int64_t across_;  // the phases within a line
  WorkspaceLayout::Array<float> weights_;
  WorkspaceLayout::Array<float> planes_;
  WorkspaceLayout::Array<float> sums_;
  WorkspaceLayout::Array<float> line_;
};

/// The sums of the windows are added in float64, so any count of pixels stays accurate.
class PlanarGradient final : public Kernel {
 public:
  PlanarGradient(const KernelSpec& spec, const TiledConvolution& p)
      : routines_(simd::planar_routines()),
        operands_(spec, p),
        windows_(p, spec.inputs[0].shape(), spec.inputs[1].shape(), spec.threads),
        weights_(p.filter.elements()) {
    WorkspaceLayout layout;
    planes_ = layout.add<float>(p.channels() * windows_.plane, windows_.parts);
    gradients_ = layout.add<float>(p.outputs() * windows_.plane, windows_.parts);
    sums_ = layout.add<double>(weights_, windows_.parts);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const simd::Factors factors = operands_.factors(launch);
    parallel_parts(windows_.parts, [&](int part) { sum(launch, factors, part); });
    double* total = sums_.in(launch);
    for (int part = 1; part < windows_.parts; ++part)
      std::transform(total, total + weights_, sums_.in(launch, part), total, std::plus());
    routines_.store_sums(factors.filter.weights, total, weights_);
  }

 private:
  void sum(const Launch& launch, const simd::Factors& factors, int part) const {
    const simd::Tiling& t = windows_.phases[0];
    float* planes = planes_.in(launch, part);
    const simd::Planes gradients = windows_.planes(gradients_.in(launch, part));
    std::fill_n(sums_.in(launch, part), weights_, 0);
    const Range ours = share_of(windows_.count, part, windows_.parts);
    for (int64_t number = ours.begin; number < ours.end; ++number) {
      const PlanarWindows::Place place = windows_.place(number);
      const int64_t first = place.image * t.y.output_extent * t.x.output_extent * t.outputs;
      routines_.to_planes(windows_.planes(planes), windows_.input(factors.input, place));
      routines_.to_planes(gradients, {after(factors.output, first), t.y.output_extent, t.x.output_extent, t.outputs,
                                      place.rows, place.columns});
      routines_.correlate(sums_.in(launch, part), planes, gradients, windows_.terms(t), length(place.rows),
                          length(place.columns));
    }
  }

  const simd::PlanarRoutines& routines_;
  GradientOperands operands_;
  PlanarWindows windows_;
  int64_t weights_;
  WorkspaceLayout::Array<float> planes_;
  WorkspaceLayout::Array<float> gradients_;
  WorkspaceLayout::Array<double> sums_;
};

}  // namespace

Prepared prepare_planar_convolution(const KernelSpec& spec, const TiledConvolution& p) {
  return std::make_unique<PlanarKernel>(spec, p);
}

Prepared prepare_planar_filter_gradient(const KernelSpec& spec, const TiledConvolution& p) {
  return std::make_unique<PlanarGradient>(spec, p);
}

}  // namespace hetu::cpu_kernels::tiled
