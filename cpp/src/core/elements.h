// From a dtype to the C++ type of its elements.
#pragma once

#include "core/element_types.h"
#include "hetu/core/dtype.h"

namespace hetu {

/// Calls `visitor` with a zero element of `dtype`.
template <class Visitor>
constexpr auto with_element(DType dtype, const Visitor& visitor) {
#define HETU_CASE(enumerator, element, ...) \
  case DType::enumerator: return visitor(element{});
  switch (dtype) { HETU_DTYPE_TABLE(HETU_CASE) }  // NOLINT(bugprone-branch-clone)
#undef HETU_CASE
  return visitor(Bool{});
}

}  // namespace hetu
