#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "hetu/runtime/decoder.h"
#include "hetu/runtime/quantization.h"
#include "signals.h"

namespace hetu::python {

namespace {

void bind_quantization(nb::module_& module) {
  nb::enum_<WeightFormat>(module, "WeightFormat")
      .value("float32", WeightFormat::Float32)
      .value("bf16", WeightFormat::BFloat16)
      .value("int8", WeightFormat::Int8)
      .value("int4", WeightFormat::Int4);
  nb::class_<Quantization>(module, "Quantization")
      .def(nb::init<WeightFormat, decltype(Quantization::exceptions), bool>());
  module.def("quantize", quantize, WithoutGil());
  module.def("quantize_frozen", quantize_frozen, WithoutGil());
}

void bind_decoders(nb::module_& module) {
  using nb::arg;
  using Ids = std::vector<int64_t>;
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<double, double, int64_t, double, double, std::optional<uint64_t>, std::optional<Ids>>(), arg(),
           arg(), arg(), arg(), arg(), arg().none(), arg().none());
  nb::class_<Generation>(module, "Generation").def("next", [](Generation& generation) {
    const std::optional<Token> token = generation.next(run_signal_handlers);
    return token ? std::optional(std::pair(token->prompt, token->id)) : std::nullopt;
  }, WithoutGil());
  nb::class_<Decoder>(module, "Decoder")
      // It takes the model over.
      .def("__init__", [](Decoder* self, Model& model) { new (self) Decoder(std::move(model)); })
      .def("generate", &Decoder::generate, WithoutGil())
      .def("logits", [](const Decoder& decoder, const Ids& ids) { return decoder.logits(ids, run_signal_handlers); },
           WithoutGil())
      .def("context", &Decoder::context)
      .def("vocabulary", &Decoder::vocabulary)
      .def("stop_tokens", &Decoder::stop_tokens)
      .def("save", &Decoder::save, WithoutGil());
}

}  // namespace

void bind_models(nb::module_& module) {
  using nb::arg;
  using Inputs = std::vector<Model::Input>;
  nb::enum_<TableFormat>(module, "TableFormat")
      .value("as_trained", TableFormat::AsTrained)
      .value("int8", TableFormat::Int8);
  nb::class_<Model>(module, "Model")
      .def("infer", [](const Model& model, const Inputs& inputs) { return model(inputs, run_signal_handlers); },
           WithoutGil())
      .def("train", [](Model& model, const Inputs& inputs) { return model.train(inputs, run_signal_handlers); },
           WithoutGil())
      .def("update", &Model::update, WithoutGil())
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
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
  bind_quantization(module);
  bind_decoders(module);
}

}  // namespace hetu::python
