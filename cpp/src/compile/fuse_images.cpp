#include "compile/passes.h"

namespace hetu {

void fuse_images(Graph& /*graph*/) {}

}  // namespace hetu
