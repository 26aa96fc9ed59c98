// How an operator of the user's graph is defined: by its lowering to primitives, which is also its type rule.
#pragma once

#include <functional>

#include "core/sampler.h"
#include "graph/basic_primitives.h"
#include "hetu/graph/node.h"

namespace hetu {

class Lowering;
struct Scope;

/// A set of input positions. The last bit stands for all later positions too.
struct InputSet {
  uint32_t bits = 0;

  bool contains(size_t input) const { return ((bits >> (input < 31 ? input : 31)) & 1U) != 0; }
};

inline constexpr InputSet kAllInputs{~0U};

template <class... Positions>
constexpr InputSet only(Positions... positions) {
  return {((1U << static_cast<unsigned>(positions)) | ...)};
}

struct OperatorTraits {
  /// Inputs that keep their dtype. The others arrive in one arithmetic dtype, float32 or float64.
  InputSet exact;
  InputSet no_gradient;
  InputSet sparse;
  bool fed = false;             ///< Each run supplies it with a tensor.
  bool random = false;          ///< The executor gives it a number that keys its random values.
  bool optimizes = false;       ///< It has no value, and puts a run that holds it in training mode.
  bool differentiates = false;  ///< Its last inputs, as many as the attribute "targets" says, get gradients.
  bool assigns = false;         ///< It writes state even in inference mode.
  bool decides = false;         ///< It ends a branch or a loop, whose nodes may be its inputs.
  bool follows_data = false;    ///< In a job it has no workers of its own: each part runs where its operands are.
  bool dispatches = false;      ///< It gives its input a layout on the workers that read it.
  bool transfers = false;       ///< It copies its input to the device that it names.
  bool selects_output = false;  ///< It is that output of its input which the attribute "output" numbers.
  bool looks_up = false;        ///< Its first input is a table, of which it reads some rows.
};

inline constexpr OperatorTraits kExact{.exact = kAllInputs};
inline constexpr OperatorTraits kExactNoGradient{.exact = kAllInputs, .no_gradient = kAllInputs};
inline constexpr OperatorTraits kExactNoSecondGradient{.exact = kAllInputs, .no_gradient = only(1)};

struct Operator;

/// The registry's entry, or null.
const Operator* find_operator(std::string_view name);

struct Operator {
  using Lower = Value (*)(Lowering&);

  /// Enters the registry.
  Operator(std::string_view name, OperatorTraits traits, Lower lower);
  Operator(std::string_view name, Lower lower) : Operator(name, {}, lower) {}

  std::string_view name;
  OperatorTraits traits;
  Lower lower;
};

/// A tensor that each executor keeps for a node from run to run.
struct StateSpec {
  enum class Role : uint8_t { Trainable, Frozen, Statistic, Internal };

  Role role = Role::Internal;
  std::optional<TensorType> type;      ///< If unknown, the first run or load decides.
  const NodeData* variable = nullptr;  ///< The input, if any, that it is named after.
  std::string suffix;
  std::optional<Device> device;

  // It starts as the first of these that is set.
  Tensor value;
  std::optional<Sampler> sampler;
  double fill = 0;

  bool borrowed = false;  ///< The state is `value` itself, and no copy.
};

/// What the runtime needs from a node beyond its attributes, such as its loaders.
struct Payload {
  virtual ~Payload() = default;
};

struct NodeData {
  NodeData(const Operator& op, std::vector<Node> inputs, Attributes attributes, const Site& site);
  NodeData(const NodeData&) = delete;
  NodeData& operator=(const NodeData&) = delete;
  ~NodeData();

  std::string op_type() const;
  std::string name() const;

  /// As errors name it: `matmul "MatmulOp7" (train.py:41)`.
  std::string str() const;

  const Operator& op;
  std::vector<Node> inputs;
  Attributes attributes;
  Site site;
  int64_t id;
  std::string given_name;
  std::vector<StateSpec> states;
  std::shared_ptr<const Payload> payload;
  std::shared_ptr<const Scope> scope;  ///< The branch or loop body that it was made in, if any.
  std::vector<TensorType> types;       ///< Of each output; empty while unknown.
};

/// Completes a node. If its inputs' types are known it is checked at once.
Node finish(std::shared_ptr<NodeData> node);

Node apply(const Operator& op, std::vector<Node> inputs, Attributes attributes, const Site& site);

/// Checks an argument of a constructor that is no node.
template <class... Arguments>
void require_argument(bool holds, const Operator& op, const Site& site, std::string_view pattern,
                      const Arguments&... arguments) {
  if (!holds) throw Error(ErrorKind::Value, message(pattern, arguments...)).about(message("{} ({})", op.name, site));
}

}  // namespace hetu
