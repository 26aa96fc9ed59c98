#pragma once

#include "bindings.h"

namespace hetu::python {

/// The `poll` of a run, which lets Ctrl-C end it.
inline void run_signal_handlers() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace hetu::python
