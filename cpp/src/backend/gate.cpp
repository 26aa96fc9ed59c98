#include "backend/gate.h"

#include "backend/program.h"
#include "graph/basic_primitives.h"
#include "primitives/primitives.h"
#include "primitives/tables/embedding.h"

namespace hetu {

bool obeys_gate(const Primitive& primitive) {
  return &primitive == &kFused || &primitive == &kCopy || &primitive == &kAssignRows || &primitive == &kUpdateRows;
}

}  // namespace hetu
