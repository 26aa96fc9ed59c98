#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "hetu/core/scalar.h"
#include "hetu/core/shape.h"

namespace hetu {

using AttributeValue = std::variant<int64_t, double, Shape>;

/// The arguments of an operator or primitive that are not tensors, by name. Names are string literals.
class Attributes {
 public:
  struct Entry {
    template <std::integral T>
    Entry(std::string_view name, T integer) : name(name), value(static_cast<int64_t>(integer)) {}
    template <class T>
      requires std::is_enum_v<T>
    Entry(std::string_view name, T choice) : name(name), value(static_cast<int64_t>(choice)) {}
    Entry(std::string_view name, const Scalar& scalar)
        : name(name), value(scalar.integer ? AttributeValue(*scalar.integer) : AttributeValue(scalar.number)) {}
    Entry(std::string_view name, double number) : name(name), value(number) {}
    Entry(std::string_view name, const Shape& list) : name(name), value(list) {}

    std::string_view name;
    AttributeValue value;
  };

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  const std::vector<Entry>& entries() const { return entries_; }

  void add(const Entry& entry) { entries_.push_back(entry); }
  Attributes with(const Entry& entry) const;

  /// Replaces the entry of that name, or adds one.
  void set(const Entry& entry);

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  Scalar scalar(std::string_view name) const;
  double number(std::string_view name) const { return scalar(name).number; }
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
