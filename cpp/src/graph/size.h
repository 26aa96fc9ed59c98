// Arithmetic on sizes, which may be unknown while a node's type is inferred. No plan has an unknown size.
#pragma once

#include <algorithm>

#include "hetu/core/shape.h"

namespace hetu {

/// Whatever is computed from an unknown size is unknown.
class Size {
 public:
  Size(int64_t value) : value_(value) {}
  operator int64_t() const { return value_; }

  bool known() const { return value_ != kUnknownSize; }
  std::string str() const { return known() ? std::to_string(value_) : "?"; }

 private:
  int64_t value_;
};

template <class A, class B>
concept SizeOperands = (std::same_as<A, Size> && (std::same_as<B, Size> || std::integral<B>)) ||
                       (std::integral<A> && std::same_as<B, Size>);

#define HETU_SIZE_OPERATOR(symbol)                                                           \
  template <class A, class B>                                                                \
    requires SizeOperands<A, B>                                                              \
  Size operator symbol(A a, B b) {                                                           \
    return Size(a).known() && Size(b).known() ? int64_t{a} symbol int64_t{b} : kUnknownSize; \
  }
HETU_SIZE_OPERATOR(+)
HETU_SIZE_OPERATOR(-)
HETU_SIZE_OPERATOR(*)
HETU_SIZE_OPERATOR(/)
HETU_SIZE_OPERATOR(%)
#undef HETU_SIZE_OPERATOR

// What type rules require. A run checks again, with all sizes known.
inline bool may_equal(Size a, Size b) { return !a.known() || !b.known() || int64_t{a} == int64_t{b}; }
inline bool may_fit(Size a, Size limit) { return !a.known() || !limit.known() || int64_t{a} <= int64_t{limit}; }
inline bool may_match(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, may_equal); }

/// Of two shapes that match, all that either knows.
inline Shape refined(Shape a, const Shape& b) {
  for (int axis = 0; axis < a.rank(); ++axis) a[axis] = a[axis] == kUnknownSize ? b[axis] : a[axis];
  return a;
}

/// Thrown by a lowering whose result has not even a known rank before the run.
struct Undecided : std::exception {};

}  // namespace hetu
