#include "cpu/simd/recurrence/cell_routines.h"

#include "cpu/simd/register_tile.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int64_t kSumsRow = 64;       // the widest panel
constexpr int64_t kBlockSamples = 48;  // whose factors stay in the cache while the panels pass
constexpr int64_t kLineFloats = 16;

/// A product's operands, for a few rows and one panel.
struct PanelProduct {
  float* sums;
  const float* a;
  const float* b;
  int64_t depth;
  int64_t b_row;
};

template <int Rows = kTileRows, int Vectors = kTileVectors>
void multiply_tile(const PanelProduct& product, int64_t first, int64_t rows, int64_t vectors) {
  if constexpr (Rows > 1 && Vectors == kTileVectors) {
    if (rows < Rows) return multiply_tile<Rows - 1>(product, first, rows, vectors);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_tile<Rows, Vectors - 1>(product, first, rows, vectors);
  }
  RegisterTile<Rows, Vectors> tile;
  tile.accumulate(product.a, product.depth, 1, product.b + first, product.b_row, product.depth);
  tile.for_each(
      [to = product.sums + first](int64_t row, int64_t i, Floats& sum) { store(to + row * kSumsRow + i, sum); });
}

/// The samples and hidden units whose sums a tile has.
struct Patch {
  int64_t sample;
  int64_t samples;
  int64_t unit;
  int64_t units;

  /// The product hides the wait for an array with `count` values for each unit.
  void prefetch(const float* array, int64_t hidden, int64_t count = 1) const {
    if (array == nullptr) return;
    for (int64_t row = sample * count; row < (sample + samples) * count; ++row) {
      for (int64_t i = 0; i < units; i += kLineFloats) __builtin_prefetch(array + row * hidden + unit + i, 0, 2);
    }
  }

  /// Calls `body(sums, sample, unit, lanes)` for each vector.
  template <class Body>
  [[gnu::always_inline]] void for_each(const float* sums, const Body& body) const {
    for (int64_t row = 0; row < samples; ++row) {
      for_vectors<float>(units, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
        body(sums + row * kSumsRow + i, sample + row, unit + i, lanes);
      });
    }
  }
};

/// A panel has `depth` rows of `gates` runs of units.
template <class Step>
void multiply_and_finish(const Step& step, Span samples, Span panels, int64_t depth, int64_t gates,
                         void (*prefetch)(const Step&, const Patch&),
                         void (*finish)(const Step&, const Patch&, const float*)) {
  alignas(kVectorBytes) float sums[kTileRows * kSumsRow]{};
  const int64_t width = gates * step.panel_units;
  for (int64_t top = samples.begin; top < samples.end; top += kBlockSamples) {
    const int64_t count = smaller(kBlockSamples, samples.end - top);
    const int64_t strips = (count + kTileRows - 1) / kTileRows;
    for (int64_t turn = panels.begin; turn < panels.end; ++turn) {
      const int64_t panel = step.descends ? panels.begin + panels.end - 1 - turn : turn;
      const int64_t unit = panel * step.panel_units;
      const int64_t units = smaller(step.panel_units, step.hidden - unit);
      const int64_t columns = gates > 1 ? width : units;
      for (int64_t strip = 0; strip < strips; ++strip) {
        const int64_t first = count * strip / strips;
        const Patch patch{top + first, count * (strip + 1) / strips - first, unit, units};
        prefetch(step, patch);
        for (int64_t column = 0; step.factor != nullptr && column < columns; column += kTileColumns) {
          multiply_tile({sums, step.factor + patch.sample * depth, step.panels + panel * depth * width, depth, width},
                        column, patch.samples, (columns - column + kLanes<float> - 1) / kLanes<float>);
        }
        finish(step, patch, sums);
      }
    }
  }
}

void prefetch_forward(const ForwardStep& step, const Patch& patch) {
  patch.prefetch(step.x, step.hidden, step.gate_count);
  patch.prefetch(step.h, step.hidden);
  if (step.gates == nullptr) return;
  patch.prefetch(step.gates, step.hidden, 4);
  patch.prefetch(step.c, step.hidden);
}

template <CellKind Kind>
[[gnu::flatten]] void finish_forward(const ForwardStep& given, const Patch& patch, const float* all_sums) {
  const ForwardStep step = given;  // which no store can change
  const int64_t hidden = step.hidden;
  patch.for_each(all_sums, [&](const float* sums, int64_t sample, int64_t unit, auto lanes) {
    const int64_t at = sample * hidden + unit;
    const auto x = [&](int gate) {
      return load(step.x + (sample * step.gate_count + step.places[gate]) * hidden + unit, lanes);
    };
    const auto share = [&](int gate) { return load(sums + step.places[gate] * step.panel_units); };
    const auto keep = [&](int gate, Floats value) {
      if (step.gates != nullptr) store(step.gates + (sample * 4 + step.places[gate]) * hidden + unit, value, lanes);
      return value;
    };
    if constexpr (Kind == CellKind::Lstm) {
      const Floats enter = keep(0, sigmoid(x(0) + share(0)));
      const Floats stay = keep(1, sigmoid(x(1) + share(1)));
      const Floats fresh = keep(2, tanh(x(2) + share(2)));
      const Floats leave = keep(3, sigmoid(x(3) + share(3)));
      const Floats memory = stay * load(step.c_before + at, lanes) + enter * fresh;
      store(step.c + at, memory, lanes);
      store(step.h + at, leave * tanh(memory), lanes);
    } else if constexpr (Kind == CellKind::Gru) {
      const auto past = [&](int gate) {
        return share(gate) + load(step.bias + step.places[gate] * hidden + unit, lanes);
      };
      const Floats reset = keep(0, sigmoid(x(0) + past(0)));
      const Floats update = keep(1, sigmoid(x(1) + past(1)));
      const Floats fresh = keep(2, tanh(x(2) + reset * keep(3, past(2))));
      store(step.h + at, (1.0F - update) * fresh + update * load(step.h_before + at, lanes), lanes);
    } else {
      const Floats sum = x(0) + share(0);
      store(step.h + at, Kind == CellKind::Tanh ? tanh(sum) : choose(sum < 0.0F, Floats{}, sum), lanes);
    }
  });
}

