// Lets a Python callable stand for a std::function. It takes the place of nanobind's conversion, which aborts the
// process if Python exits while a daemon thread is within the call.
#pragma once

#include <functional>
#include <memory>

#include "gil.h"

namespace hetu::python {

/// `noexcept` parks a daemon thread here (see module.cpp), before unwinding releases what needs the GIL.
[[gnu::noinline]] inline PyObject* call_or_park(PyObject* callable, PyObject* arguments) noexcept {
  return PyObject_CallObject(callable, arguments);
}

/// May be copied and dropped on any thread, and after Python has ended.
inline std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
    if (Py_IsInitialized() == 0) return;
    if (const nb::gil_scoped_acquire gil; gil.is_valid()) Py_DECREF(held);
  }};
}

}  // namespace hetu::python

template <class Result, class... Arguments>
struct nanobind::detail::type_caster<std::function<Result(Arguments...)>> {
  using ResultCaster = make_caster<std::conditional_t<std::is_void_v<Result>, void_type, Result>>;
  NB_TYPE_CASTER(std::function<Result(Arguments...)>, const_name("collections.abc.Callable[[") +
                                                          concat(make_caster<Arguments>::Name...) + const_name("], ") +
                                                          ResultCaster::Name + const_name("]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyCallable_Check(source.ptr()) == 0) return source.is_none();
    value = [callable = hetu::python::share(source)](Arguments... arguments) {
      const hetu::python::WithGil gil;
      if (!gil.is_valid()) raise("Python is exiting");
      const object result = steal(hetu::python::call_or_park(callable.get(), nanobind::make_tuple(arguments...).ptr()));
      if (!result.is_valid()) throw python_error();
      return cast<Result>(result);
    };
    return true;
  }
};
