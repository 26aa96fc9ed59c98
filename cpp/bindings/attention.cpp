#include "hetu/ops/attention.h"

#include "bindings.h"

namespace hetu::python {

// The facade passes a constructor's nodes first, so each set of optional ones is an overload.
void bind_attention(nb::module_& module) {
  const auto any = nb::arg();
  module.def("attention_op", attention_op, any, any, any, any, any, nb::arg().none(), any, any);
  module.def("attention_op",
             [](const Node& q, const Node& k, const Node& v, bool causal, std::optional<double> scale, double keep_prob,
                const Site& site) { return attention_op(q, k, v, {}, causal, scale, keep_prob, site); },
             any, any, any, any, nb::arg().none(), any, any);

  module.def("rotary_op", [](const Node& x, double offset, double base, bool interleaved, const Site& site) {
    return rotary_op(x, {}, offset, base, interleaved, site);
  });
  module.def("rotary_op", [](const Node& x, const Node& offset, double base, bool interleaved, const Site& site) {
    return rotary_op(x, {}, offset, base, interleaved, site);
  });
  module.def("rotary_op", [](const Node& x, const Node& positions, double offset, double base, bool interleaved,
                             const Site& site) { return rotary_op(x, positions, offset, base, interleaved, site); });
  module.def("rotary_op", [](const Node& x, const Node& positions, const Node& offset, double base, bool interleaved,
                             const Site& site) { return rotary_op(x, positions, offset, base, interleaved, site); });
}

}  // namespace hetu::python
