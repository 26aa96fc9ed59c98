// Pooling of channels-last images, a vector of channels at a time.
#include "cpu/simd/sampling/pooling_routines.h"

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

/// The first input of the window at `output`, which may lie in the padding.
int64_t origin_of(const Pooling::Direction& d, int64_t output) { return output * d.stride - d.padding; }

Span inputs_of(const Pooling::Direction& d, int64_t output) {
  return {larger(origin_of(d, output), 0), smaller(origin_of(d, output) + d.kernel, d.input)};
}

Span outputs_over(const Pooling::Direction& d, int64_t input) {
  const int64_t padded = input + d.padding;
  return {padded < d.kernel ? 0 : (padded - d.kernel) / d.stride + 1, smaller(padded / d.stride + 1, d.output)};
}

/// The number, within the window at an output pixel, of an input pixel.
template <class T>
T place_of(const Pooling& p, int64_t out_y, int64_t out_x, int64_t in_y, int64_t in_x) {
  return static_cast<T>((in_y - origin_of(p.y, out_y)) * p.x.kernel + in_x - origin_of(p.x, out_x));
}

template <class Visit>
[[gnu::always_inline]] inline void for_pixels(Span ys, Span xs, const Visit& visit) {
  for (int64_t y = ys.begin; y < ys.end; ++y) {
    for (int64_t x = xs.begin; x < xs.end; ++x) visit(y, x);
  }
}

/// The most common pooling, whose loops are worth unrolling: windows of 2 by 2 that neither overlap nor are padded.
bool halves(const Pooling::Direction& d) { return d.kernel == 2 && d.stride == 2 && d.padding == 0; }

/// The maximum so far, and its place.
template <class T>
struct Best {
  [[gnu::always_inline]] void consider(Vector<T> candidate, T its_place) {
    const auto wins = (candidate > value) | (candidate != candidate);  // NOLINT(misc-redundant-expression): NaN wins
    value = choose(wins, candidate, value);
    place = choose(wins, splat(its_place), place);
  }

  Vector<T> value;
  Vector<T> place;
};

template <class T>
void halve_line(T* y, T* places, const T* top, const T* bottom, int64_t pixels, int64_t channels) {
  for (int64_t out = 0; out < pixels * channels; out += channels) {
    for_vectors<T>(channels, [&](int64_t c, auto lanes) {
      Best<T> best{load(top + 2 * out + c, lanes), {}};
      best.consider(load(top + 2 * out + channels + c, lanes), 1);
      best.consider(load(bottom + 2 * out + c, lanes), 2);
      best.consider(load(bottom + 2 * out + channels + c, lanes), 3);
      store(y + out + c, best.value, lanes);
      store(places + out + c, best.place, lanes);
    });
  }
}

/// `left` is the place of this line's left pixels in their windows.
template <class T>
void double_line(T* dx, const T* g, const T* places, T left, int64_t pixels, int64_t channels) {
  for (int64_t out = 0; out < pixels * channels; out += channels) {
    for_vectors<T>(channels, [&](int64_t c, auto lanes) {
      const Vector<T> gradient = load(g + out + c, lanes);
      const Vector<T> place = load(places + out + c, lanes);
      store(dx + 2 * out + c, choose(place == left, gradient, Vector<T>{}), lanes);
      store(dx + 2 * out + channels + c, choose(place == left + 1, gradient, Vector<T>{}), lanes);
    });
  }
}

template <class T>
void pool(T* y, T* places, const T* x, const Pooling& pooling, Span lines) {
  const Pooling p = pooling;
  const auto area = static_cast<T>(p.y.kernel * p.x.kernel);
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    const T* image = x + line / p.y.output * p.y.input * p.x.input * p.channels;
    const int64_t out_y = line % p.y.output;
    if (places != nullptr && halves(p.y) && halves(p.x)) {
      const T* top = image + 2 * out_y * p.x.input * p.channels;
      const int64_t out = line * p.x.output * p.channels;
      halve_line(y + out, places + out, top, top + p.x.input * p.channels, p.x.output, p.channels);
      continue;
    }
    const Span ys = inputs_of(p.y, out_y);
    for (int64_t out_x = 0; out_x < p.x.output; ++out_x) {
      const Span xs = inputs_of(p.x, out_x);
      const int64_t out = (line * p.x.output + out_x) * p.channels;
      for_vectors<T>(p.channels, [&](int64_t c, auto lanes) {
        const auto pixel = [&](int64_t i, int64_t j) {
          return load(image + (i * p.x.input + j) * p.channels + c, lanes);
        };
        if (places == nullptr) {
          Vector<T> sum{};
          for_pixels(ys, xs, [&](int64_t i, int64_t j) { sum += pixel(i, j); });
          store(y + out + c, sum / area, lanes);
          return;
        }
        Best<T> best{pixel(ys.begin, xs.begin), splat(place_of<T>(p, out_y, out_x, ys.begin, xs.begin))};
        for_pixels(ys, xs,
                   [&](int64_t i, int64_t j) { best.consider(pixel(i, j), place_of<T>(p, out_y, out_x, i, j)); });
        store(y + out + c, best.value, lanes);
        store(places + out + c, best.place, lanes);
      });
    }
  }
}

// Each input pixel gathers from the windows over it, so no two threads write one pixel and none needs zeroing.
template <class T>
void pool_gradient(T* dx, const T* g, const T* places, const Pooling& pooling, Span lines) {
  const Pooling p = pooling;
  const T share = places == nullptr ? 1 / static_cast<T>(p.y.kernel * p.x.kernel) : 1;
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    const int64_t image = line / p.y.input * p.y.output * p.x.output * p.channels;
    const int64_t in_y = line % p.y.input;
    const Span ys = outputs_over(p.y, in_y);
    int64_t in_x = 0;
    if (places != nullptr && halves(p.y) && halves(p.x) && ys.begin < ys.end) {
      const int64_t from = image + ys.begin * p.x.output * p.channels;
      double_line(dx + line * p.x.input * p.channels, g + from, places + from, static_cast<T>(in_y % 2 * 2), p.x.output,
                  p.channels);
      in_x = 2 * p.x.output;
    }
    for (; in_x < p.x.input; ++in_x) {
      const Span xs = outputs_over(p.x, in_x);
      for_vectors<T>(p.channels, [&](int64_t c, auto lanes) {
        Vector<T> sum{};
        for_pixels(ys, xs, [&](int64_t i, int64_t j) {
          const int64_t from = image + (i * p.x.output + j) * p.channels + c;
          const Vector<T> gradient = load(g + from, lanes);
          if (places == nullptr) sum += gradient;
          else sum += choose(load(places + from, lanes) == place_of<T>(p, i, j, in_y, in_x), gradient, Vector<T>{});
        });
        store(dx + (line * p.x.input + in_x) * p.channels + c, sum * share, lanes);
      });
    }
  }
}

template <class T>
constexpr PoolingRoutines<T> kRoutines{pool<T>, pool_gradient<T>};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const PoolingRoutines<float>& float_pooling_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const PoolingRoutines<double>& double_pooling_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
