#include "hetu/core/tensor.h"

#include "core/convert.h"
#include "core/driver.h"
#include "hetu/core/error.h"

namespace hetu {

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  const Device resolved = resolve_device(device);
  std::shared_ptr<void> block = driver_for(resolved).memory().allocate(TensorType{dtype, shape}.bytes());
  void* data = block.get();
  return wrap(data, shape, dtype, resolved, std::move(block));
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype, Device device) {
  const Tensor host = empty(shape, dtype);
  converter(dtype, DType::Float64)(host.data_, 1, &value, 0, host.elements());
  return host.to(device);
}

Tensor Tensor::wrap(void* data, const Shape& shape, DType dtype, Device device, std::shared_ptr<void> owner) {
  const bool readable = data != nullptr && reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0;
  require(shape.elements() == 0 || readable, ErrorKind::Value, "a tensor's memory must be aligned and not null");
  Tensor tensor;
  tensor.owner_ = std::move(owner);
  tensor.data_ = data;
  tensor.type_ = {dtype, shape};
  tensor.device_ = resolve_device(device);
  tensor.defined_ = true;
  return tensor;
}

Tensor Tensor::from_host(const void* values, size_t count, const Shape& shape, DType dtype) {
  require(static_cast<int64_t>(count) == shape.elements(), ErrorKind::Shape, "{} values do not fill the shape {}",
          count, shape);
  return wrap(const_cast<void*>(values), shape, dtype).copy_to(cpu());
}

void Tensor::require_host(DType dtype) const {
  require(defined_, ErrorKind::Value, "the tensor is undefined");
  require(device_.is_cpu(), ErrorKind::Device, "the tensor is on {}: copy it to the CPU to read it", device_);
  require(dtype == type_.dtype, ErrorKind::Type, "cannot read {} as {}", type_, name_of(dtype));
}

double Tensor::item() const {
  require(defined_ && elements() == 1, ErrorKind::Shape, "only a tensor of one element has an item, not {}", type_);
  double value = 0;
  wrap(&value, shape(), DType::Float64).copy_from(*this);
  return value;
}

Tensor Tensor::reshaped(const Shape& shape) const {
  require(shape.elements() == elements(), ErrorKind::Shape, "cannot reshape {} to {}", type_, shape);
  Tensor view = *this;
  view.type_.shape = shape;
  return view;
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  require(shape().rank() > 0 && first >= 0 && count >= 0 && count <= shape()[0] - first, ErrorKind::Index,
          "{} has no {} rows from row {}", type_, count, first);
  Tensor view = *this;
  view.type_.shape[0] = count;
  view.data_ = static_cast<char*>(data_) + static_cast<size_t>(first) * TensorType{dtype(), shape().slice(1)}.bytes();
  return view;
}

Tensor Tensor::copy_to(Device device) const {
  Tensor copy = empty(shape(), dtype(), device);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(Device device) const { return resolve_device(device) == device_ ? *this : copy_to(device); }

Tensor Tensor::to(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor converted = empty(shape(), dtype, device_);
  converted.copy_from(*this);
  return converted;
}

void Tensor::copy_from(const Tensor& source) const {
  require(defined_ && source.defined_, ErrorKind::Value, "cannot copy to or from an undefined tensor");
  require(shape() == source.shape(), ErrorKind::Shape, "cannot copy {} into {}: the shapes must be equal", source.type_,
          type_);
  if (elements() == 0) return;
  if (dtype() != source.dtype()) {
    const Tensor from = source.device_.is_cpu() ? source : empty(shape(), source.dtype());
    if (!source.device_.is_cpu()) driver_for(source.device_).copy(from.data_, source.data_, source.bytes());
    const Tensor to = device_.is_cpu() ? *this : empty(shape(), dtype());
    converter(dtype(), source.dtype())(to.data_, 1, from.data_, 1, elements());
    if (!device_.is_cpu()) driver_for(device_).copy(data_, to.data_, bytes());
  } else if (device_.is_cpu() || source.device_.is_cpu() || device_ == source.device_) {
    driver_for(device_.is_cpu() ? source.device_ : device_).copy(data_, source.data_, bytes());
  } else {
    const Tensor staged = empty(shape(), dtype());
    driver_for(source.device_).copy(staged.data_, source.data_, bytes());
    driver_for(device_).copy(data_, staged.data_, bytes());
  }
}

void Tensor::copy_from(const Tensor& source, Stream& stream) const {
  require(defined_ && source.defined_ && type_ == source.type_, ErrorKind::Shape,
          "cannot copy {} into {} on a stream: the shapes and dtypes must be equal", source.type_, type_);
  stream.copy(data_, source.data_, bytes());
  const std::shared_ptr<Event> done = stream.create_event();
  stream.record(*done);
  for (const Tensor* tensor : {this, &source}) MemoryPool::note_use(tensor->owner_, stream, done);
}

Tensor Tensor::copy_to(Device device, Stream& stream) const {
  const std::shared_ptr<void> block = driver_for(resolve_device(device)).memory().allocate(bytes(), &stream);
  Tensor copy = wrap(block.get(), shape(), dtype(), device, block);
  copy.copy_from(*this, stream);
  return copy;
}

}  // namespace hetu
