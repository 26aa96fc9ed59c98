#include "primitives/loops/recurrence.h"

#include <algorithm>

#include "cpu/kernels/recurrence/recurrence_kernels.h"
#include "cpu/simd/recurrence/cell_routines.h"

namespace hetu::cpu_kernels {
namespace {

/// A layer's sizes, and how its steps are shared among threads. Parts that differ only in their samples never meet.
/// Those that differ in their hidden units each read less of the weight, but meet after every step.
class Sequence {
 public:
  Sequence(const KernelSpec& spec, bool forward)
      : form(RecurrenceForm::of(spec.attributes)),
        from_zero(spec.attributes.flag("from_zero")),
        length(spec.inputs[kRecurrenceX].shape()[0]),
        batch(spec.inputs[kRecurrenceX].shape()[1]),
        hidden(spec.inputs[kRecurrenceWeight].shape()[1]),
        panel_units_(forward && form.gates() > 1 ? kGatedPanelUnits : kPanelUnits),
        panels_(ceil_div(hidden, panel_units_)) {
    for (int units = 1; units <= std::min<int64_t>(spec.threads, panels_); ++units) {
      for (const int64_t samples : {int64_t{1}, std::min<int64_t>(spec.threads / units, batch)}) {
        const Split split{static_cast<int>(samples), units};
        if (cost_of(split) < cost_of(split_)) split_ = split;
      }
    }
  }

  /// The position of the step that the forward pass takes after `count` others.
  int64_t time_of(int64_t count) const { return form.reverse ? length - 1 - count : count; }

  /// That step's part of an array that has `width` values for each hidden unit.
  float* at(float* array, int64_t count, int64_t width = 1) const {
    return array != nullptr ? array + time_of(count) * batch * hidden * width : nullptr;
  }

  simd::CellStep step(const Launch& launch, int64_t round) const {
    simd::CellStep step{.kind = form.cell,
                        .hidden = hidden,
                        .gate_count = form.gates(),
                        .panel_units = panel_units_,
                        .panels = launch.get<float>(kRecurrencePanels),
                        .descends = round % 2 == 1};
    for (int gate = 0; gate < 4; ++gate) step.places[gate] = gate < step.gate_count ? form.place_of(gate) : gate;
    return step;
  }

  /// Calls `body(round, samples, panels)` for each part of each round.
  template <class Body>
  void run(int64_t rounds, const Body& body) const {
    const int64_t together = split_.units == 1 ? rounds : 1;
    for (int64_t first = 0; first < rounds; first += together) {
      parallel_parts(split_.samples * split_.units, [&](int part) {
        const Range samples = share_of(batch, part / split_.units, split_.samples);
        const Range panels = share_of(panels_, part % split_.units, split_.units);
        for (int64_t round = first; round < first + together; ++round)
          body(round, simd::Span{samples.begin, samples.end}, simd::Span{panels.begin, panels.end});
      });
    }
  }

  void copy_state(float* to, const float* from) const { std::copy_n(from, batch * hidden, to); }

  RecurrenceForm form;
  bool from_zero;
  int64_t length;
  int64_t batch;
  int64_t hidden;

 private:
  struct Split {
    int samples = 1;
    int units = 1;
  };

  /// What the largest part takes for a step, in multiplications.
  double cost_of(Split split) const {
    constexpr double kMeeting = 32768;
    constexpr double kCachedWeights = 196608;  // that stay in a second-level cache
    const auto samples = static_cast<double>(ceil_div(batch, split.samples));
    const auto inner = static_cast<double>(form.gates() * hidden);
    const double weights = inner * static_cast<double>(std::min(ceil_div(panels_, split.units) * panel_units_, hidden));
    // Reading a weight takes as long as a few products with it, and a state from another core longer.
    const double own = weights * (samples + (weights > kCachedWeights ? 4 : 1));
    if (split.units > 1) return own + kMeeting + 8 * samples * inner;
    return own + (split.samples > 1 ? 4 * kMeeting / static_cast<double>(length) : 0);
  }

