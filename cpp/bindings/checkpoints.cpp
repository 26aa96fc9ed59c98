#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "callbacks.h"
#include "hetu/runtime/executor.h"
#include "hetu/runtime/files.h"

namespace hetu::python {

void bind_checkpoints(nb::module_& module) {
  using Path = std::filesystem::path;
  const auto save = [](const Executor& executor, const Path& path, Metadata metadata, bool background) {
    executor.save_checkpoint(path, {std::move(metadata), background});
  };
  module.def("save_checkpoint", save, WithoutGil());
  module.def("load_checkpoint", &Executor::load_checkpoint, WithoutGil());
  module.def("warm_start", [](Executor& executor, const Path& path) {
    auto keys = executor.warm_start(path);
    return std::pair(std::move(keys.missing), std::move(keys.unexpected));
  }, WithoutGil());
  module.def("wait_for_checkpoint", wait_for_checkpoint, WithoutGil());
  module.def("checkpoint_metadata", checkpoint_metadata, WithoutGil());
  module.def("read_weights", read_weights, WithoutGil());
  module.def("load_state_dict", [](Executor& executor, const std::variant<StateDict, Path>& source, bool strict) {
    auto keys = std::visit([&](const auto& given) { return executor.load_state_dict(given, strict); }, source);
    return std::pair(std::move(keys.missing), std::move(keys.unexpected));
  }, WithoutGil());

  module.def("read_together", read_together, WithoutGil());
  module.def("refuse_overwriting", nb::overload_cast<const Path&, uint64_t>(refuse_overwriting), WithoutGil());
  module.def("refuse_overwriting", nb::overload_cast<const State&, const Path&>(refuse_overwriting), WithoutGil());
  module.def("uses_in", uses_in, WithoutGil());
  module.def("describe_uses",
             [](const std::vector<Node>& roots, const std::vector<std::tuple<Node, std::string, std::string>>& given) {
    std::vector<Namesake> namesakes;
    namesakes.reserve(given.size());
    for (const auto& [variable, name, stem] : given) namesakes.push_back({variable, name, stem});
    return describe_uses(roots, namesakes);
  });
  HETU_BIND(refuse_swapped);
  HETU_BIND(set_identifiers);

  const auto open = [](Checkpoints* self, Executor& executor, Path folder, int64_t every, int64_t keep, bool background,
                       std::vector<int> signals, int64_t deltas) {
    const nb::gil_scoped_release released;
    new (self) Checkpoints(executor, std::move(folder), {every, keep, background, std::move(signals), deltas});
  };
  const auto resume = [](Checkpoints& self) {
    Checkpoints::Resumed resumed = self.resume();
    return std::pair(resumed.step, std::move(resumed.metadata));
  };
  nb::class_<Checkpoints>(module, "Checkpoints")
      .def("__init__", open, nb::keep_alive<1, 2>())
      .def("resume", resume, WithoutGil())
      .def("save", &Checkpoints::save, WithoutGil())
      .def("after_step", &Checkpoints::after_step, WithoutGil())
      .def("close", &Checkpoints::close, WithoutGil())
      .def("steps", &Checkpoints::steps, WithoutGil())
      .def("path_of", &Checkpoints::path_of);
}

}  // namespace hetu::python
