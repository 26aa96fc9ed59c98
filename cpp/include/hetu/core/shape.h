#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "hetu/core/dtype.h"
#include "hetu/core/error.h"

namespace hetu {

inline constexpr int kMaxRank = 12;

/// In the type of a node: a size that each run decides. No tensor has it.
inline constexpr int64_t kUnknownSize = -(int64_t{1} << 55) - 1;

/// What `Shape::elements` throws for such a size.
struct UnknownSizeError : Error {
  using Error::Error;
};

/// One integer per axis: extents, strides, axis numbers or offsets. It never allocates.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(std::span(values.begin(), values.size())) {}
  explicit Shape(std::span<const int64_t> values);

  static Shape filled(int rank, int64_t value);

  int rank() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  int64_t operator[](int64_t axis) const { return values_[static_cast<size_t>(axis)]; }
  int64_t& operator[](int64_t axis) { return values_[static_cast<size_t>(axis)]; }
  int64_t back() const { return (*this)[rank_ - 1]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + rank_; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return values_.data() + rank_; }

  void push_back(int64_t value);

  /// The entries of axes `first` up to, but not including, `last`.
  Shape slice(int first, int last) const;
  Shape slice(int first) const { return slice(first, rank_); }
  Shape followed_by(const Shape& tail) const;

  /// The product of the entries. Throws if one is negative or no memory could hold that many.
  int64_t elements() const;

  /// The same, or `kUnknownSize` if an entry is unknown.
  int64_t count() const;
  bool is_known() const;

  bool operator==(const Shape& other) const;
  std::string str() const;

 private:
  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

/// 0, 1, ..., rank - 1.
Shape axes_in_order(int rank);

/// The strides, in elements, of a row-major tensor.
Shape dense_strides(const Shape& shape);

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;
  bool csr = false;  ///< A compressed sparse row matrix. Its count of non-zeros is no part of its type.

  size_t bytes() const { return static_cast<size_t>(shape.elements()) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
  std::string str() const;
};

}  // namespace hetu
