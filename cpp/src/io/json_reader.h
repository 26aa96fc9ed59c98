// Reads JSON from anywhere. A whole document would take dozens of times its text's memory, so only one item of it is
// held at a time. Every refusal is an Error.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "hetu/core/error.h"

namespace hetu {

using Json = nlohmann::json;

inline constexpr size_t kMaxJsonNesting = 8;
inline constexpr size_t kMaxItemValues = 2'000'000;

/// `key` is that of the outermost object. Its members are at level 1.
using JsonVisitor = std::function<void(const std::string& key, size_t level, const Json& value)>;

/// Visits the values in an object down to `item_level`: those at that level whole, and those above it emptied.
void read_json_object(std::string_view text, size_t item_level, const JsonVisitor& visit);

int64_t integer_of(const Json& json);
std::string text_of(const Json& json);

template <class Read>
auto list_of(const Json& json, const Read& read) {
  require(json.is_array(), ErrorKind::Value, "a list is expected");
  std::vector<decltype(read(json))> items;
  for (const Json& item : json) items.push_back(read(item));
  return items;
}

inline auto fields_of(const Json& json) {
  require(json.is_object(), ErrorKind::Value, "an object is expected");
  return json.items();
}

}  // namespace hetu
