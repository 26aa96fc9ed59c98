#include "cpu/simd/depthwise/grouped_routines.h"

#include "cpu/simd/lookahead.h"
#include "cpu/simd/stored_vector.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int64_t kWidth = kLanes<float>;

Floats permuted(Floats x, Ints lanes) {
#ifdef __AVX512F__
  return _mm512_maskz_permutexvar_ps(0xffff, __builtin_bit_cast(__m512i, lanes), x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, __builtin_bit_cast(__m256i, lanes));
#else
  Floats result{};
  for (int lane = 0; lane < kWidth; ++lane) result[lane] = x[lanes[lane] & (kWidth - 1)];
  return result;
#endif
}

/// The channels that a block reads and writes.
struct Block {
  Block(const GroupedConvolution& conv, int64_t number)
      : group(number / conv.blocks_per_group * conv.groups_per_block), within(number % conv.blocks_per_group * kWidth) {
    const int64_t groups = smaller(conv.groups_per_block, conv.groups - group);
    source = {group * conv.depth, (group + groups) * conv.depth};
    target.begin = group * conv.outputs + within;
    target.end = smaller(target.begin + kWidth, (group + groups) * conv.outputs);
  }

  int64_t lanes() const { return target.end - target.begin; }

  int64_t group;   // the first
  int64_t within;  // of its first lane in that
  Span source{};
  Span target{};
};

int64_t weights_of_block(const GroupedConvolution& conv) { return conv.depth * conv.area * kWidth; }

/// Calls `move(weights, filter, the place there of each lane's first, lanes, taps)` for up to a vector's count of taps.
template <class Move>
void for_squares(const GroupedConvolution& conv, float* weights, StoredFloats filter, Span blocks, const Move& move) {
  // Forward, all weights of a lane lie together.
  const int64_t pieces = conv.transposed ? conv.depth : 1;
  const int64_t length = conv.depth / pieces * conv.area;
  for (int64_t number = blocks.begin; number < blocks.end; ++number) {
    const Block block(conv, number);
    int64_t rows[kWidth]{};
    for (int64_t lane = 0, group = block.group, output = block.within; lane < block.lanes(); ++lane) {
      rows[lane] = group * conv.depth * conv.outputs * conv.area + output * length;
      if (++output < conv.outputs) continue;
      output = 0;
      ++group;
    }
    for (int64_t piece = 0; piece < pieces; ++piece) {
      for (int64_t tap = 0; tap < length; tap += kWidth) {
        move(weights + number * weights_of_block(conv) + (piece * length + tap) * kWidth,
             advanced(filter, piece * conv.outputs * conv.area + tap), rows, block.lanes(),
             FirstLanes{smaller(kWidth, length - tap)});
      }
    }
  }
}

void pack_square(float* weights, StoredFloats filter, const int64_t* rows, int64_t /*lanes*/, FirstLanes taps) {
  Floats square[kWidth];
  with_elements(filter, [&](const auto* from) {
    for (int lane = 0; lane < kWidth; ++lane) square[lane] = load_floats(from + rows[lane], taps);
  });
  transpose_square<float>(square);
  for (int64_t tap = 0; tap < taps.count; ++tap) store(weights + tap * kWidth, square[tap]);
}

void unpack_square(const float* weights, StoredFloats filter, const int64_t* rows, int64_t lanes, FirstLanes taps) {
  Floats square[kWidth];
  for (int tap = 0; tap < kWidth; ++tap) square[tap] = load(weights + smaller(tap, taps.count - 1) * kWidth);
  transpose_square<float>(square);
  with_elements(filter, [&](auto* to) {
    for (int64_t lane = 0; lane < lanes; ++lane) store_floats(to + rows[lane], square[lane], taps);
  });
}

void pack_filter(const GroupedConvolution& conv, float* weights, StoredFloats filter, Span blocks) {
  for_squares(conv, weights, filter, blocks, pack_square);
}

