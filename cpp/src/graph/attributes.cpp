#include "graph/attributes.h"

#include <algorithm>
#include <bit>

#include "hetu/core/error.h"

namespace hetu {
namespace {

Shape bits_of(const Attributes::Entry& entry) {
  if (const auto* integer = std::get_if<int64_t>(&entry.value)) return {*integer};
  if (const auto* number = std::get_if<double>(&entry.value)) return {std::bit_cast<int64_t>(*number)};
  return std::get<Shape>(entry.value);
}

template <class T>
const T& value_of(const Attributes::Entry& entry, std::string_view kind) {
  require(std::holds_alternative<T>(entry.value), ErrorKind::Type, "the setting \"{}\" must be {}", entry.name, kind);
  return std::get<T>(entry.value);
}

}  // namespace

void Attributes::set(const Entry& entry) {
  const auto found = std::ranges::find(entries_, entry.name, &Entry::name);
  if (found == entries_.end()) add(entry);
  else *found = entry;
}

Attributes Attributes::with(const Entry& entry) const {
  Attributes result = *this;
  result.entries_.push_back(entry);
  return result;
}

int64_t Attributes::integer(std::string_view name) const { return value_of<int64_t>(find(name), "an integer"); }
const Shape& Attributes::list(std::string_view name) const { return value_of<Shape>(find(name), "a list"); }

bool Attributes::has(std::string_view name) const { return std::ranges::count(entries_, name, &Entry::name) > 0; }

Scalar Attributes::scalar(std::string_view name) const {
  const Entry& entry = find(name);
  const auto* integer = std::get_if<int64_t>(&entry.value);
  return integer != nullptr ? Scalar(*integer) : Scalar(value_of<double>(entry, "a number"));
}

const Attributes::Entry& Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name == name) return entry;
  }
  fail(ErrorKind::Value, "the setting \"{}\" is missing", name);
}

bool Attributes::operator==(const Attributes& other) const {
  return std::equal(entries_.begin(), entries_.end(), other.entries_.begin(), other.entries_.end(),
                    [](const Entry& a, const Entry& b) { return a.name == b.name && bits_of(a) == bits_of(b); });
}

size_t Attributes::hash() const {
  size_t hash = 0;
  for (const Entry& entry : entries_) {
    for (const int64_t bits : bits_of(entry)) hash = combine_hashes(hash, static_cast<size_t>(bits));
  }
  return hash;
}

}  // namespace hetu