  int64_t panel_units_;
  int64_t panels_;
  Split split_;
};

}  // namespace

Prepared prepare_recurrence(const KernelSpec& spec) {
  return make_kernel([sequence = Sequence(spec, true), &routines = simd::cell_routines(), first = spec.inputs.size(),
                      outputs = spec.outputs.size()](const Launch& launch) {
    const bool is_lstm = sequence.form.cell == CellKind::Lstm;
    const auto output = [&](size_t i) { return i < outputs ? launch.get<float>(first + i) : nullptr; };
    float* y = output(0);
    float* last_c = is_lstm ? output(2) : nullptr;
    float* gates = output(1 + sequence.form.states());
    float* cells = output(2 + sequence.form.states());
    const float* first_c = is_lstm ? launch.get<float>(kRecurrenceStates + 1) : nullptr;
    const auto c_after = [&](int64_t count) { return cells != nullptr ? sequence.at(cells, count) : last_c; };
    sequence.run(sequence.length, [&](int64_t count, simd::Span samples, simd::Span panels) {
      simd::ForwardStep step{sequence.step(launch, count),
                             sequence.at(launch.get<float>(kRecurrenceX), count, sequence.form.gates()),
                             launch.get<float>(kRecurrenceBias),
                             sequence.at(y, count),
                             c_after(count),
                             sequence.at(gates, count, 4)};
      step.h_before = count > 0 ? sequence.at(y, count - 1) : launch.get<float>(kRecurrenceStates);
      step.c_before = count > 0 ? c_after(count - 1) : first_c;
      step.factor = count > 0 || !sequence.from_zero ? step.h_before : nullptr;
      routines.forward(step, samples, panels);
    });
    sequence.copy_state(output(1), sequence.at(y, sequence.length - 1));
    if (cells != nullptr) sequence.copy_state(last_c, c_after(sequence.length - 1));
  });
}

Prepared prepare_recurrence_gradient(const KernelSpec& spec) {
  return make_kernel([sequence = Sequence(spec, false), &routines = simd::cell_routines(),
                      first = spec.inputs.size()](const Launch& launch) {
    const bool is_lstm = sequence.form.cell == CellKind::Lstm;
    const bool is_gru = sequence.form.cell == CellKind::Gru;
    const size_t states = sequence.form.states();
    const int64_t width = sequence.form.gates();
    const auto argument = [&](size_t i, bool exists = true) { return exists ? launch.get<float>(i) : nullptr; };
    float* y = argument(kRecurrenceStates + states);
    float* gates = argument(kRecurrenceStates + states + 1, is_lstm || is_gru);
    float* cells = argument(kRecurrenceStates + states + 2, is_lstm);
    float* dy = argument(first - states - 1);
    float* dx = argument(first);
    float* d_shares = is_gru ? argument(first + 2) : dx;
    for (size_t i = 0; i < states; ++i) sequence.copy_state(argument(first + 1 + i), argument(first - states + i));
    // A last round brings the gradient to the initial state.
    sequence.run(sequence.length + (sequence.from_zero ? 0 : 1),
                 [&](int64_t round, simd::Span samples, simd::Span panels) {
      const int64_t count = sequence.length - 1 - round;
      simd::BackwardStep step{sequence.step(launch, round)};
      step.factor = round > 0 ? sequence.at(d_shares, count + 1, width) : nullptr;
      step.dh = argument(first + 1);
      if (count >= 0) {
        step.h_before = count > 0 ? sequence.at(y, count - 1) : argument(kRecurrenceStates);
        step.c_before = count > 0 ? sequence.at(cells, count - 1) : argument(kRecurrenceStates + 1, is_lstm);
        step.h = sequence.at(y, count);
        step.c = sequence.at(cells, count);
        step.gates = sequence.at(gates, count, 4);
        step.dy = sequence.at(dy, count);
        step.dc = argument(first + 2, is_lstm);
        step.dx = sequence.at(dx, count, width);
        step.d_shares = sequence.at(d_shares, count, width);
      }
      routines.backward(step, samples, panels);
    });
  });
}

}  // namespace hetu::cpu_kernels
