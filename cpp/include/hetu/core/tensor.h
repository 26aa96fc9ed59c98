#pragma once

#include <memory>
#include <span>
#include <vector>

#include "hetu/core/device.h"
#include "hetu/core/shape.h"

namespace hetu {

class Stream;

/// A row-major array on one device. Copies of a Tensor share its memory.
class Tensor {
 public:
  Tensor() = default;

  static Tensor empty(const Shape& shape, DType dtype = DType::Float32, Device device = cpu());
  static Tensor full(const Shape& shape, double value, DType dtype = DType::Float32, Device device = cpu());

  /// Uses memory of the caller's, which must last as long as `owner` or, without one, as the tensor.
  static Tensor wrap(void* data, const Shape& shape, DType dtype, Device device = cpu(),
                     std::shared_ptr<void> owner = nullptr);

  /// A host tensor with a copy of `values`.
  template <class T>
  static Tensor from(const std::vector<T>& values, const Shape& shape) {
    return from_host(values.data(), values.size(), shape, dtype_of<T>());
  }

  bool defined() const { return defined_; }
  const TensorType& type() const { return type_; }
  const Shape& shape() const { return type_.shape; }
  DType dtype() const { return type_.dtype; }
  Device device() const { return device_; }
  int64_t elements() const { return type_.shape.elements(); }
  size_t bytes() const { return type_.bytes(); }
  void* data() const { return data_; }

  /// The elements of a host tensor. Throws unless they are of type `T`.
  template <class T>
  std::span<T> values() const {
    require_host(dtype_of<T>());
    return {static_cast<T*>(data_), static_cast<size_t>(elements())};
  }

  /// The only element, from any device.
  double item() const;

  /// Views of the same memory.
  Tensor reshaped(const Shape& shape) const;
  Tensor rows(int64_t first, int64_t count) const;

  /// A copy on `device`.
  Tensor copy_to(Device device) const;

  /// This tensor if it is on `device`, or has `dtype`, already; otherwise a copy that is.
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;

  /// Overwrites the elements with those of `source`, which has the same shape.
  void copy_from(const Tensor& source) const;

  /// Queues that copy. The types must be equal. Only wrapped memory must outlive it: a tensor that Hetu allocated may
  /// be dropped at once, since its memory is reused in the stream's order.
  void copy_from(const Tensor& source, Stream& stream) const;

  /// Queues a copy into a new tensor on `device`, which may take memory that the stream's earlier work still uses.
  Tensor copy_to(Device device, Stream& stream) const;

 private:
  static Tensor from_host(const void* values, size_t count, const Shape& shape, DType dtype);
  void require_host(DType dtype) const;

  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  TensorType type_;
  Device device_;
  bool defined_ = false;
};

}  // namespace hetu
