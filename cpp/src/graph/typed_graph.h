// The graph of primitives that specialisation makes and the passes rewrite. Every value has a known type.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "graph/attributes.h"
#include "graph/size.h"
#include "hetu/core/device.h"
#include "hetu/core/error.h"

namespace hetu {

class Graph;
struct AxisLabels;
struct Instruction;
struct NodeData;
struct Primitive;
struct Program;

/// One output of an instruction, or none.
struct Value {
  Instruction* producer = nullptr;
  int output = 0;

  explicit operator bool() const { return producer != nullptr; }
  bool operator==(const Value&) const = default;

  Graph& graph() const;
  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  int rank() const { return shape().rank(); }
  Size size(int axis) const { return shape()[axis]; }
  Size count() const { return shape().count(); }
  DType dtype() const { return type().dtype; }
  bool made_by(const Primitive& primitive) const;

  /// An input, or another output, of the producer.
  Value operand(size_t index) const;
  Value sibling(int index) const { return {producer, index}; }

  std::string str() const { return type().str(); }
};

using Values = std::vector<Value>;

/// What a gradient rule sees.
struct Backward {
  const Values& inputs;
  const Attributes& attributes;
  Value output;             ///< The first output.
  Value gradient;           ///< With respect to `output`.
  const Values& gradients;  ///< With respect to each output; after the first, none where nothing arrived.

  Value operator[](size_t index) const { return inputs[index]; }
};

enum class PrimitiveKind : uint8_t {
  Source,       ///< Names memory that exists before the run.
  View,         ///< Reads its input's memory another way.
  Elementwise,  ///< A row of the elementwise table.
  Kernel,       ///< A back end computes it.
  Partial,      ///< A kernel whose result is mostly zero: several such gradients are best summed at once.
  Transfer,     ///< Copies between devices.
  Result,       ///< Hands its input to the caller.
  Control,      ///< Branches, loops and calls of the host, which the runtime carries out.
};

/// What mixed precision does with a primitive's float32 operands and results.
enum class PrecisionClass : uint8_t {
  Follows,  ///< Its first result may be stored in half precision if an input is.
  Full,     ///< Its results stay in float32.
  Half,     ///< It rounds its factors and its results.
  Packs,    ///< It lays a factor out anew, perhaps transformed, so its input is what has to be rounded.
};

/// The elements of a small tensor that is worked out without a run. The type holds every int64 and every double.
using KnownNumber = long double;
using Numbers = std::vector<KnownNumber>;

/// What only some primitives have.
struct PrimitiveOptions {
  bool row_sparse = false;    ///< Its inputs are the indices and values of an IndexedSlices.
  bool effect = false;        ///< It runs even if nothing reads it, in its order, and is never merged.
  bool communicates = false;  ///< It talks to other processes, on the host's communication lane.

  /// Its outputs from simpler primitives. Those are differentiated if it has no rule, and run where it has no kernel.
  Values (*decompose)(const Values& inputs, const Attributes& attributes) = nullptr;

  /// Set if its kernel may record a fault: the error for the detail that was recorded.
  Error (*explain_fault)(const Attributes& attributes, int64_t detail) = nullptr;

  /// Set if it can take part in a size: the elements of `output`, where NaN stands for an unknown one.
  Numbers (*evaluate)(Value output, std::span<const Numbers* const> inputs) = nullptr;

  size_t factors = 2;  ///< Of the classes `Half` and `Packs`: how many of the first inputs are multiplied.
};

/// The type rule of a primitive is the function that emits it, and stands beside this definition.
struct Primitive : PrimitiveOptions {
  /// The gradient for each input; none for inputs that take none, and the list may end early.
  using GradientRule = Values (*)(const Backward&);
  using ShardingRule = AxisLabels (*)(const Instruction&);

  /// The multiplications and additions of the direct method.
  using Cost = double (*)(const Instruction&);

  /// Whether its kernels still work when an output is the very memory of `input`.
  using InPlaceRule = bool (*)(const Instruction&, size_t input);

