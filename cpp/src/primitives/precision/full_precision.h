#pragma once

#include "graph/basic_primitives.h"

namespace hetu {

/// Whether the program has asked that a product read this operand unrounded.
inline bool keeps_full_precision(Value value) {
  while (value.producer->primitive->kind == PrimitiveKind::View && !value.made_by(kFullPrecision))
    value = value.operand(0);
  return value.made_by(kFullPrecision);
}

}  // namespace hetu
