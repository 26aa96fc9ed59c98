#include "model/record_arguments.h"

namespace hetu {
namespace {

template <class T>
const T& attribute_of(const GraphRecord& record, std::string_view name, std::string_view kind) {
  const auto found = record.attributes.find(name);
  const T* value = found == record.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  if (value == nullptr) fail(ErrorKind::Value, "it needs the attribute \"{}\", as {}", name, kind);
  return *value;
}

}  // namespace

const Node& RecordArguments::operator[](size_t input) const {
  require(input < inputs.size(), ErrorKind::Value, "it has {} inputs, which are too few", inputs.size());
  return inputs[input];
}

std::vector<Node> RecordArguments::run(int64_t first, int64_t count) const {
  require(first >= 0 && count >= 0 && first + count <= std::ssize(inputs), ErrorKind::Value,
          "it has {} inputs, which are too few", inputs.size());
  return {inputs.begin() + first, inputs.begin() + first + count};
}

int64_t RecordArguments::integer(std::string_view name, int64_t least, int64_t most) const {
  const int64_t value = attribute_of<int64_t>(record, name, "an integer");
  require(value >= least && value <= most, ErrorKind::Value, "\"{}\" is {}, but must be from {} to {}", name, value,
          least, most);
  return value;
}

double RecordArguments::number(std::string_view name) const { return attribute_of<double>(record, name, "a float"); }
const Shape& RecordArguments::list(std::string_view name) const { return attribute_of<Shape>(record, name, "a list"); }

std::vector<Node> RecordArguments::operands() const { return run(0, std::ssize(inputs) - std::ssize(record.computed)); }

Arguments RecordArguments::arguments() const {
  Arguments all;
  for (const auto& [name, value] : record.attributes)
    all[name] = std::visit([](const auto& item) { return Arguments::mapped_type(item); }, value);
  size_t next = operands().size();
  for (const std::string& name : record.computed) {
    require(all.emplace(name, inputs[next++]).second, ErrorKind::Value, "it has the attribute \"{}\" twice", name);
  }
  return all;
}

}  // namespace hetu