void unpack_filter(const GroupedConvolution& conv, float* weights, double* totals, Rows rows, StoredFloats filter,
                   Span blocks) {
  const Span all{blocks.begin * weights_of_block(conv), blocks.end * weights_of_block(conv)};
  for (int64_t row = 1; row < rows.count; ++row) {
    for (int64_t i = all.begin; i < all.end; ++i) totals[i] += totals[row * rows.width + i];
  }
  for (int64_t i = all.begin; i < all.end; ++i) weights[i] = static_cast<float>(totals[i]);
  for_squares(conv, weights, filter, blocks, unpack_square);
}

/// The pixels of a run for some steps: the first is the source's `first`, and those `inside` are not padding.
struct RunPixels {
  RunPixels(const GroupedAxis& axis, const GroupedAxis::Run& run, Span steps)
      : first(steps.begin * axis.stride + run.offset), count(steps.end - steps.begin + run.extra) {
    const auto before = [&](int64_t pixel) {
      const int64_t distance = larger(pixel - first, 0);
      return smaller(axis.stride == 1 ? distance : (distance + axis.stride - 1) / axis.stride, count);
    };
    inside = {before(0), before(axis.source)};
  }

  int64_t first;
  int64_t count;
  Span inside{};
};

/// Copies one vector of channels of some pixels of a row, to one plane or spread over several.
template <class Element, class Lanes>
[[gnu::always_inline]] inline void copy_pixels(const GroupedConvolution& conv, float* to, const Element* from,
                                               int64_t count, Lanes lanes, const Ints* spread) {
  const int64_t step = conv.x.stride * conv.groups * conv.depth;
  if (spread == nullptr) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) store(to + i * kWidth, load_floats(from + i * step, lanes));
    return;
  }
  const int64_t planes = conv.planes;
  for (int plane = 0; plane < planes; ++plane, to += conv.x.length * kWidth) {
    const Ints sources = *spread + plane;
    for (int64_t i = 0; i < count; ++i) store(to + i * kWidth, permuted(load_floats(from + i * step, lanes), sources));
  }
}

/// Rows of padding are left out, since their taps are.
template <class Element>
[[gnu::noinline]] void fill_planes(const GroupedConvolution& conv, float* planes, const Element* source,
                                   const GroupedPatch& patch, Span channels, const Ints* spread) {
  const int64_t pixel = conv.groups * conv.depth;
  const int64_t plane = conv.x.length * kWidth;
  source += patch.image * conv.y.source * conv.x.source * pixel;
  for (const auto* across = conv.x.runs; across < conv.x.runs + conv.x.run_count; ++across) {
    const RunPixels xs(conv.x, *across, patch.xs);
    for (const auto* down = conv.y.runs; down < conv.y.runs + conv.y.run_count; ++down) {
      const RunPixels ys(conv.y, *down, patch.ys);
      for (int64_t row = ys.inside.begin; row < ys.inside.end; ++row) {
        float* to = planes + (down->place + row) * conv.planes * plane + across->place * kWidth;
        for (float* line = to; line < to + conv.planes * plane; line += plane) {
          for (int64_t i = 0; i < xs.count; ++i) {
            if (i == xs.inside.begin) i = xs.inside.end;
            if (i < xs.count) store(line + i * kWidth, Floats{});
          }
        }
        const int64_t first =
            (ys.first + row * conv.y.stride) * conv.x.source + xs.first + xs.inside.begin * conv.x.stride;
        to += xs.inside.begin * kWidth;
        for (int64_t channel = channels.begin; channel < channels.end; channel += kWidth, to += plane) {
          with_lanes(channels.end - channel, [&](auto lanes) {
            copy_pixels(conv, to, source + first * pixel + channel, xs.inside.end - xs.inside.begin, lanes, spread);
          });
        }
      }
    }
  }
}

/// Some pixels of a row of the target, and the taps that they take.
struct Tile {
  float* target;
  int64_t step;
  int64_t lanes;
  const float* planes;
  const GroupedTap* taps;
  const GroupedTap* end;
  float* weights;
};

