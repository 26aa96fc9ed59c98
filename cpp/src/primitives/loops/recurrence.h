// One recurrent layer in one direction.
#pragma once

#include "graph/typed_graph.h"
#include "primitives/loops/cell_kind.h"

namespace hetu {

/// The attributes of the primitives below are "cell", "reverse", "order", "from_zero" and "keeps". They take float32,
/// and no `CellKind::GruResetFirst`.
struct RecurrenceForm {
  static RecurrenceForm of(const Attributes& attributes);

  int gates() const;
  size_t states() const { return cell == CellKind::Lstm ? 2 : 1; }

  /// Where a gate lies among the others, by its number in PyTorch's order.
  int64_t place_of(int gate) const { return order.empty() ? gate : order[gate]; }

  CellKind cell = CellKind::Lstm;
  bool reverse = false;
  Shape order;
};

/// The first inputs of both primitives. Kernels read the weight only from its panels, and the bias only for a GRU.
enum RecurrenceInput : uint8_t {
  kRecurrenceX,
  kRecurrenceWeight,
  kRecurrenceBias,
  kRecurrencePanels,
  kRecurrenceStates
};

/// A panel has, for each row of the matrix that a step multiplies by, the columns of so many hidden units. Forward, a
/// cell with several gates has those of each gate side by side.
inline constexpr int64_t kGatedPanelUnits = 16;
inline constexpr int64_t kPanelUnits = 64;

/// (x, weight, bias, panels, initial states) to all hidden states and the final states. If it "keeps", an LSTM or a GRU
/// also gives (length, batch, 4 * hidden): its gates' values, and for a GRU the state's share of the new gate. An LSTM
/// then gives all its cell states too.
extern const Primitive kRecurrence;

/// The inputs of a `kRecurrence`, with the panels of the weight itself; its hidden states and what it kept; and the
/// gradients of the hidden states and of the final states. To the gradients of x and of the initial states, and for a
/// GRU to that of the state's share of the gates. If it is "from_zero", that of the hidden state is not to be used.
extern const Primitive kRecurrenceGradient;

/// All but `x` and `weight` may be absent.
struct RecurrenceOperands {
  Value x;
  Value weight;
  Value bias;       ///< Of the state's product, (1, gates).
  Value peepholes;  ///< (3, hidden)
  Value lengths;    ///< (batch, 1)
  Values states;
};

/// The hidden states of all steps, and then the final states.
Values recurrence(const RecurrenceForm& form, RecurrenceOperands operands);

}  // namespace hetu
