#include "hetu/core/shape.h"

#include <algorithm>
#include <numeric>

#include "hetu/core/error.h"

namespace hetu {
namespace {

// Leaves room to add up the byte counts of many such tensors without overflow.
constexpr int64_t kMaxElements = int64_t{1} << 52;

}  // namespace

Shape::Shape(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

Shape Shape::filled(int rank, int64_t value) {
  Shape result;
  for (int axis = 0; axis < rank; ++axis) result.push_back(value);
  return result;
}

void Shape::push_back(int64_t value) {
  require(rank_ < kMaxRank, ErrorKind::Shape, "a tensor can have at most {} axes", kMaxRank);
  (*this)[rank_++] = value;
}

Shape Shape::slice(int first, int last) const { return Shape(std::span(begin() + first, begin() + last)); }

Shape Shape::followed_by(const Shape& tail) const {
  Shape result = *this;
  for (const int64_t value : tail) result.push_back(value);
  return result;
}

int64_t Shape::elements() const {
  // Empty tensors are bounded too, since their strides multiply the other extents.
  int64_t product = 1;
  bool any_zero = false;
  for (const int64_t extent : *this) {
    if (extent == kUnknownSize)
      throw UnknownSizeError(ErrorKind::Shape, message("the shape {} has an unknown size", *this));
    require(extent >= 0, ErrorKind::Shape, "the shape {} has a negative size", *this);
    any_zero |= extent == 0;
    const bool overflows = __builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product);
    require(!overflows && product <= kMaxElements, ErrorKind::Memory, "the shape {} is too large for any memory",
            *this);
  }
  return any_zero ? 0 : product;
}

int64_t Shape::count() const { return is_known() ? elements() : kUnknownSize; }
bool Shape::is_known() const { return std::find(begin(), end(), kUnknownSize) == end(); }

bool Shape::operator==(const Shape& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

std::string Shape::str() const {
  std::string text = "[";
  for (int axis = 0; axis < rank_; ++axis)
    text.append(axis > 0 ? "," : "").append((*this)[axis] == kUnknownSize ? "?" : std::to_string((*this)[axis]));
  return text + "]";
}

Shape axes_in_order(int rank) {
  Shape axes = Shape::filled(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::string TensorType::str() const { return message("{}{}{}", csr ? "sparse " : "", name_of(dtype), shape); }

}  // namespace hetu
