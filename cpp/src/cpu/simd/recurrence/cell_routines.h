// One step of a recurrent cell, forward or backward: a product, and the gates while its tiles are in the nearest cache.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "primitives/loops/cell_kind.h"

namespace hetu::simd {

/// What a step's two directions share. Arrays have a row for each sample, and those that a cell lacks are null.
struct CellStep {
  CellKind kind;
  int64_t hidden;
  int64_t gate_count;
  int64_t places[4];    ///< Of each gate, among those of `x` and of the weight.
  int64_t panel_units;  ///< See `kPanelUnits`.
  const float* panels;
  bool descends;  ///< Whether it takes the last panel first. By turns, some of a large weight is still in the cache.

  const float* factor;  ///< What multiplies the panels, or null for zeros.
  const float* h_before;
  const float* c_before;
};

struct ForwardStep : CellStep {
  const float* x;
  const float* bias;
  float* h;
  float* c;      ///< It may be `c_before`.
  float* gates;  ///< If set, they are kept here: four for a sample, in the order of `x`.
};

/// Its `factor` is the `d_shares` of the step that it follows.
struct BackwardStep : CellStep {
  const float* h;
  const float* c;
  const float* gates;
  const float* dy;  ///< If null, it only adds the product to `dh`.
  float* dh;        ///< The gradient of the hidden state, but for what goes through the weight. It is updated.
  float* dc;        ///< Likewise.
  float* dx;        ///< It may be `gates`.
  float* d_shares;  ///< Of the state's share of the gates. Only for a GRU is it other than `dx`.
};

/// They take some samples, and some panels of hidden units.
struct CellRoutines {
  void (*forward)(const ForwardStep& step, Span samples, Span panels);
  void (*backward)(const BackwardStep& step, Span samples, Span panels);
};

HETU_SIMD_TABLE(CellRoutines, cell_routines)

}  // namespace hetu::simd
