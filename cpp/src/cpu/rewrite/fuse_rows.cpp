#include "cpu/rewrite/fuse_lookups.h"
#include "cpu/rewrite/fused_rows.h"
#include "cpu/rewrite/rewrites.h"
#include "primitives/primitives.h"

namespace hetu {

namespace {

void fold_relus(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  rewrite(graph, [&](Instruction& relu) -> Value {
    if (!relu.is(primitive_of(Elementwise::Relu)) || !relu.origin.device.is_cpu()) return {};
    const Instruction& product = *relu.inputs[0].producer;
    if (!product.is(kCsrMatmul) || uses[product.index] != 1 || product.attributes.flag("transposed")) return {};
    graph.origin = product.origin;
    return graph.emit(kCsrMatmulRelu, product.inputs, product.types, product.attributes);
  });
}

}  // namespace

void fuse_rows(Graph& graph) {
  fold_relus(graph);
  fuse_lookups(graph);
  fuse_sorts(graph);
}

}  // namespace hetu
