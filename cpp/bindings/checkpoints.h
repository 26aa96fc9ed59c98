#pragma once

#include "bindings.h"

namespace hetu::python {

void bind_checkpoints(nb::module_& module);

}  // namespace hetu::python
