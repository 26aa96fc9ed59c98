#include "bindings.h"
#include "hetu/core/settings.h"
#include "hetu/train/link_nodes.h"

namespace hetu::python {

void bind_links(nb::module_& module) {
  module.def("default_seed", default_seed);
  module.def("address_of", [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); });

  nb::enum_<link::Normalize>(module, "Normalize")
      .value("CHANNELS", link::Normalize::Channels)
      .value("ROWS", link::Normalize::Rows);
  nb::class_<link::Step>(module, "LinkStep").def(nb::init<Node, Node, std::vector<Tensor>>());

  module.def("link_fitted", link::fitted);
  module.def("link_softmax_gradient", link::softmax_gradient);
  module.def("link_seeded_dropout", link::seeded_dropout);
  module.def("link_normalization", link::normalization);
  module.def("link_normalization_gradients", link::normalization_gradients);
  module.def("link_sgd_update", link::sgd_update);
  module.def("link_momentum_update", link::momentum_update);
  module.def("link_adagrad_update", link::adagrad_update);
  module.def("link_adam_update", link::adam_update);
}

}  // namespace hetu::python