template <int Count, class Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
#pragma GCC unroll 16
  for (int64_t i = 0; i < Count; ++i) body(i);
}

/// Calls `use(tap, pixel, input)` for `Taps` neighbours, which load each input once.
template <int Taps, int Pixels, bool Repeats, class Use>
[[gnu::always_inline]] inline void slide(const float* first, const Use& use) {
  unrolled<Pixels + Taps - 1>([&](int64_t i) __attribute__((always_inline)) {
    const Floats input = Repeats ? splat(first[i * kWidth]) : load(first + i * kWidth);
    unrolled<Taps>([&](int64_t tap) __attribute__((always_inline)) {
      if (i >= tap && i - tap < Pixels) use(tap, i - tap, input);
    });
  });
}

/// Calls `body<count>(first)` for each run of neighbouring taps.
template <class Body>
[[gnu::always_inline]] inline void for_neighbours(const Tile& tile, const Body& body) {
  for (const GroupedTap* tap = tile.taps; tap < tile.end;) {
    if (tap->leads) {
      body.template operator()<kNeighbouringTaps>(tap);
      tap += kNeighbouringTaps;
    } else {
      body.template operator()<1>(tap++);
    }
  }
}

template <int Pixels, bool Repeats>
void convolve_tile(const Tile& given) {
  const Tile tile = given;
  Floats sums[Pixels]{};
  for_neighbours(tile, [&]<int Taps>(const GroupedTap* taps) __attribute__((always_inline)) {
    Floats weights[Taps];
    unrolled<Taps>([&](int64_t tap) { weights[tap] = load(tile.weights + taps[tap].weight); });
    slide<Taps, Pixels, Repeats>(tile.planes + taps->pixel,
                                 [&](int64_t tap, int64_t i, Floats input) { sums[i] += weights[tap] * input; });
  });
  with_lanes(tile.lanes, [&](auto lanes) __attribute__((always_inline)) {
    unrolled<Pixels>([&](int64_t i) { store(tile.target + i * tile.step, sums[i], lanes); });
  });
}

template <int Pixels, bool Repeats>
void correlate_tile(const Tile& given) {
  const Tile tile = given;
  Floats gradients[Pixels];
  const FirstLanes lanes{tile.lanes};
  unrolled<Pixels>([&](int64_t i) { gradients[i] = load(tile.target + i * tile.step, lanes); });
  for_neighbours(tile, [&]<int Taps>(const GroupedTap* taps) __attribute__((always_inline)) {
    Floats sums[Taps][2]{};
    slide<Taps, Pixels, Repeats>(tile.planes + taps->pixel, [&](int64_t tap, int64_t i, Floats input) {
      sums[tap][i % 2] += gradients[i] * input;
    });
    unrolled<Taps>([&](int64_t tap) {
      float* total = tile.weights + taps[tap].weight;
      store(total, load(total) + (sums[tap][0] + sums[tap][1]));
    });
  });
}

using TileRoutine = void (*)(const Tile&);

/// By the count of pixels, less one.
template <bool Repeats, int... Count>
const TileRoutine* tile_routines(bool correlates, std::integer_sequence<int, Count...> /*all*/) {
  static constexpr TileRoutine kConvolve[]{convolve_tile<Count + 1, Repeats>...};
  static constexpr TileRoutine kCorrelate[]{correlate_tile<Count + 1, Repeats>...};
  return correlates ? kCorrelate : kConvolve;
}

