#include "bindings.h"

namespace hetu::python {

void bind_attention(nb::module_& /*module*/) {}

}  // namespace hetu::python
