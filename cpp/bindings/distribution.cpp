#include "hetu/runtime/distribution.h"

#include <nanobind/operators.h>
#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "hetu/graph/node.h"
#include "hetu/ops/dispatch.h"

namespace hetu::python {
namespace {

// Programs write bytes as 80e9.
void make_cluster(Cluster* self, double flops, double memory_bandwidth, double link_bandwidth, double network_bandwidth,
                  double latency, double memory, int workers_per_host, bool overlaps) {
  const bool is_count = memory >= 1 && memory < 0x1p63;
  if (!is_count) throw Error(ErrorKind::Value, "a cluster's memory must be a count of bytes");
  new (self) Cluster{flops,
                     memory_bandwidth,
                     link_bandwidth,
                     network_bandwidth,
                     latency,
                     static_cast<size_t>(memory),
                     workers_per_host,
                     overlaps};
}

void bind_strategies(nb::module_& module) {
  using nb::arg;
  const Parallel plain;
  nb::class_<Parallel>(module, "Parallel",
                       "How a job's workers share the program of one process. Workers that the degrees leave over join "
                       "`data`, if that is 1. `zero` is the ZeRO stage, from 0 to 3.")
      .def(nb::init<int, int, int, int, int, int, int>(), arg("data") = plain.data, arg("tensor") = plain.tensor,
           arg("pipeline") = plain.pipeline, arg("context") = plain.context, arg("expert") = plain.expert,
           arg("zero") = plain.zero, arg("micro_batches") = plain.micro_batches)
      .def_ro("data", &Parallel::data)
      .def_ro("tensor", &Parallel::tensor)
      .def_ro("pipeline", &Parallel::pipeline)
      .def_ro("context", &Parallel::context)
      .def_ro("expert", &Parallel::expert)
      .def_ro("zero", &Parallel::zero)
      .def_ro("micro_batches", &Parallel::micro_batches)
      // NOLINTNEXTLINE(misc-redundant-expression)
      .def(nb::self == nb::self, nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Parallel& self) { return nb::hash(nb::str(self.str().c_str())); })
      .def("__reduce__", [](const Parallel& p) {
    return nb::make_tuple(nb::type<Parallel>(),
                          nb::make_tuple(p.data, p.tensor, p.pipeline, p.context, p.expert, p.zero, p.micro_batches));
  }).def("__repr__", &Parallel::str);
  module.def("automatic_parallel", &Parallel::automatic);
  const Cluster usual;
  nb::class_<Cluster>(module, "Cluster",
                      "The rates of one worker, in FLOPs or bytes a second, and the bytes of its memory. The defaults "
                      "stand for H100s in bf16, eight to a host.")
      .def("__init__", make_cluster, nb::kw_only(), arg("flops") = usual.flops,
           arg("memory_bandwidth") = usual.memory_bandwidth, arg("link_bandwidth") = usual.link_bandwidth,
           arg("network_bandwidth") = usual.network_bandwidth, arg("latency") = usual.latency,
           arg("memory") = usual.memory, arg("workers_per_host") = usual.workers_per_host,
           arg("overlaps") = usual.overlaps);
}

}  // namespace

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
  bind_strategies(module);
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
      .def_rw("servers", &Distribution::servers)
      .def_rw("parallel", &Distribution::parallel, nb::arg().none())
      .def_rw("cluster", &Distribution::cluster, nb::arg().none());
  nb::class_<WorkerRole>(module, "WorkerRole")
      .def_ro("rank", &WorkerRole::rank)
      .def_ro("local_rank", &WorkerRole::local_rank)
      .def_ro("workers", &WorkerRole::workers)
      .def_ro("replica", &WorkerRole::replica)
      .def_ro("replicas", &WorkerRole::replicas)
      .def_ro("comm_mode", &WorkerRole::comm_mode);
}

}  // namespace hetu::python
