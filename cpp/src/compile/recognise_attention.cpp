#include "compile/passes.h"

namespace hetu {

void recognise_attention(Graph& /*graph*/) {}

}  // namespace hetu