/// Walks over the tiles of a patch, block by block.
class PatchWalk {
 public:
  PatchWalk(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch,
            const GroupedPatch& next, bool correlates)
      : conv_(conv), operands_(operands), patch_(patch), correlates_(correlates) {
    constexpr std::make_integer_sequence<int, kGroupedTile> kAll;
    const bool repeats = conv.groups_per_block == 1;
    routines_ = repeats ? tile_routines<true>(correlates, kAll) : tile_routines<false>(correlates, kAll);
    spreads_ = !repeats && conv.depth * conv.outputs > 1;
    for (int lane = 0; spreads_ && lane < kWidth; ++lane)
      spread_[lane] = static_cast<int>(lane / conv.outputs * conv.depth);
    const int64_t columns = patch.xs.end - patch.xs.begin;
    const int64_t tiles = (columns + kGroupedTile - 1) / kGroupedTile;
    pixels_ = (columns + tiles - 1) / tiles;
    if (next.blocks.begin == next.blocks.end) return;
    const int64_t rows = (patch.ys.end - patch.ys.begin) * conv.y.phases;
    look_at(next, (patch.blocks.end - patch.blocks.begin) * rows * conv.x.phases * tiles);
  }

  void fetch_at_once() {
    look_at(patch_, 1);
    for (Lookahead& ahead : ahead_) ahead.take_turn();
  }

  void run(int64_t number, float* weights) {
    const Block block(conv_, number);
    if (number == patch_.blocks.begin || block.within == 0) {
      with_elements(operands_.source, [&](const auto* source) {
        fill_planes(conv_, operands_.planes, source, patch_, block.source, spreads_ ? &spread_ : nullptr);
      });
    }
    const GroupedAxis& y = conv_.y;
    for (int64_t step = patch_.ys.begin; step < patch_.ys.end; ++step) {
      for (int64_t phase = 0; phase < y.phases && step * y.phases + phase < y.target; ++phase) {
        Span taps{y.first_taps[phase], y.first_taps[phase + 1]};
        while (taps.begin < taps.end && step * y.stride + y.offsets[taps.begin] < 0) ++taps.begin;
        while (taps.begin < taps.end && step * y.stride + y.offsets[taps.end - 1] >= y.source) --taps.end;
        run_row(block, step, step * y.phases + phase, taps, weights);
      }
    }
  }

 private:
  void look_at(const GroupedPatch& next, int64_t turns) {
    const Block first(conv_, next.blocks.begin);
    const Block last(conv_, next.blocks.end - 1);
    const auto box = [&](StoredFloats images, int64_t height, int64_t width, int64_t pixel, Span ys, Span xs,
                         Span channels) {
      const int64_t corner = ((next.image * height + ys.begin) * width + xs.begin) * pixel + channels.begin;
      const int64_t bytes = element_bytes(images);
      return Lookahead(advanced(images, corner).data, {ys.end - ys.begin, width * pixel * bytes},
                       {xs.end - xs.begin, pixel * bytes}, (channels.end - channels.begin) * bytes, turns);
    };
    // Of the source, only what lies beyond the patch before.
    const auto read = [](const GroupedAxis& axis, Span steps) {
      const int64_t reach = axis.run_count > 0 ? larger(axis.offsets[axis.first_taps[axis.phases] - 1], 0) : 0;
      return Span{steps.begin == 0 ? 0 : smaller((steps.begin - 1) * axis.stride + reach + 1, axis.source),
                  smaller((steps.end - 1) * axis.stride + reach + 1, axis.source)};
    };
    const auto written = [](const GroupedAxis& axis, Span steps) {
      return Span{steps.begin * axis.phases, smaller(steps.end * axis.phases, axis.target)};
    };
    const GroupedAxis& y = conv_.y;
    const GroupedAxis& x = conv_.x;
    ahead_[0] = box(operands_.source, y.source, x.source, conv_.groups * conv_.depth, read(y, next.ys),
                    read(x, next.xs), {first.source.begin, last.source.end});
    ahead_[1] = box(operands_.target, y.target, x.target, conv_.groups * conv_.outputs, written(y, next.ys),
                    written(x, next.xs), {first.target.begin, last.target.end});
  }

