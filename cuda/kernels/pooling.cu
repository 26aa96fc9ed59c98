// A thread takes neighbouring channels of one pixel. With no places, these average.
#include "kernels/floats.cuh"
#include "kernels/launch.cuh"
#include "primitives/window.h"

namespace hetu::gpu_kernels {
namespace {

struct Span {
  int64_t begin;
  int64_t end;
};

struct Direction {
  __device__ int64_t start_of(int64_t window) const { return window * stride - padding; }

  __device__ Span pixels_in(int64_t window) const {
    const int64_t start = start_of(window);
    return {start < 0 ? 0 : start, start + kernel < pixels ? start + kernel : pixels};
  }

  __device__ Span windows_over(int64_t pixel) const {
    const int64_t place = pixel + padding;
    const int64_t end = place / stride + 1;
    return {place < kernel ? 0 : (place - kernel) / stride + 1, end < windows ? end : windows};
  }

  int64_t pixels, windows, kernel, stride, padding;
};

/// Where a thread's channels lie in a batch of `height` by `width`.
struct Position {
  __device__ Position(int64_t element, int64_t height, int64_t width, int64_t channels) {
    const int64_t pixel = element / channels;
    const int64_t line = pixel / width;
    image = line / height;
    y = line - image * height;
    x = pixel - line * width;
    channel = element - pixel * channels;
  }

  int64_t image, y, x, channel;
};

struct Pooling {
  Pooling(const KernelSpec& spec, const Shape& images, const Shape& pooled) : channels(images[1]) {
    const Window w(spec.attributes, spec.attributes.list("kernel"));
    down = {images[2], pooled[2], w.kernel[0], w.stride[0], w.padding[0]};
    across = {images[3], pooled[3], w.kernel[1], w.stride[1], w.padding[1]};
  }

  /// The place in the window at (`i`, `j`) of the pixel at (`y`, `x`), counted row by row.
  __device__ int tap(int64_t i, int64_t j, int64_t y, int64_t x) const {
    return static_cast<int>((y - down.start_of(i)) * across.kernel + x - across.start_of(j));
  }

  __device__ int taps() const { return static_cast<int>(down.kernel * across.kernel); }

  Direction down{};
  Direction across{};
  int64_t channels;
};

/// `places` has no data for an average.
struct PoolOperands {
  AnyFloats from;
  AnyFloats to;
  AnyFloats places;
  int64_t count;  ///< Of `to`.
};

template <class T, int W>
__device__ Pack<T, W> divided(Pack<T, W> pack, T divisor) {
#pragma unroll
  for (int lane = 0; lane < W; ++lane) pack.lanes[lane] /= divisor;
  return pack;
}

template <class T, int W>
void pool(Stream& stream, const Pooling& p, const PoolOperands& o) {
  for_each(stream, o.count / W, [=] __device__(int64_t pack) {
    const Position at(pack * W, p.down.windows, p.across.windows, p.channels);
    const Span rows = p.down.pixels_in(at.y);
    const Span columns = p.across.pixels_in(at.x);
    const bool averages = o.places.data == nullptr;
    Pack<T, W> result{};
    Pack<T, W> places{};
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; ++x) {
        const auto values =
            o.from.load<T, W>(((at.image * p.down.pixels + y) * p.across.pixels + x) * p.channels + at.channel);
        const bool first = y == rows.begin && x == columns.begin;
        const auto tap = static_cast<T>(p.tap(at.y, at.x, y, x));
#pragma unroll
        for (int lane = 0; lane < W; ++lane) {
          const T value = values.lanes[lane];
          if (averages) {
            result.lanes[lane] += value;
          } else if (first || value > result.lanes[lane] || value != value) {
            result.lanes[lane] = value;
            places.lanes[lane] = tap;
          }
        }
      }
    }
    if (averages) result = divided(result, static_cast<T>(p.taps()));
    else o.places.store(pack * W, places);
    o.to.store(pack * W, result);
  });
}

// Each input gathers from the windows over it, which needs no atomics.
template <class T, int W>
void unpool(Stream& stream, const Pooling& p, const PoolOperands& o) {
  for_each(stream, o.count / W, [=] __device__(int64_t pack) {
    const Position at(pack * W, p.down.pixels, p.across.pixels, p.channels);
    const Span rows = p.down.windows_over(at.y);
    const Span columns = p.across.windows_over(at.x);
    const bool averages = o.places.data == nullptr;
    Pack<T, W> sum{};
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        const int64_t from = ((at.image * p.down.windows + i) * p.across.windows + j) * p.channels + at.channel;
        const auto gradients = o.from.load<T, W>(from);
        const auto places = averages ? Pack<T, W>{} : o.places.load<T, W>(from);
        const auto tap = static_cast<T>(averages ? 0 : p.tap(i, j, at.y, at.x));
#pragma unroll
        for (int lane = 0; lane < W; ++lane) sum.lanes[lane] += places.lanes[lane] == tap ? gradients.lanes[lane] : 0;
      }
    }
    o.to.store(pack * W, averages ? divided(sum, static_cast<T>(p.taps())) : sum);
  });
}

using Run = void (*)(Stream&, const Pooling&, const PoolOperands&);

/// `runs` are for float64, and for other floats one and `kFloatLanes` at a time.
Prepared pooling_kernel(const KernelSpec& spec, const Pooling& p, const std::array<Run, 3>& runs) {
  const Run run = spec.outputs[0].dtype() == DType::Float64 ? runs[0] : runs[p.channels % kFloatLanes == 0 ? 2 : 1];
  const size_t inputs = spec.inputs.size();
  const bool has_places = inputs + spec.outputs.size() == 3;
  const DType of_places = (inputs == 2 ? spec.inputs.back() : spec.outputs.back()).dtype();
  const PoolOperands blank{
      {spec.inputs[0].dtype()}, {spec.outputs[0].dtype()}, {of_places}, spec.outputs[0].elements()};
  return make_kernel([=](const Launch& launch) {
    PoolOperands operands = blank;
    operands.from.data = launch.arguments[0];
    operands.to.data = launch.arguments[inputs];
    if (has_places) operands.places.data = launch.arguments[inputs == 2 ? 1 : 2];
    run(*launch.stream, p, operands);
  });
}

}  // namespace

Prepared prepare_pool(const KernelSpec& spec) {
  return pooling_kernel(spec, {spec, spec.inputs[0].shape(), spec.outputs[0].shape()},
                        {pool<double, 1>, pool<float, 1>, pool<float, kFloatLanes>});
}

Prepared prepare_pool_gradient(const KernelSpec& spec) {
  return pooling_kernel(spec, {spec, spec.outputs[0].shape(), spec.inputs[0].shape()},
                        {unpool<double, 1>, unpool<float, 1>, unpool<float, kFloatLanes>});
}

}  // namespace hetu::gpu_kernels
