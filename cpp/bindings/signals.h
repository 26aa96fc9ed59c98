#pragma once

#include "gil.h"

namespace hetu::python {

/// The `poll` of a run, which lets Ctrl-C end it.
inline void run_signal_handlers() {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace hetu::python
