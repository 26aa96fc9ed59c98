#include <nanobind/stl/pair.h>

#include <cstdlib>
#include <exception>

#include "gil.h"
#include "hetu/core/device.h"
#include "hetu/core/error.h"
#include "hetu/core/exit.h"
#include "hetu/core/settings.h"
#include "hetu/runtime/build_info.h"

namespace hetu::python {
namespace {

const char* class_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Shape: return "ShapeError";
    case ErrorKind::Type: return "HetuTypeError";
    case ErrorKind::Index: return "HetuIndexError";
    case ErrorKind::Memory: return "HetuMemoryError";
    case ErrorKind::Io: return "HetuOSError";
    case ErrorKind::Device: return "DeviceError";
    case ErrorKind::Timeout: return "HetuTimeoutError";
    case ErrorKind::Communication: return "CommunicationError";
    case ErrorKind::Value: break;
  }
  return "HetuValueError";
}

void raise(ErrorKind kind, const std::string& text) {
  const nb::object type = nb::module_::import_("hetu.errors").attr(class_for(kind));
  const nb::object decoded = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  PyErr_SetObject(type.ptr(), type(decoded).ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    raise(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    raise(ErrorKind::Memory, "out of memory");
  }
}

/// While Python exits, it unwinds any daemon thread that asks for the GIL. We ask in destructors, where that would
/// abort the process. Such a thread sleeps instead, until the process is gone.
void park_daemon_threads_at_exit() {
  static const std::terminate_handler previous = std::set_terminate([] {
    if (!std::current_exception()) park_if_exiting();
    previous();
    std::abort();
  });
}

}  // namespace
}  // namespace hetu::python

NB_MODULE(_core, module) {
  using namespace hetu;
  using namespace hetu::python;
  // Graphs in a program's globals are still alive at exit.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  park_daemon_threads_at_exit();
  Py_AtExit(prepare_for_exit);

  module.attr("MAX_RANK") = kMaxRank;
  module.def("version", version);
  module.def("build_info", build_info);
  module.def("num_threads", num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("set_random_seed", set_random_seed);
  module.def("cuda_available", cuda_available);

  bind_arrays(module);
  bind_graph(module);
  bind_control(module);
  bind_training(module);
  bind_distribution(module);
  bind_executor(module);
  bind_checkpoints(module);
  bind_links(module);
  bind_communicators(module);
  bind_servers(module);
  bind_cache(module);
  bind_front_end(module);
  bind_models(module);
  bind_graph_reading(module);
}
