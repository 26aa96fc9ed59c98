#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>

#include "bindings.h"
#include "hetu/ps/roles.h"
#include "hetu/ps/worker_communicator.h"
#include "signals.h"

namespace hetu::python {
namespace {

using Worker = WorkerCommunicator;
using Array = std::optional<Tensor>;
using Integers = std::vector<int64_t>;

std::optional<Worker::Rows> rows_of(const Array& values, const Array& ids) {
  return values ? std::optional(Worker::Rows{*values, ids.value_or(Tensor())}) : std::nullopt;
}

void init_tensor(Worker& worker, int64_t id, int kind, int64_t length, int64_t width, int init, double a, double b,
                 uint64_t seed, int rule, const std::vector<double>& arguments) {
  worker.init_tensor(id, {static_cast<Worker::Kind>(kind), length, width, static_cast<Worker::Init>(init), a, b, seed,
                          static_cast<Worker::Rule>(rule), arguments});
}

void push_pull(Worker& worker, int64_t id, const Array& values, const Array& ids, const Array& out,
               const Array& out_ids) {
  worker.push_pull(id, rows_of(values, ids), rows_of(out, out_ids));
}

int64_t use_data(Worker& worker, bool pushes, const Integers& keys, const Tensor& values, const Integers& lengths) {
  return pushes ? worker.push_data(keys, values, lengths) : worker.pull_data(keys, values, lengths);
}

}  // namespace

void bind_servers(nb::module_& module) {
  using nb::arg;
  // An executor may still wait for the servers while the interpreter ends.
  set_interrupt_check([] {
    if (Py_IsInitialized() != 0) run_signal_handlers();
  });
  module.def("scheduler_init", scheduler_init, WithoutGil());
  module.def("scheduler_finish", scheduler_finish, WithoutGil());
  module.def("server_init", server_init, WithoutGil());
  module.def("server_finish", server_finish, WithoutGil());
  module.def("worker_init", worker_init, WithoutGil());
  module.def("worker_finish", worker_finish, WithoutGil());

  nb::class_<Worker::Traffic>(module, "Traffic", "What a worker's messages to and from the servers have held.")
      .def_ro("messages", &Worker::Traffic::messages)
      .def_ro("bytes_sent", &Worker::Traffic::bytes_sent)
      .def_ro("bytes_received", &Worker::Traffic::bytes_received)
      .def_ro("rows_pushed", &Worker::Traffic::rows_pushed)
      .def_ro("rows_pulled", &Worker::Traffic::rows_pulled);

  nb::class_<Worker>(module, "WorkerCommunicator")
      .def_static("get", &Worker::get, WithoutGil())
      .def("rank", &Worker::rank)
      .def("nrank", &Worker::nrank)
      .def("barrier", &Worker::barrier, WithoutGil())
      .def("init_tensor", init_tensor, WithoutGil())
      .def("push_pull", push_pull, arg(), arg().none(), arg().none(), arg().none(), arg().none(), WithoutGil())
      .def("wait", &Worker::wait, WithoutGil())
      .def("use_data", use_data, WithoutGil())
      .def("wait_data", &Worker::wait_data, WithoutGil())
      .def("clear", &Worker::clear, WithoutGil())
      .def("clear_on_servers", &Worker::clear_on_servers, WithoutGil())
      .def("save_param", &Worker::save_param, WithoutGil())
      .def("load_param", &Worker::load_param, WithoutGil())
      .def("traffic", &Worker::traffic, WithoutGil())
      .def("start_record", &Worker::start_record, WithoutGil())
      .def("write_loads", &Worker::write_loads, WithoutGil());
}

}  // namespace hetu::python
