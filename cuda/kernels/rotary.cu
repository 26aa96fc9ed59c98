// Rotary positions in one pass. A thread works out the angles of a few pairs at one position, and turns several heads.
#include <numbers>

#include "kernels/floats.cuh"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

constexpr int64_t kHeadsPerThread = 4;

struct Vectors {
  explicit Vectors(const View& view)
      : dtype(view.dtype()),
        sample(view.strides[0]),
        head(view.strides[1]),
        position(view.strides[2]),
        element(view.strides[3]) {}

  bool hold_packs() const { return element == 1 && (sample | head | position) % kFloatLanes == 0; }

  DType dtype;
  int64_t sample;
  int64_t head;
  int64_t position;
  int64_t element;
};

struct Rotation {
  Vectors x;
  Vectors y;
  int64_t samples;
  int64_t heads;
  int64_t length;
  int64_t pairs;
  int64_t positions_per_sample;  // none if all samples share theirs
  double decay;
  double ratio;           // of one pair's frequency to that of the one before
  double turns_per_unit;  // negative for the inverse
};

struct Angle {
  float sine;
  float cosine;
};

/// Whole turns go in double, which leaves an angle that float32 holds well.
__device__ Angle angle_of(double turns) {
  const auto half_turns = static_cast<float>(2 * (turns - rint(turns)));
  Angle angle{};
#ifdef __CUDA_ARCH__
  sincospif(half_turns, &angle.sine, &angle.cosine);
#else
  angle = {std::sin(half_turns * std::numbers::pi_v<float>), std::cos(half_turns * std::numbers::pi_v<float>)};
#endif
  return angle;
}

/// Each thread takes `W` pairs, which lie in two packs.
template <int W, bool Interleaved>
void rotate(const Launch& launch, const Rotation& r) {
  const void* from = launch.arguments[0];
  const auto* positions = launch.get<double>(1);
  void* to = launch.arguments[2];
  const int64_t groups = ceil_div(r.heads, kHeadsPerThread);
  const Shape threads{r.samples, r.length, groups, r.pairs / W};
  // Each operand of this indexer counts along one axis.
  const Indexer<4> coordinates(
      MergedAxes(threads, {0, 1, 2, 3}, {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, W}}));
  for_each(*launch.stream, threads.elements(), [=] __device__(int64_t thread) {
    const auto [sample, position, group, pair] = coordinates(thread).of;
    double turns = positions[sample * r.positions_per_sample + position] * r.turns_per_unit *
                   exp(static_cast<double>(pair) * r.decay);
    Angle angles[W];
#pragma unroll
    for (int lane = 0; lane < W; ++lane, turns *= r.ratio) angles[lane] = angle_of(turns);

    const int64_t first = Interleaved ? 2 * pair : pair;
    const int64_t second = first + (Interleaved ? W : r.pairs);
    for (int64_t head = group; head < r.heads; head += groups) {
      const int64_t x = sample * r.x.sample + head * r.x.head + position * r.x.position;
      const int64_t y = sample * r.y.sample + head * r.y.head + position * r.y.position;
      Pack<float, W> packs[2] = {load_floats<W>(r.x.dtype, from, x + first * r.x.element),
                                 load_floats<W>(r.x.dtype, from, x + second * r.x.element)};
#pragma unroll
      for (int lane = 0; lane < W; ++lane) {
        float& a = Interleaved ? packs[2 * lane / W].lanes[2 * lane % W] : packs[0].lanes[lane];
        float& b = Interleaved ? packs[(2 * lane + 1) / W].lanes[(2 * lane + 1) % W] : packs[1].lanes[lane];
        const float turned = a * angles[lane].cosine - b * angles[lane].sine;
        b = b * angles[lane].cosine + a * angles[lane].sine;
        a = turned;
      }
      store_floats(r.y.dtype, to, y + first * r.y.element, packs[0]);
      store_floats(r.y.dtype, to, y + second * r.y.element, packs[1]);
    }
  });
}

}  // namespace

Prepared prepare_rotation(const KernelSpec& spec) {
  const Shape& shape = spec.inputs[0].shape();
  const double decay = spec.attributes.number("decay");
  const Rotation rotation{.x = Vectors(spec.inputs[0]),
                          .y = Vectors(spec.outputs[0]),
                          .samples = shape[0],
                          .heads = shape[1],
                          .length = shape[2],
                          .pairs = shape[3] / 2,
                          .positions_per_sample = spec.inputs[1].shape()[0] > 1 ? shape[2] : 0,
                          .decay = decay,
                          .ratio = std::exp(decay),
                          .turns_per_unit = (spec.attributes.flag("inverse") ? -0.5 : 0.5) * std::numbers::inv_pi};
  const bool interleaved = spec.attributes.flag("interleaved");
  const bool packs = rotation.pairs % kFloatLanes == 0 && rotation.x.hold_packs() && rotation.y.hold_packs();
  const auto in_packs = interleaved ? rotate<kFloatLanes, true> : rotate<kFloatLanes, false>;
  const auto one_by_one = interleaved ? rotate<1, true> : rotate<1, false>;
  return make_kernel([=](const Launch& launch) {
    const bool aligned = starts_pack(launch.arguments[0]) && starts_pack(launch.arguments[2]);
    (packs && aligned ? in_packs : one_by_one)(launch, rotation);
  });
}

}  // namespace hetu::gpu_kernels
