#include "hetu/ops/indexing.h"

#include "bindings.h"
#include "hetu/ops/embedding.h"
#include "hetu/ops/experts.h"
#include "hetu/ops/slicing.h"

namespace hetu::python {

void bind_indexing(nb::module_& module) {
  HETU_BIND(concatenate_op);
  HETU_BIND(masked_fill_op);
  HETU_BIND(where_const_op);
  HETU_BIND(arange_op);
  HETU_BIND(tile_op);
  HETU_BIND(roll_op);
  HETU_BIND(reshape_to_op);
  HETU_BIND(tril_lookup_op);
  module.def("gather_op", [](const Node& x, const Node& indices, int64_t axis, const Site& site) {
    return gather_op(x, axis, indices, site);
  });
  module.def("scatter_add_op", [](const Node& x, const Node& indices, const Node& values, int64_t axis,
                                  const Site& site) { return scatter_add_op(x, axis, indices, values, site); });

  HETU_BIND(argsort_op);
  HETU_BIND(topk_idx_op);
  HETU_BIND(topk_val_op);
  HETU_BIND(cumsum_with_bias_op);
  HETU_BIND(layout_transform_op);
  HETU_BIND(reverse_layout_transform_op);

  module.def("embedding_lookup_op",
             nb::overload_cast<const Node&, const Node&, std::optional<int64_t>, const Site&>(embedding_lookup_op),
             nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  HETU_BIND(hash_ids_op);
  module.def(
      "embedding_bag_op",
      [](const Node& table, const Node& ids, const std::optional<Node>& offsets, const std::optional<Node>& weights,
         bool mean, std::optional<int64_t> padding_id, bool last_offset, const Site& site) {
    const BagOptions options{mean ? BagMode::Mean : BagMode::Sum, weights.value_or(Node()), padding_id, last_offset};
    return embedding_bag_op(table, ids, offsets.value_or(Node()), options, site);
  },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace hetu::python
