#include "hetu/runtime/quantization.h"

#include <unordered_map>

#include "core/memory_pool.h"
#include "graph/inference.h"
#include "hetu/graph/apply.h"
#include "hetu/ops/shape.h"
#include "model/graph_records.h"
#include "model/int8_tables.h"
#include "model/model_file.h"
#include "model/packing.h"
#include "ops/variable.h"
#include "primitives/inference/packed.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// A variable, as some node has it.
struct WeightView {
  int64_t variable;
  bool transposed;
};

/// How a weight is read. It is `transposed` if its outputs are its columns.
struct WeightUse {
  bool transposed = false;
  bool is_table = false;
};

/// Finds the weights among the variables by lowering each node that reads one, so it need know no operator.
class WeightFinder {
 public:
  explicit WeightFinder(const std::vector<Node>& outputs) {
    for (const Node& node : topological_order(outputs)) {
      const NodeData& data = node.data();
      if (is_variable(data)) {
        const TensorType& type = data.types.front();
        if (type.shape.rank() == 2 && is_floating(type.dtype) && !is_dynamic(data)) views_[data.id] = {data.id, false};
      } else if (data.op.traits.record_kind == RecordKind::Call && !data.op.traits.differentiates &&
                 std::ranges::any_of(data.inputs, [&](const Node& input) { return views_.contains(input.id()); })) {
        look_at(data);
      }
      for (size_t i = 0; i < data.inputs.size(); ++i) {
        if (data.op.traits.writes.contains(i)) written_.push_back(data.inputs[i].id());
      }
    }
    for (const int64_t variable : written_) uses.erase(variable);
  }

  std::unordered_map<int64_t, WeightUse> uses;

 private:
  void look_at(const NodeData& node) try {
    std::vector<std::vector<TensorType>> types;
    std::vector<const Numbers*> known;
    for (const Node& input : node.inputs) {
      const TensorType any_matrix{DType::Float32, {kUnknownSize, kUnknownSize}};
      types.push_back(input.data().types.empty() ? std::vector{any_matrix} : input.data().types);
      known.push_back(&input.data().known);
    }
    Graph graph;
    const Values outputs = lower_alone(graph, node, types, known);
    if (const auto view = outputs.empty() ? std::nullopt : view_of(outputs.front(), node)) views_[node.id] = *view;
    for (const Instruction* each : graph.order) {
      const bool is_table = each->is(kGatherRows);
      const auto view = is_table || each->is(kMatmul) ? view_of(each->inputs[is_table ? 0 : 1], node) : std::nullopt;
      if (!view || (!is_table && uses.contains(view->variable))) continue;
      uses[view->variable] = {view->transposed == is_table, is_table};
    }
  } catch (const Error&) {      // NOLINT(bugprone-empty-catch): its inputs are no matrices, so the weight stays wide
  } catch (const Undecided&) {  // NOLINT(bugprone-empty-catch): likewise
  }

  std::optional<WeightView> view_of(Value matrix, const NodeData& node) const {
    const auto [x, transposed] = matrix_behind(matrix);
    const int64_t input = x.made_by(kFeed) ? x.producer->attributes.integer("slot") : -1;
    const auto found = input >= 0 ? views_.find(node.inputs[static_cast<size_t>(input)].id()) : views_.end();
    if (found == views_.end()) return std::nullopt;
    return WeightView{found->second.variable, found->second.transposed != transposed};
  }

  std::unordered_map<int64_t, WeightView> views_;  // by node
  std::vector<int64_t> written_;
};

int bits_of(WeightFormat format) { return 32 >> static_cast<int>(format); }

class Quantizer {
 public:
  Quantizer(const std::vector<Node>& outputs, const Quantization& options)
      : options_(options), uses_(WeightFinder(outputs).uses) {
    const std::vector<Node> nodes = topological_order(outputs);
    for (const Node& node : nodes) {
      require(!node.data().op.traits.optimizes, ErrorKind::Value,
              "{} trains the wide weights. Quantize the loss, and minimize that", node.data());
    }
    for (const auto& [variable, format] : options.exceptions) {
      require(is_variable(variable.data()), ErrorKind::Value, "{} is among the exceptions, but is no variable",
              variable.data());
      require(std::ranges::count(nodes, variable.id(), &Node::id) > 0, ErrorKind::Value,
              "{} is among the exceptions, but the outputs do not read it", variable.data());
      exceptions_[variable.id()] = format;
    }
  }

