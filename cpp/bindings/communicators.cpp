#include "bindings.h"
#include "hetu/ops/collectives.h"
#include "hetu/ops/distgcn.h"
#include "signals.h"

namespace hetu::python {
namespace {

void bind_handle(nb::module_& module) {
  nb::enum_<ReduceOp>(module, "ReduceOp")
      .value("sum", ReduceOp::Sum)
      .value("mean", ReduceOp::Mean)
      .value("max", ReduceOp::Max)
      .value("min", ReduceOp::Min)
      .value("prod", ReduceOp::Prod);
  using In = const Tensor&;
  nb::class_<Communicator>(module, "Communicator")
      .def_static("world", Communicator::world, WithoutGil())
      .def_static("group", Communicator::group, WithoutGil())
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def_prop_ro("local_rank", &Communicator::local_rank)
      .def_prop_ro("local_size", &Communicator::local_size)
      .def_prop_ro("world_ranks", &Communicator::world_ranks)
      .def("host", &Communicator::host)
      .def("barrier", &Communicator::barrier, WithoutGil())
      .def("all_reduce", nb::overload_cast<In, In, ReduceOp>(&Communicator::all_reduce, nb::const_), WithoutGil())
      .def("broadcast", &Communicator::broadcast, WithoutGil())
      .def("all_gather", nb::overload_cast<In, In>(&Communicator::all_gather, nb::const_), WithoutGil())
      .def("all_gather_each", &Communicator::all_gather_each, WithoutGil())
      .def("send", &Communicator::send, WithoutGil())
      .def("receive_into", &Communicator::receive_into, WithoutGil());
  module.def("flush_messages", flush_messages, WithoutGil());
  module.def("fail_job", fail_job, WithoutGil());
  module.def("abort_job", [](const std::string& reason, int status) { abort_job(reason, status); }, WithoutGil());
}

}  // namespace

void bind_communicators(nb::module_& module) {
  set_wait_poll(run_signal_handlers);
  bind_handle(module);
  nb::class_<FusionOptions>(module, "FusionOptions").def(nb::init<int, int64_t>());
  nb::class_<PeerBlocks>(module, "PeerBlocks").def(nb::init<std::vector<int64_t>, std::vector<int64_t>>());
  HETU_BIND(allreduce_op);
  HETU_BIND(reduce_to_root_op);
  HETU_BIND(reduce_scatter_op);
  HETU_BIND(broadcast_from_root_op);
  HETU_BIND(allgather_op);
  HETU_BIND(scatter_from_root_op);
  HETU_BIND(gather_to_root_op);
  HETU_BIND(alltoall_op);
  HETU_BIND(alltoallv_op);
  HETU_BIND(pipeline_send_op);
  module.def("pipeline_receive_op",
             [](const Communicator& group, int source, int64_t tag, const std::optional<Shape>& shape, DType dtype,
                const Site& site) {
    return pipeline_receive_op(group, source, tag, shape ? std::optional(TensorType{dtype, *shape}) : std::nullopt,
                               site);
  },
             nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  HETU_BIND(set_split_strategy_by_index);
  HETU_BIND(set_split_strategy_by_size);

  nb::class_<GraphPartition>(module, "GraphPartition")
      .def(nb::init<Communicator, int64_t, int>())
      .def_rw("weight_group", &GraphPartition::weight_group)
      .def("own_rows", &GraphPartition::own_rows);
  HETU_BIND(distgcn_15d_op);
  module.def("distgcn_15d_op",
             [](const Node& adjacency, const Node& features, const GraphPartition& partition, const Site& site) {
    return distgcn_15d_op(adjacency, features, {}, partition, site);
  });
}

}  // namespace hetu::python