  [[gnu::always_inline]] void run_row(const Block& block, int64_t step, int64_t row, Span vertical_taps,
                                      float* weights) {
    const GroupedAxis& x = conv_.x;
    const int64_t pixel = conv_.groups * conv_.outputs;
    const int64_t stride = x.phases * pixel;
    const float* planes = operands_.planes + (step - patch_.ys.begin) * conv_.planes * x.length * kWidth;
    const bool staged = operands_.target.format != FloatFormat::Float32;
    for (int64_t phase = 0; phase < x.phases; ++phase) {
      const int64_t count =
          patch_.xs.end - patch_.xs.begin - ((patch_.xs.end - 1) * x.phases + phase < x.target ? 0 : 1);
      const int64_t first = (patch_.image * conv_.y.target + row) * x.target + patch_.xs.begin * x.phases + phase;
      const StoredFloats target = advanced(operands_.target, first * pixel + block.target.begin);
      const GroupedTap* taps = conv_.taps + x.first_taps[phase] * conv_.y.first_taps[conv_.y.phases] * conv_.depth;
      const int64_t per_row = (x.first_taps[phase + 1] - x.first_taps[phase]) * conv_.depth;
      Tile tile{staged ? operands_.line : static_cast<float*>(target.data),
                staged ? kWidth : stride,
                block.lanes(),
                planes,
                taps + vertical_taps.begin * per_row,
                taps + vertical_taps.end * per_row,
                weights};
      if (staged && correlates_) move_line(target, stride, count, {block.lanes()});
      for (int64_t left = count; left > 0; left -= pixels_) {
        for (Lookahead& ahead : ahead_) ahead.take_turn();
        routines_[smaller(left, pixels_) - 1](tile);
        tile.target += pixels_ * tile.step;
        tile.planes += pixels_ * kWidth;
      }
      if (staged && !correlates_) move_line(target, stride, count, {block.lanes()});
    }
  }

  /// Half-precision pixels of the target, to or from the line that tiles work on.
  [[gnu::noinline]] void move_line(StoredFloats target, int64_t stride, int64_t count, FirstLanes lanes) const {
    float* line = operands_.line;
    const bool reads = correlates_;
    with_elements(target, [&](auto* pixels) {
      for (int64_t i = 0; i < count; ++i) {
        if (reads) store(line + i * kWidth, load_floats(pixels + i * stride, lanes));
        else store_floats(pixels + i * stride, load(line + i * kWidth), lanes);
      }
    });
  }

  Ints spread_{};  // for each lane, the first channel of its group among the block's
  const GroupedConvolution& conv_;
  const GroupedOperands& operands_;
  const GroupedPatch& patch_;
  const TileRoutine* routines_;
  int64_t pixels_;  // of a tile
  Lookahead ahead_[2];
  bool correlates_;
  bool spreads_;
};

void fetch(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch) {
  if (patch.blocks.begin < patch.blocks.end) PatchWalk(conv, operands, patch, {}, false).fetch_at_once();
}

void convolve(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch,
              const GroupedPatch& next, float* weights) {
  PatchWalk walk(conv, operands, patch, next, false);
  for (int64_t block = patch.blocks.begin; block < patch.blocks.end; ++block) {
    walk.run(block, weights + block * weights_of_block(conv));
  }
}

void correlate(const GroupedConvolution& conv, const GroupedOperands& operands, const GroupedPatch& patch,
               const GroupedPatch& next, float* sums, double* totals) {
  PatchWalk walk(conv, operands, patch, next, true);
  const int64_t count = weights_of_block(conv);
  for (int64_t block = patch.blocks.begin; block < patch.blocks.end; ++block) {
    for (int64_t i = 0; i < count; i += kWidth) store(sums + i, Floats{});
    walk.run(block, sums);
    for (int64_t i = 0; i < count; ++i) totals[block * count + i] += sums[i];
  }
}

constexpr GroupedRoutines kGroupedRoutines{kWidth, pack_filter, unpack_filter, fetch, convolve, correlate};

}  // namespace

const GroupedRoutines& grouped_routines() { return kGroupedRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
