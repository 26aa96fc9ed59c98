#include "hetu/runtime/distribution.h"

#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "hetu/graph/node.h"
#include "hetu/ops/dispatch.h"

namespace hetu::python {

void bind_distribution(nb::module_& module) {
  using Members = std::vector<std::vector<std::pair<Device, std::string>>>;
  nb::class_<Placement>(module, "Placement").def("__init__", [](Placement* self, const Members& members) {
    new (self) Placement;
    for (const auto& member : members) {
      Placement::Member& devices = self->members.emplace_back();
      for (const auto& [device, host] : member) devices.emplace_back(device, host);
    }
  });
  module.def("placed_site", &Site::on);
  HETU_BIND(dispatch);

  nb::enum_<CommMode>(module, "CommMode")
      .value("AllReduce", CommMode::AllReduce)
      .value("PS", CommMode::Servers)
      .value("Hybrid", CommMode::Hybrid);
  nb::enum_<GradReduce>(module, "GradReduce").value("sum", GradReduce::Sum).value("mean", GradReduce::Mean);
  nb::enum_<Pipeline>(module, "Pipeline")
      .value("gpipe", Pipeline::GPipe)
      .value("pipedream", Pipeline::PipeDream)
      .value("hetpipe", Pipeline::HetPipe)
      .value("one_f_one_b", Pipeline::OneFOneB);
  nb::enum_<CachePolicy>(module, "CachePolicy")
      .value("LRU", CachePolicy::Lru)
      .value("LFU", CachePolicy::Lfu)
      .value("LFUOpt", CachePolicy::LfuOpt);

  nb::class_<ServerOptions>(module, "ServerOptions")
      .def(nb::init<std::optional<int64_t>, bool, bool, std::optional<CachePolicy>, int64_t>(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Distribution>(module, "Distribution")
      .def(nb::init<>())
      .def_rw("comm_mode", &Distribution::comm_mode, nb::arg().none())
      .def_rw("placement", &Distribution::placement, nb::arg().none())
      .def_rw("grad_reduce", &Distribution::grad_reduce)
      .def_rw("per_rank", &Distribution::per_rank, nb::arg().none())
      .def_rw("timeout", &Distribution::timeout, nb::arg().none())
      .def_rw("pipeline", &Distribution::pipeline, nb::arg().none())
      .def_rw("shard_optimizer", &Distribution::shard_optimizer)
      .def_rw("grad_dtype", &Distribution::grad_dtype, nb::arg().none())
      .def_rw("sync_batch_norm", &Distribution::sync_batch_norm)
      .def_rw("servers", &Distribution::servers);
  nb::class_<WorkerRole>(module, "WorkerRole")
      .def_ro("rank", &WorkerRole::rank)
      .def_ro("local_rank", &WorkerRole::local_rank)
      .def_ro("workers", &WorkerRole::workers)
      .def_ro("replica", &WorkerRole::replica)
      .def_ro("replicas", &WorkerRole::replicas)
      .def_ro("comm_mode", &WorkerRole::comm_mode);
}

}  // namespace hetu::python
