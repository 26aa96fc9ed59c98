#include "compile/passes.h"

namespace hetu {

void fuse_rows(Graph& /*graph*/) {}

}  // namespace hetu
