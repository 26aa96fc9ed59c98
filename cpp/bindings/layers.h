#pragma once

#include "bindings.h"

namespace hetu::python {

/// The operators that `hetu.nn` adds to the classic ones.
void bind_layers(nb::module_& module);

}  // namespace hetu::python
