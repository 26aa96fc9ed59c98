#include "graph/signature.h"

#include <algorithm>
#include <array>
#include <string>

#include "hetu/core/error.h"

namespace hetu {
namespace {

using Words = std::vector<std::string_view>;

Words words_of(std::string_view text, std::string_view separators) {
  Words words;
  for (size_t begin = 0; (begin = text.find_first_not_of(separators, begin)) != std::string_view::npos;) {
    words.push_back(text.substr(begin, text.find_first_of(separators, begin) - begin));
    begin += words.back().size();
  }
  return words;
}

AttributeValue default_of(const Parameter& parameter, std::string_view word) {
  if (parameter.is_list()) return Shape{};
  if (parameter.type == Parameter::Type::Choice) return parameter.choice(word);
  if (parameter.type == Parameter::Type::Float) return std::stod(std::string(word));
  return int64_t{std::stoll(std::string(word))};
}

Parameter parameter_of(std::string_view text) {
  // In the order of Parameter::Type.
  constexpr auto kTypes =
      std::to_array<std::string_view>({"int", "bool", "", "dtype", "size", "float", "number", "ints", "pair", "sizes"});
  const Words words = words_of(text, ": ");
  Parameter parameter{.name = words.at(0), .choices = words_of(words.at(1), "|")};
  const auto* type = std::ranges::find(kTypes, parameter.choices.size() > 1 ? "" : words[1]);
  if (type == kTypes.end()) throw std::logic_error(message("the attribute \"{}\" has an unknown type", text));
  parameter.type = static_cast<Parameter::Type>(type - kTypes.begin());
  for (size_t i = 2; i < words.size(); i += 2) {
    if (words[i] != "=") parameter.bounds.push_back({words[i], std::stod(std::string(words.at(i + 1)))});
    else if (words.at(i + 1) == "none") parameter.optional = true;
    else parameter.fallback = default_of(parameter, words[i + 1]);
  }
  return parameter;
}

bool is_within(double number, const Parameter::Bound& bound) {
  if (bound.relation == ">=") return number >= bound.limit;
  return bound.relation == ">" ? number > bound.limit : number <= bound.limit;
}

std::string bounds_in_words(const std::vector<Parameter::Bound>& bounds) {
  std::string text;
  for (const auto& [relation, limit] : bounds) {
    const std::string_view closed = relation == ">=" ? "at least" : "at most";
    text += message("{}{} {}", text.empty() ? "" : " and ", relation == ">" ? "above" : closed, limit);
  }
  return text;
}

}  // namespace

Attributes::Entry Parameter::checked(const AttributeValue& value) const {
  const auto* list = std::get_if<Shape>(&value);
  const auto* integer = std::get_if<int64_t>(&value);
  const std::string_view one = is_whole() ? "an integer" : "a number";
  require(is_list() ? list != nullptr : list == nullptr && (integer != nullptr || !is_whole()), ErrorKind::Type,
          "{} must be {}", name, is_list() ? "a list" : one);
  const auto expect = [&](bool holds, const auto& what) {
    if (holds) return;
    std::visit([&](const auto& given) { fail(ErrorKind::Value, "{} is {}, but must be {}", name, given, what()); },
               value);
  };
  const auto expect_within = [&](double number) {
    expect(std::ranges::all_of(bounds, [&](const Bound& bound) { return is_within(number, bound); }),
           [&] { return bounds_in_words(bounds); });
  };
  if (!is_whole()) {
    const Scalar number = integer != nullptr ? Scalar(*integer) : Scalar(std::get<double>(value));
    expect_within(number.number);
    return {name, type == Type::Float ? Scalar(number.number) : number};
  }
  for (const int64_t item : list != nullptr ? *list : Shape{*integer}) {
    if (item != kUnknownSize || (type != Type::Size && type != Type::Sizes)) expect_within(static_cast<double>(item));
  }
  if (list != nullptr) {
    expect(type != Type::Pair || list->rank() == 2, [] { return "a pair"; });
    return {name, *list};
  }
  const auto expect_below = [&](int64_t count) {
    expect(*integer >= 0 && *integer < count, [&] { return message("from 0 to {}", count - 1); });
  };
  if (type == Type::Bool) expect_below(2);
  if (type == Type::Choice) expect_below(std::ssize(choices));
  if (type == Type::DType) expect_below(std::ssize(kDTypes));
  return {name, *integer};
}

int64_t Parameter::choice(std::string_view given) const {
  require(type == Type::Choice, ErrorKind::Type, "{} cannot be a string", name);
  const auto found = std::ranges::find(choices, given);
  require(found != choices.end(), ErrorKind::Value, "{} is \"{}\", but must be one of {}", name, given,
          comma_separated(choices, std::identity()));
  return found - choices.begin();
}

Signature::Signature(std::string given)
    : text(std::move(given)), name(std::string_view(text).substr(0, text.find('('))), is_public(name != text) {
  if (!is_public) return;
  const std::string_view inside = std::string_view(text).substr(name.size() + 1, text.size() - name.size() - 2);
  const size_t middle = std::min(inside.find(';'), inside.size());
  for (const std::string_view input : words_of(inside.substr(0, middle), ", ")) {
    most_inputs = input.ends_with("...") ? SIZE_MAX : most_inputs + 1;
    if (!input.ends_with("...") && !input.ends_with('?')) ++least_inputs;
  }
  std::ranges::transform(words_of(inside.substr(middle), ";,"), std::back_inserter(parameters), parameter_of);
}

const Parameter& Signature::parameter(std::string_view attribute) const {
  const auto found = std::ranges::find(parameters, attribute, &Parameter::name);
  require(found != parameters.end(), ErrorKind::Value, "this Hetu knows no attribute \"{}\" of it", attribute);
  return *found;
}

Attributes Signature::bind(size_t operands, const Attributes& given,
                           const std::vector<std::string_view>& computed) const {
  require(operands >= least_inputs && operands <= most_inputs, ErrorKind::Value, "it has {} inputs, which are too {}",
          operands, operands < least_inputs ? "few" : "many");
  for (const Attributes::Entry& entry : given.entries()) parameter(entry.name);
  Attributes bound;
  for (const Parameter& parameter : parameters) {
    const auto entry = std::ranges::find(given.entries(), parameter.name, &Attributes::Entry::name);
    const auto sources = std::ranges::count(computed, parameter.name) + (entry != given.entries().end() ? 1 : 0);
    require(sources <= 1, ErrorKind::Value, "it has the attribute \"{}\" twice", parameter.name);
    require(sources == 1 || parameter.fallback || parameter.optional, ErrorKind::Value, "it needs the attribute \"{}\"",
            parameter.name);
    if (entry != given.entries().end()) bound.add(parameter.checked(entry->value));
    else if (sources == 0 && parameter.fallback) bound.add(parameter.checked(*parameter.fallback));
  }
  return bound;
}

}  // namespace hetu