  constexpr Primitive(std::string_view name, PrimitiveKind kind, GradientRule gradient, ShardingRule sharding,
                      Cost flops, PrecisionClass precision, InPlaceRule may_overwrite,
                      const PrimitiveOptions& options = {})
      : PrimitiveOptions(options),
        name(name),
        kind(kind),
        gradient(gradient),
        sharding(sharding),
        flops(flops),
        precision(precision),
        may_overwrite(may_overwrite) {}

  std::string_view name;
  PrimitiveKind kind;
  GradientRule gradient;
  ShardingRule sharding;
  Cost flops;
  PrecisionClass precision;
  InPlaceRule may_overwrite;
};

/// Unless the primitive can `decompose`, differentiating it is then an error.
inline constexpr Primitive::GradientRule kNoGradientRule = nullptr;

/// Its cost is the memory that it touches.
inline constexpr Primitive::Cost kMemoryBound = nullptr;

inline constexpr Primitive::InPlaceRule kOutOfPlace = nullptr;
inline bool any_input(const Instruction& /*instruction*/, size_t /*input*/) { return true; }

/// The detail of a fault that a NaN caused.
inline constexpr int64_t kFaultyNumber = INT64_MIN;

/// The rule of a primitive that is constant wherever it is smooth.
Values no_gradient(const Backward&);

/// The user's node that an instruction serves, and the device that runs it.
struct Origin {
  const NodeData* node = nullptr;
  Device device;
};

/// The parts of a training step, which a pipeline runs apart.
enum class Phase : uint8_t { Forward, Backward, Update };

struct Instruction {
  Graph* graph = nullptr;
  size_t index = 0;  ///< Unique in the graph: the key of a pass's tables.
  const Primitive* primitive = nullptr;
  Values inputs;
  Attributes attributes;
  std::vector<TensorType> types;
  Origin origin;
  Phase phase = Phase::Forward;
  Values targets;  ///< Empty, or for each output the state that it overwrites, if any.
  std::shared_ptr<const Program> program;
  std::shared_ptr<Graph> body;  ///< Of a loop.

  bool is(const Primitive& other) const { return primitive == &other; }
  bool has_effect() const { return !targets.empty() || primitive->effect; }
  Value output(int number = 0) { return {this, number}; }
};

class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// Appends an instruction at the current `origin`, and returns its first output.
  Value emit(const Primitive& primitive, Values inputs, std::vector<TensorType> types, Attributes attributes = {});

  /// One more than the largest `Instruction::index`.
  size_t capacity() const { return count_; }

  std::vector<Instruction*> order;  ///< Each after its inputs.
  Origin origin;
  Phase phase = Phase::Forward;
  bool checks_integers = false;  ///< Whether new integer arithmetic raises an error where it would otherwise wrap.
  bool will_be_sharded = false;  ///< A strategy is to divide it, so operators take the forms that divide well.
  bool infers_types = false;     ///< It will never run, and may hold unknown sizes.

 private:
  std::unique_ptr<std::deque<Instruction>> storage_;  // Those past `count_` are left from an earlier graph.
  size_t count_ = 0;
};

inline Graph& Value::graph() const { return *producer->graph; }
inline const TensorType& Value::type() const { return producer->types[static_cast<size_t>(output)]; }
inline bool Value::made_by(const Primitive& primitive) const { return producer->is(primitive); }
inline Value Value::operand(size_t index) const { return producer->inputs[index]; }

/// Emits a primitive with one output of its first input's dtype.
Value emit(const Primitive& primitive, Values inputs, const Shape& shape, Attributes attributes = {});

template <class... Arguments>
void require_value(bool holds, std::string_view pattern, const Arguments&... arguments) {
  require(holds, ErrorKind::Value, pattern, arguments...);
}

template <class... Arguments>
void require_shape(bool holds, std::string_view pattern, const Arguments&... arguments) {
  require(holds, ErrorKind::Shape, pattern, arguments...);
}

}  // namespace hetu
