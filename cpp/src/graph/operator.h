// How an operator of the user's graph is defined: by its signature, its traits, and its lowering to primitives, which
// is also its type rule. The bindings, model files and front ends all read that.
#pragma once

#include <functional>

#include "core/sampler.h"
#include "graph/basic_primitives.h"
#include "graph/signature.h"
#include "hetu/graph/node.h"
#include "io/initial_value.h"
#include "tables/dynamic_spec.h"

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

/// How a file holds a node: see docs/model-files.md.
enum class RecordKind : uint8_t { Call, Part, Branches, Loop, Optimizer, GradientNorm, GradientSums };

struct OperatorTraits {
  /// Inputs that keep their dtype. The others arrive in one arithmetic dtype: float32, float64, or see `integers`.
  InputSet exact;
  InputSet no_gradient;
  InputSet sparse;
  InputSet writes;  ///< The variables that it overwrites.

  /// If neither its inputs nor its attributes of the type `number` are floats, it computes in int64. Overflow is then
  /// an error, unless it has the attribute "wraps".
  bool integers = false;

  /// It makes only zeros and ones of those. So bools give bools, also beside a "value" of 0 or 1.
  bool keeps_bools = false;

  PrecisionClass precision = PrecisionClass::Follows;  ///< For front ends that keep lists of their own.
  bool fed = false;                                    ///< Each run supplies it with a tensor.
  bool random = false;                                 ///< The executor gives it a number that keys its random values.
  bool optimizes = false;            ///< It has no value, and puts a run that holds it in training mode.
  bool differentiates = false;       ///< Its last inputs, as many as the attribute "targets" says, get gradients.
  bool assigns = false;              ///< It writes state even in inference mode.
  bool decides = false;              ///< It ends a branch or a loop, whose nodes may be its inputs.
  bool follows_data = false;         ///< In a job it has no workers of its own: each part runs where its operands are.
  bool dispatches = false;           ///< It gives its input a layout on the workers that read it.
  bool transfers = false;            ///< It copies its input to the device that it names.
  bool selects_output = false;       ///< It is that output of its input which the attribute "output" numbers.
  bool looks_up = false;             ///< Its first input is a table, of which it reads some rows.
  bool effect = false;               ///< It calls the host, or talks to other processes.
  bool tracks = false;               ///< In training mode it moves running statistics.
  bool reads_types = false;          ///< It reads no element of its inputs.
  bool reads_other_outputs = false;  ///< It needs more of an input than its value.
  RecordKind record_kind = RecordKind::Call;  ///< A `Part` is made by the constructor of another node.

  /// What the signature cannot say of the attributes and the count of operands. Sizes may be unknown.
  void (*check)(const Attributes& attributes, size_t operands) = nullptr;

  /// Checks a new node's inputs, and gives it the states and the parts that it needs.
  void (*prepare)(NodeData& node) = nullptr;

  /// How many of its outputs other nodes may select; by default one.
  size_t (*results)(const Attributes& attributes) = nullptr;
};

inline constexpr OperatorTraits kIntegers{.integers = true};
inline constexpr OperatorTraits kMultiplies{.precision = PrecisionClass::Half};
inline constexpr OperatorTraits kNeedsRange{.precision = PrecisionClass::Full};
inline constexpr OperatorTraits kExact{.exact = kAllInputs};
inline constexpr OperatorTraits kExactNoGradient{.exact = kAllInputs, .no_gradient = kAllInputs};
inline constexpr OperatorTraits kExactNoSecondGradient{.exact = kAllInputs, .no_gradient = only(1)};

struct Operator;

/// The registry's entry, or null.
const Operator* find_operator(std::string_view name);

struct Operator {
  using Lower = Value (*)(Lowering&);

  /// Enters the registry. See `Signature` for the `text`.
  Operator(std::string text, const OperatorTraits& traits, Lower lower);
  Operator(std::string text, Lower lower) : Operator(std::move(text), {}, lower) {}

  const Signature& signature;  ///< Never freed, since a thread may still be running at exit.
  std::string_view name;
  OperatorTraits traits;
  Lower lower;
};

/// A tensor that each executor keeps for a node from run to run.
struct StateSpec {
  enum class Role : uint8_t { Trainable, Frozen, Statistic, Constant, Internal };

  Role role = Role::Internal;          ///< A constant is part of the graph, and no checkpoint holds it.
  std::optional<TensorType> type;      ///< If unknown, the first run or load decides.
  const NodeData* variable = nullptr;  ///< The input, if any, that it is named after.
  std::string suffix;
  std::optional<Device> device;

  // It starts as the first of these that is set.
  InitialValue value;
  std::optional<Sampler> sampler;
  double fill = 0;

  bool borrowed = false;                       ///< The state is `value` itself, and no copy.
  std::optional<DynamicTableOptions> dynamic;  ///< Set for a dynamic table, each of whose rows starts so.
};

/// What the runtime needs from a node beyond its attributes, such as its loaders.
struct Payload {
  virtual ~Payload() = default;
};

struct NodeData {
  NodeData(const Operator& op, std::vector<Node> inputs, const Attributes& attributes, const Site& site,
           std::vector<std::string_view> computed = {});
  NodeData(const NodeData&) = delete;
  NodeData& operator=(const NodeData&) = delete;
  ~NodeData();

  std::string op_type() const;
  std::string name() const;

  /// As errors name it: `matmul "MatmulOp7" (train.py:41)`.
  std::string str() const;

  size_t operand_count() const { return inputs.size() - computed.size(); }

  const Operator& op;
  std::vector<Node> inputs;
  Attributes attributes;
  std::vector<std::string_view> computed;  ///< The attributes that the last inputs give.
  Site site;
  int64_t id = 0;
  std::string given_name;
  std::string former_name;  ///< If set, what files of older releases call this variable.
  std::vector<StateSpec> states;
  std::shared_ptr<const Payload> payload;
  std::shared_ptr<const Scope> scope;  ///< The branch or loop body that it was made in, if any.
  std::vector<TensorType> types;       ///< Of each output; empty while unknown.
  bool guesses_dtype = false;          ///< They take a feed that has no dtype for float32.
  Numbers known;                       ///< Of a small value that follows from sizes and constants.
};

/// Completes a node. If its inputs' types are known it is checked at once.
Node finish(std::shared_ptr<NodeData> node);

Node apply(const Operator& op, std::vector<Node> inputs, const Attributes& attributes, const Site& site);

/// Checks an argument of a constructor that is no node.
template <class... Arguments>
void require_argument(bool holds, const Operator& op, const Site& site, std::string_view pattern,
                      const Arguments&... arguments) {
  if (!holds) throw Error(ErrorKind::Value, message(pattern, arguments...)).about(message("{} ({})", op.name, site));
}

}  // namespace hetu
