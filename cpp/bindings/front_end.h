#pragma once

#include "bindings.h"

namespace hetu::python {

void bind_front_end(nb::module_& module);

}  // namespace hetu::python
