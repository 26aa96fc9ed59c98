#include "bindings.h"

namespace hetu::python {

void bind_indexing(nb::module_& /*module*/) {}

}  // namespace hetu::python
