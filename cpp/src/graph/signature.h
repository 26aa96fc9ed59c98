// An operator's name, inputs and attributes. It is written as
//
//   name(x, mask?, more...; axis: int = -1, eps: float >= 0, mode: nearest|linear, limit: number = none)
//
// An input with `?` may be left out, and `...` stands for any number more. An attribute has a type, perhaps bounds, and
// perhaps a default; with `none` it may be absent. A bare name makes an operator that only its own constructor can
// apply, and that no file can hold.
#pragma once

#include <optional>

#include "graph/attributes.h"

namespace hetu {

struct Parameter {
  /// `Number` is an integer or a float. Only a `Size` and the entries of `Sizes` can be unknown.
  enum class Type : uint8_t { Int, Bool, Choice, DType, Size, Float, Number, Ints, Pair, Sizes };

  struct Bound {
    std::string_view relation;
    double limit;
  };

  bool is_list() const { return type >= Type::Ints; }
  bool is_whole() const { return type != Type::Float && type != Type::Number; }

  /// `value` as the attribute holds it. Throws if it is of another type, or out of bounds.
  Attributes::Entry checked(const AttributeValue& value) const;

  /// The number of one of the `choices`.
  int64_t choice(std::string_view given) const;

  std::string_view name;
  Type type = Type::Int;
  std::vector<std::string_view> choices;
  std::vector<Bound> bounds;
  std::optional<AttributeValue> fallback;
  bool optional = false;
};

struct Signature {
  explicit Signature(std::string given);
  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;

  /// Throws if there is none of that name.
  const Parameter& parameter(std::string_view attribute) const;

  /// Checks a node's attributes, and adds the defaults of those that are neither `given` nor `computed`.
  Attributes bind(size_t operands, const Attributes& given, const std::vector<std::string_view>& computed) const;

  std::string text;  ///< All names refer to it.
  std::string_view name;
  bool is_public = false;
  size_t least_inputs = 0;
  size_t most_inputs = 0;
  std::vector<Parameter> parameters;
};

}  // namespace hetu
