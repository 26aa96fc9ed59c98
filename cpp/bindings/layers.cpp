#include "bindings.h"
#include "hetu/ops/normalization.h"
#include "hetu/ops/recurrence.h"
#include "hetu/ops/shape.h"

namespace hetu::python {

void bind_layers(nb::module_& module) {
  nb::enum_<Cell>(module, "Cell").value("TANH", Cell::Tanh).value("RELU", Cell::Relu).value("LSTM", Cell::Lstm);
  HETU_BIND(recurrence_op);
  HETU_BIND(flatten_op);
  HETU_BIND(unflatten_op);
  HETU_BIND(running_statistic);
  HETU_BIND(tracked_batch_normalization_op);
}

}  // namespace hetu::python