void prefetch_backward(const BackwardStep& step, const Patch& patch) {
  if (step.dy == nullptr) return;
  patch.prefetch(step.dy, step.hidden);
  patch.prefetch(step.gates, step.hidden, 4);
  patch.prefetch(step.kind == CellKind::Lstm ? step.c_before : step.h_before, step.hidden);
  if (step.dx != step.gates) patch.prefetch(step.dx, step.hidden, step.gate_count);
  if (step.d_shares != step.dx) patch.prefetch(step.d_shares, step.hidden, step.gate_count);
}

template <CellKind Kind>
[[gnu::flatten]] void finish_backward(const BackwardStep& given, const Patch& patch, const float* all_sums) {
  const BackwardStep step = given;
  const int64_t hidden = step.hidden;
  patch.for_each(all_sums, [&](const float* sums, int64_t sample, int64_t unit, auto lanes) {
    const int64_t at = sample * hidden + unit;
    const auto kept = [&](int gate) {
      return load(step.gates + (sample * 4 + step.places[gate]) * hidden + unit, lanes);
    };
    const auto put = [&](float* to, int gate, Floats value) {
      store(to + (sample * step.gate_count + step.places[gate]) * hidden + unit, value, lanes);
    };
    const Floats dh = load(step.dh + at, lanes) + load(sums) + load(step.dy + at, lanes);
    Floats direct{};
    if constexpr (Kind == CellKind::Lstm) {
      const Floats enter = kept(0);
      const Floats stay = kept(1);
      const Floats fresh = kept(2);
      const Floats leave = kept(3);
      const Floats shown = tanh(load(step.c + at, lanes));
      const Floats dc = load(step.dc + at, lanes) + dh * leave * (1.0F - shown * shown);
      store(step.dc + at, dc * stay, lanes);
      put(step.dx, 0, dc * fresh * enter * (1.0F - enter));
      put(step.dx, 1, dc * load(step.c_before + at, lanes) * stay * (1.0F - stay));
      put(step.dx, 2, dc * enter * (1.0F - fresh * fresh));
      put(step.dx, 3, dh * shown * leave * (1.0F - leave));
    } else if constexpr (Kind == CellKind::Gru) {
      const Floats reset = kept(0);
      const Floats update = kept(1);
      const Floats fresh = kept(2);
      const Floats d_fresh = dh * (1.0F - update) * (1.0F - fresh * fresh);
      const Floats gradients[]{d_fresh * kept(3) * reset * (1.0F - reset),
                               dh * (load(step.h_before + at, lanes) - fresh) * update * (1.0F - update), d_fresh};
      for (int gate = 0; gate < 3; ++gate) {
        put(step.dx, gate, gradients[gate]);
        put(step.d_shares, gate, gate == 2 ? d_fresh * reset : gradients[gate]);
      }
      direct = dh * update;
    } else {
      const Floats h = load(step.h + at, lanes);
      put(step.dx, 0, Kind == CellKind::Tanh ? dh * (1.0F - h * h) : choose(h > 0.0F, dh, Floats{}));
    }
    store(step.dh + at, direct, lanes);
  });
}

void finish_initial(const BackwardStep& step, const Patch& patch, const float* all_sums) {
  patch.for_each(all_sums, [&](const float* sums, int64_t sample, int64_t unit, auto lanes) {
    float* dh = step.dh + sample * step.hidden + unit;
    store(dh, load(dh, lanes) + load(sums), lanes);
  });
}

void forward(const ForwardStep& step, Span samples, Span panels) {
  using enum CellKind;
  static constexpr decltype(&finish_forward<Tanh>) kFinish[]{finish_forward<Tanh>, finish_forward<Relu>,
                                                             finish_forward<Lstm>, finish_forward<Gru>};
  multiply_and_finish(step, samples, panels, step.hidden, step.gate_count, prefetch_forward,
                      kFinish[static_cast<int>(step.kind)]);
}

void backward(const BackwardStep& step, Span samples, Span panels) {
  using enum CellKind;
  static constexpr decltype(&finish_initial) kFinish[]{finish_backward<Tanh>, finish_backward<Relu>,
                                                       finish_backward<Lstm>, finish_backward<Gru>};
  multiply_and_finish(step, samples, panels, step.gate_count * step.hidden, 1, prefetch_backward,
                      step.dy != nullptr ? kFinish[static_cast<int>(step.kind)] : finish_initial);
}

}  // namespace

const CellRoutines& cell_routines() {
  static constexpr CellRoutines kRoutines{forward, backward};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
