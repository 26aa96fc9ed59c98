#include <cmath>

#include "io/json_reader.h"
#include "model/graph_records.h"

namespace hetu {
namespace {

constexpr size_t kMaxGraphBytes = 1'000'000'000;

void expect(bool holds, std::string_view what) { require(holds, ErrorKind::Value, "{}", what); }

// JSON has no numbers that are not finite.
Json encoded(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number > 0 ? "inf" : "-inf";
  return number;
}

Json encoded(int64_t integer) { return integer; }
Json encoded(const Shape& list) { return std::vector(list.begin(), list.end()); }

Json encoded(const Reference& reference) {
  return reference.output == 0 ? Json(reference.record) : Json::array({reference.record, reference.output});
}

template <class T>
Json encoded(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(encoded(item));
  return list;
}

Json json_of(const GraphRecord& record) {
  Json json{{"op", record.op}};
  if (!record.inputs.empty()) json["inputs"] = encoded(record.inputs);
  for (const auto& [name, value] : record.attributes)
    json["attributes"][name] = std::visit([](const auto& item) { return encoded(item); }, value);
  if (!record.computed.empty()) json["computed"] = record.computed;
  if (!record.name.empty()) json["name"] = record.name;
  if (!record.numbers.empty()) json["numbers"] = encoded(record.numbers);
  if (!record.states.empty()) json["states"] = record.states;
  if (record.random) json["random"] = *record.random;
  return json;
}

double number_of(const Json& json) {
  if (json.is_number()) return json.get<double>();
  const std::string text = text_of(json);
  expect(text == "nan" || text == "inf" || text == "-inf", "a number is expected");
  if (text == "nan") return NAN;
  return text == "inf" ? HUGE_VAL : -HUGE_VAL;
}

Reference reference_of(const Json& json) {
  const std::vector<int64_t> pair =
      json.is_array() ? list_of(json, integer_of) : std::vector<int64_t>{integer_of(json), 0};
  expect(pair.size() == 2 && pair[0] >= 0 && pair[1] >= 0,
         "a reference is neither a record nor a record and an output");
  return {static_cast<size_t>(pair[0]), static_cast<size_t>(pair[1])};
}

NodeArguments::mapped_type attribute_of(const Json& json) {
  if (json.is_array()) return Shape(list_of(json, integer_of));
  if (json.is_number_integer()) return integer_of(json);
  return number_of(json);
}

[[noreturn]] void refuse_field(const std::string& key) {
  fail(ErrorKind::Value, "it has the unknown field \"{}\". If the file is newer, upgrade Hetu", key);
}

GraphRecord record_of(const Json& json) {
  GraphRecord record;
  for (const auto& [key, value] : fields_of(json)) {
    if (key == "op") record.op = text_of(value);
    else if (key == "inputs") record.inputs = list_of(value, reference_of);
    else if (key == "computed") record.computed = list_of(value, text_of);
    else if (key == "name") record.name = text_of(value);
    else if (key == "numbers") record.numbers = list_of(value, number_of);
    else if (key == "states") record.states = list_of(value, text_of);
    else if (key == "random") record.random = integer_of(value);
    else if (key != "attributes") refuse_field(key);
    else
      for (const auto& [name, item] : fields_of(value)) record.attributes[name] = attribute_of(item);
  }
  expect(!record.op.empty(), "a record has no operator");
  return record;
}

}  // namespace

std::string to_json(const GraphRecords& graph) {
  Json records = Json::array();
  for (const GraphRecord& record : graph.records) records.push_back(json_of(record));
  const Json json{{"version", graph.version},
                  {"records", std::move(records)},
                  {"inputs", encoded(graph.inputs)},
                  {"outputs", encoded(graph.outputs)}};
  std::string text;
  try {
    text = json.dump();
  } catch (const Json::exception& error) {
    fail(ErrorKind::Value, "a name is not UTF-8: {}", error.what());
  }
  records_from_json(text);  // What could not be loaded is not saved.
  return text;
}

void require_graph_size(size_t bytes) {
  require(bytes <= kMaxGraphBytes, ErrorKind::Value, "its graph is longer than {} bytes", kMaxGraphBytes);
}

GraphRecords records_from_json(std::string_view text) {
  require_graph_size(text.size());
  GraphRecords graph{.version = 1};  // which has no such field
  try {
    read_json_object(text, 2, [&](const std::string& key, size_t level, const Json& value) {
      if (key == "version" && level == 1) {
        graph.version = integer_of(value);
        require(graph.version >= 1 && graph.version <= kGraphVersion, ErrorKind::Value,
                "its version is {}, but this Hetu reads up to {}. Upgrade Hetu", graph.version, kGraphVersion);
        return;
      }
      if (key != "records" && key != "inputs" && key != "outputs") refuse_field(key);
      if (level == 1) expect(value.is_array(), "a list is expected");
      else if (key == "records") graph.records.push_back(record_of(value));
      else (key == "inputs" ? graph.inputs : graph.outputs).push_back(reference_of(value));
    });
  } catch (const Error& error) {
    throw error.about("its graph cannot be read");
  }
  return graph;
}

}  // namespace hetu
