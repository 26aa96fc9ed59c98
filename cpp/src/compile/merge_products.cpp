#include "compile/passes.h"

namespace hetu {

void merge_products(Graph& /*graph*/) {}

}  // namespace hetu