  /// 0 for a node that stays as it is.
  int bits_for(const Node& node) const {
    const auto use = node.defined() ? uses_.find(node.id()) : uses_.end();
    if (use == uses_.end()) return 0;
    const Shape& shape = node.data().types.front().shape;
    if (shape[use->second.transposed ? 0 : 1] < kGroupColumns || shape.elements() == 0) return 0;
    if (const auto exception = exceptions_.find(node.id()); exception != exceptions_.end())
      return exception->second ? bits_of(*exception->second) : 0;
    return std::max(bits_of(options_.format), use->second.is_table ? 8 : 0);
  }

  /// Whether it is to have rows of int8 if it is a table. Those need no tiles, and take any width.
  bool wants_int8_rows(const Node& node) const {
    const auto exception = exceptions_.find(node.id());
    const std::optional<WeightFormat> format = exception != exceptions_.end() ? exception->second : options_.format;
    return bits_for(node) == 0 && format && bits_of(*format) <= 8;
  }

  Node narrowed(const Node& variable, const std::string& name, const Tensor& value) const try {
    const bool transposed = uses_.at(variable.id()).transposed;
    const Site& site = variable.data().site;
    const PackedMatrix packed = pack_matrix_of(value, transposed, bits_for(variable));
    const auto held = [&](std::string_view suffix, const Tensor& tensor) {
      return make_variable(message("{}.{}", name, suffix), {.type = tensor.type(), .value = tensor, .borrowed = true},
                           false, site);
    };
    const Node wide = apply_operator("dequantize", {held("packed", packed.words), held("scales", packed.scales)},
                                     {{"rows", value.shape()[transposed ? 1 : 0]},
                                      {"columns", value.shape()[transposed ? 0 : 1]},
                                      {"round_inputs", int64_t{options_.round_inputs}}},
                                     site);
    Node oriented = transposed ? transpose_op(wide, {1, 0}, site) : wide;
    if (value.dtype() == DType::Float32) return oriented;
    return apply_operator("cast", {oriented}, {{"dtype", value.dtype()}}, site);
  } catch (const Error& error) {
    throw error.about(message("cannot quantize {}", variable.data()));
  }

 private:
  const Quantization& options_;
  std::unordered_map<int64_t, WeightUse> uses_;
  std::unordered_map<int64_t, std::optional<WeightFormat>> exceptions_;
};

}  // namespace

Model quantize(const Executor& executor, const std::vector<Node>& inputs, const std::vector<Node>& outputs,
               const Quantization& quantization) {
  const Quantizer quantizer(outputs, quantization);
  const StateLock::Hold hold(executor.store().lock, StateLock::Access::Read);
  RecordedGraph graph = record_graph(inputs, outputs);
  StoredTensors stored = attach_state(graph, executor.store());
  narrow_tables(graph, stored, std::bind_front(&Quantizer::wants_int8_rows, &quantizer));
  Substitutes substitutes{.originals = graph.nodes};
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    if (quantizer.bits_for(graph.nodes[number]) == 0) continue;
    const auto weight = stored.extract(graph.records[number].states.front());
    substitutes.leaves[number] = quantizer.narrowed(graph.nodes[number], weight.key(), weight.mapped().read());
  }
  StateDict tensors;
  for (auto& [name, tensor] : stored) tensors[name] = tensor.read().copy_to(cpu());
  return assemble_model(graph, std::move(tensors), "the quantized model", {.device = executor.device()}, substitutes);
}

std::vector<Node> quantize_frozen(const std::vector<Node>& nodes, const Quantization& quantization) {
  const Quantizer quantizer(nodes, quantization);
  std::map<int64_t, Node> replacements;
  for (const Node& node : topological_order(nodes)) {
    if (quantizer.bits_for(node) == 0) continue;
    const InitialValue& initial = node.data().states.front().value;
    require(initial.defined(), ErrorKind::Value,
            "{} starts from an initializer, so it has no value to quantize. Make it with value=, or list it as an "
            "exception",
            node.data());
    initial.read([&](const Tensor& value) {
      replacements[node.id()] = quantizer.narrowed(node, node.name(), value.reshaped(node.data().types.front().shape));
    });
    // A trainable parameter keeps its whole module alive.
    initial.move_to_disk();
  }
  host_memory().release_cache();
  return with_replacements(nodes, replacements);
}

}  // namespace hetu
