#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "hetu/core/shape.h"

namespace hetu {

/// The arguments of an operator or primitive that are not tensors, by name. Names are string literals.
class Attributes {
 public:
  struct Entry {
    template <std::integral T>
    Entry(std::string_view name, T integer) : name(name), value(static_cast<int64_t>(integer)) {}
    Entry(std::string_view name, double number) : name(name), value(number) {}
    Entry(std::string_view name, const Shape& list) : name(name), value(list) {}

    std::string_view name;
    std::variant<int64_t, double, Shape> value;
  };

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  const std::vector<Entry>& entries() const { return entries_; }

  Attributes with(const Entry& entry) const;

  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double number(std::string_view name) const;
  const Shape& list(std::string_view name) const;

  /// Numbers compare by their bits: 0.0 is not -0.0, and NaN is itself.
  bool operator==(const Attributes& other) const;
  size_t hash() const;

 private:
  const Entry& find(std::string_view name) const;

  std::vector<Entry> entries_;
};

constexpr size_t combine_hashes(size_t hash, size_t more) { return (hash ^ (hash >> 29) ^ more) * 0x9E3779B97F4A7C15U; }

}  // namespace hetu
