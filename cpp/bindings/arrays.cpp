#include <nanobind/ndarray.h>
#include <nanobind/stl/unique_ptr.h>

#include <algorithm>

#include "bindings.h"
#include "hetu/core/error.h"
#include "hetu/core/sparse.h"
#include "hetu/core/stream.h"

namespace hetu::python {
namespace {

using nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(const DTypeInfo& info) {
  using enum dtype_code;
  constexpr std::array kByKind{Float, Bfloat, Int, UInt, Bool};
  return {static_cast<uint8_t>(kByKind[static_cast<size_t>(info.kind)]), static_cast<uint8_t>(8 * info.bytes), 1};
}

/// A tensor over the memory of a NumPy or DLPack array, if it lies as a tensor's must.
template <class... Constraints>
std::optional<Tensor> borrow(nb::handle object) {
  using Array = nb::ndarray<nb::c_contig, Constraints...>;
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(object, *array, false)) return std::nullopt;
  const auto* type = std::ranges::find(kDTypes, array->dtype(), dlpack_type);
  const bool on_gpu = array->device_type() == nb::device::cuda::value;
  const bool on_cpu = array->device_type() == nb::device::cpu::value;
  void* data = const_cast<void*>(static_cast<const void*>(array->data()));
  if (type == kDTypes.end() || !(on_cpu || on_gpu) || reinterpret_cast<uintptr_t>(data) % array->itemsize() != 0) {
    return std::nullopt;
  }
  if (on_gpu) await_other_libraries(gpu(array->device_id()));
  return Tensor::wrap(data, Shape(std::span(array->shape_ptr(), array->ndim())), type->dtype,
                      on_gpu ? gpu(array->device_id()) : cpu(), array);
}

// The borrower's kernels may still be queued, and must end before the pool hands the memory out again.
void take_back(void* held) noexcept {
  const std::unique_ptr<Tensor> tensor(static_cast<Tensor*>(held));
  try {
    await_other_libraries(tensor->device());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more
  }
}

template <class Framework>
nb::ndarray<Framework> lend(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), take_back);
  std::array<size_t, kMaxRank> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  return {tensor.data(),
          static_cast<size_t>(tensor.shape().rank()),
          shape.data(),
          owner,
          nullptr,
          dlpack_type(info_of(tensor.dtype())),
          static_cast<int>(tensor.device().kind),
          tensor.device().index};
}

void bind_tensor(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (const DTypeInfo& info : kDTypes) dtypes.value(info.numpy_name, info.dtype);

  nb::class_<Device>(module, "Device").def_ro("index", &Device::index).def_prop_ro("is_cpu", &Device::is_cpu);
  module.def("cpu", cpu);
  module.def("gpu", gpu);

  nb::class_<Tensor>(module, "Tensor")
      .def_static("empty", &Tensor::empty)
      .def_static("borrow", &borrow<nb::ro>)
      .def_static("borrow_writable", &borrow<>)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", [](const Tensor& tensor) { return dense_strides(tensor.shape()); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device, nb::rv_policy::copy)
      .def("reshaped", &Tensor::reshaped)
      .def("copy_to", nb::overload_cast<Device>(&Tensor::copy_to, nb::const_), WithoutGil())
      .def("to_dtype", nb::overload_cast<DType>(&Tensor::to, nb::const_), WithoutGil())
      .def("copy_from", nb::overload_cast<const Tensor&>(&Tensor::copy_from, nb::const_), WithoutGil())
      .def("copy_on", nb::overload_cast<const Tensor&, Stream&>(&Tensor::copy_from, nb::const_), WithoutGil())
      .def("numpy",
           [](const Tensor& tensor) {
    return lend<nb::numpy>(tensor.to(cpu()).to(tensor.dtype() == DType::BFloat16 ? DType::Float32 : tensor.dtype()));
  }, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"))
      .def("dlpack", &lend<nb::array_api>, nb::sig("def dlpack(self) -> typing.Any"));
}

}  // namespace

void bind_arrays(nb::module_& module) {
  nb::class_<Event>(module, "Event")
      .def("reached", &Event::reached)
      .def("synchronize", &Event::synchronize, WithoutGil());
  nb::class_<Stream>(module, "Stream")
      .def("record", &Stream::record, WithoutGil())
      .def("synchronize", &Stream::synchronize, WithoutGil());
  bind_tensor(module);
  module.def("create_stream", create_stream);
  module.def("create_event", create_event);

  nb::class_<CsrMatrix>(module, "CsrMatrix")
      .def(nb::init<int64_t, int64_t, Tensor, Tensor, Tensor>())
      .def_static("from_coordinates", &CsrMatrix::from_coordinates, WithoutGil())
      .def_ro("row_starts", &CsrMatrix::row_starts)
      .def_ro("column_indices", &CsrMatrix::column_indices)
      .def_ro("values", &CsrMatrix::values)
      .def("to", &CsrMatrix::to);

  nb::class_<IndexedSlices>(module, "IndexedSlices")
      .def(nb::init<Tensor, Tensor, Shape>())
      .def_ro("indices", &IndexedSlices::indices)
      .def_ro("values", &IndexedSlices::values)
      .def_ro("dense_shape", &IndexedSlices::dense_shape)
      .def("deduplicated", &IndexedSlices::deduplicated, WithoutGil())
      .def("to_dense", &IndexedSlices::to_dense, WithoutGil());
}

}  // namespace hetu::python
