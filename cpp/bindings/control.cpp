#include "bindings.h"

namespace hetu::python {

void bind_control(nb::module_& /*module*/) {}

}  // namespace hetu::python
