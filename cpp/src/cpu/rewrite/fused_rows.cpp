#include "cpu/rewrite/fused_rows.h"

#include "primitives/along_axis.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

template <const Primitive& Replaced>
Error explain_as(const Attributes& attributes, int64_t detail) {
  return Replaced.explain_fault(attributes, detail);  // NOLINT(readability-redundant-parentheses): there are none
}

constexpr Primitive row_kernel(std::string_view name, PrecisionClass precision, const PrimitiveOptions& options = {}) {
  return {name, PrimitiveKind::Kernel, kNoGradientRule, unsharded, kMemoryBound, precision, kOutOfPlace, options};
}

}  // namespace

const Primitive kCsrMatmulRelu = row_kernel("csr_matmul_relu", PrecisionClass::Follows);
const Primitive kDotRows = row_kernel("dot_rows", PrecisionClass::Full);
const Primitive kBagStarts =
    row_kernel("bag_starts", PrecisionClass::Follows, {.explain_fault = explain_as<kAssignBags>});
const Primitive kSumBags = row_kernel("sum_bags", PrecisionClass::Full, {.explain_fault = explain_as<kCheckIds>});
const Primitive kGatherAlong =
    row_kernel("gather_along", PrecisionClass::Follows, {.explain_fault = explain_as<kCheckIndices>});
const Primitive kScatterAlong =
    row_kernel("scatter_along", PrecisionClass::Full, {.explain_fault = explain_as<kCheckIndices>});

}  // namespace hetu
