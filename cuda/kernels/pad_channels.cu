// A thread takes a pixel: neighbours read each plane of a row-major image together, and each stores once.
#include "kernels/floats.cuh"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

struct Padding {
  Indexer<1> pixels;
  int64_t count;
  int64_t channels;
  int64_t channel_stride;
};

template <int W>
void pad(Stream& stream, const Padding& p, AnyFloats from, AnyFloats to) {
  for_each(stream, p.count, [=] __device__(int64_t pixel) {
    const int64_t first = p.pixels(pixel).of[0];
    Pack<float, W> values{};
#pragma unroll
    for (int lane = 0; lane < W; ++lane) {
      if (lane < p.channels) values.lanes[lane] = from.load<float, 1>(first + lane * p.channel_stride).lanes[0];
    }
    to.store(pixel * W, values);
  });
}

}  // namespace

Prepared prepare_pad_channels(const KernelSpec& spec) {
  const View& x = spec.inputs[0];
  const MergedAxes pixels(x.shape(), {0, 2, 3}, {x.strides});
  const Padding padding{Indexer<1>(pixels), pixels.extents.elements(), x.shape()[1], x.strides[1]};
  const auto run = spec.outputs[0].shape()[1] == 4 ? pad<4> : pad<8>;
  return make_kernel([=, from = x.dtype(), to = spec.outputs[0].dtype()](const Launch& launch) {
    run(*launch.stream, padding, {from, launch.arguments[0]}, {to, launch.arguments[1]});
  });
}

}  // namespace hetu::gpu_kernels
