#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/runtime/model.h"
#include "signals.h"

namespace hetu::python {

void bind_models(nb::module_& module) {
  using nb::arg;
  using Inputs = std::vector<Model::Input>;
  nb::class_<Model>(module, "Model")
      .def("infer", [](const Model& model, const Inputs& inputs) { return model(inputs, run_signal_handlers); },
           WithoutGil())
      .def("train", [](Model& model, const Inputs& inputs) { return model.train(inputs, run_signal_handlers); },
           WithoutGil())
      .def("input_names", &Model::input_names)
      .def("has_optimizer", &Model::has_optimizer)
      .def("learning_rate", &Model::learning_rate)
      .def("set_learning_rate", &Model::set_learning_rate)
      .def("step_schedules", &Model::step_schedules, arg().none(), WithoutGil())
      .def("state_dict", &Model::state_dict, WithoutGil())
      .def("save", &Model::save, WithoutGil());
  module.def("export_model", export_model, WithoutGil());
  module.def("load_model",
             [](const std::filesystem::path& path, std::optional<Device> device, std::optional<uint64_t> seed,
                bool optimize, const Precision& precision, std::optional<size_t> memory_limit) {
    return load_model(
        path,
        {.device = device, .seed = seed, .optimize = optimize, .precision = precision, .memory_limit = memory_limit});
  },
             arg(), arg().none(), arg().none(), arg(), arg(), arg().none(), WithoutGil());
}

}  // namespace hetu::python
