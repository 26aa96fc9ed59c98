#include "bindings.h"
#include "hetu/ps/cache_table.h"

namespace hetu::python {

void bind_cache(nb::module_& module) {
  using nb::arg;
  using Array = const std::optional<Tensor>&;
  nb::class_<CacheCall>(module, "CacheCall")
      .def_ro("is_pull", &CacheCall::is_pull)
      .def_ro("is_full", &CacheCall::is_full)
      .def_ro("ids", &CacheCall::ids)
      .def_ro("distinct", &CacheCall::distinct)
      .def_ro("misses", &CacheCall::misses)
      .def_ro("transferred", &CacheCall::transferred)
      .def_ro("milliseconds", &CacheCall::milliseconds);
  nb::class_<CachedRow>(module, "CachedRow")
      .def_ro("version", &CachedRow::version)
      .def_ro("updates", &CachedRow::updates)
      .def_ro("value", &CachedRow::value)
      .def_ro("pending", &CachedRow::pending);

  const auto exchange = [](CacheSparseTable& table, Array pull_ids, Array out, Array push_ids, Array deltas) {
    const Tensor none;
    table.exchange(pull_ids.value_or(none), out.value_or(none), push_ids.value_or(none), deltas.value_or(none));
  };
  nb::class_<CacheSparseTable>(module, "CacheSparseTable")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t, CachePolicy, int64_t>(), WithoutGil())
      .def("exchange", exchange, arg().none(), arg().none(), arg().none(), arg().none(), WithoutGil())
      .def("wait", &CacheSparseTable::wait, WithoutGil())
      .def("flush", &CacheSparseTable::flush, WithoutGil())
      .def("set_bypassed", &CacheSparseTable::set_bypassed, WithoutGil())
      .def("cached_ids", &CacheSparseTable::cached_ids, WithoutGil())
      .def("peek", &CacheSparseTable::peek, WithoutGil())
      .def("set_recording", &CacheSparseTable::set_recording, WithoutGil())
      .def("calls", &CacheSparseTable::calls, WithoutGil());
}

}  // namespace hetu::python
