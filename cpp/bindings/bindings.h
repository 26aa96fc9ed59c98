// The extension module `hetu._core`. It converts and forwards; the facade has checked the arguments' Python types.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "hetu/core/shape.h"

// The facade passes a constructor's nodes first, so the few that take them otherwise get a lambda.
#define HETU_BIND(constructor) module.def(#constructor, constructor)

namespace hetu::python {

namespace nb = nanobind;

/// For whatever may take long, or wait for a thread that needs the interpreter.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_arrays(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_control(nb::module_& module);
void bind_training(nb::module_& module);
void bind_executor(nb::module_& module);
void bind_links(nb::module_& module);
void bind_communicators(nb::module_& module);
void bind_distribution(nb::module_& module);
void bind_servers(nb::module_& module);
void bind_cache(nb::module_& module);
void bind_models(nb::module_& module);
void bind_graph_reading(nb::module_& module);
void bind_front_end(nb::module_& module);
void bind_checkpoints(nb::module_& module);

}  // namespace hetu::python

// An unknown size arrives in Python as None.
template <>
struct nanobind::detail::type_caster<hetu::Shape> {
  NB_TYPE_CASTER(hetu::Shape, const_name("tuple[int, ...]"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<std::vector<int64_t>> list;
    if (!list.from_python(source, flags, cleanup) || list.value.size() > hetu::kMaxRank) return false;
    value = hetu::Shape(list.value);
    return true;
  }

  static handle from_cpp(const hetu::Shape& shape, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    PyObject* result = PyTuple_New(shape.rank());
    for (int axis = 0; result != nullptr && axis < shape.rank(); ++axis) {
      PyTuple_SetItem(result, axis,
                      shape[axis] == hetu::kUnknownSize ? Py_NewRef(Py_None) : PyLong_FromLongLong(shape[axis]));
    }
    return result;
  }
};
