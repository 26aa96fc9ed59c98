// Mixed precision. Products, convolutions and attention are the white list: their operands and results are rounded to
// half precision. The black list gives float32. All else follows its inputs, but is narrowed only if it has to outlast
// a product, as what the backward pass reads does. All readers of a value see the same numbers.
#include <algorithm>
#include <deque>
#include <utility>

#include "compile/passes.h"
#include "compile/precision/precision.h"
#include "graph/ordering.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

enum class Width : uint8_t {
  Full,
  Half,   ///< It may be stored in half precision, and so may what follows from it.
  Mask,   ///< Zeros and ones: it may be, but that says nothing of what follows.
  Large,  ///< Within a program: it may be out in half precision's range, and so may what follows.
};

bool is_black(const Instruction& instruction) {
  return instruction.primitive->kind == PrimitiveKind::Control ||
         instruction.primitive->precision == PrecisionClass::Full;
}

bool is_float32(const TensorType& type) { return type.dtype == DType::Float32 && !type.csr; }
bool is_view(const Instruction& instruction) { return instruction.primitive->kind == PrimitiveKind::View; }

bool packs(const Instruction& instruction) { return instruction.primitive->precision == PrecisionClass::Packs; }

bool mixes_precisions(Device device, const Primitive& primitive) {
  return backend_for(device).mixes_precisions(primitive);
}

/// The inputs that a product multiplies.
std::span<const Value> factors_of(const Instruction& product) {
  return std::span(product.inputs).first(product.primitive->factors);
}

bool is_white(const Instruction& instruction) {
  if (instruction.primitive->precision != PrecisionClass::Half && !packs(instruction)) return false;
  return instruction.targets.empty() && std::ranges::all_of(factors_of(instruction), [](Value factor) {
    while ((is_view(*factor.producer) && !factor.made_by(kFullPrecision)) || packs(*factor.producer))
      factor = factor.operand(0);
    return is_float32(factor.type()) && !factor.made_by(kFullPrecision);
  });
}

Width width_of(const Program::Operation& operation, const std::vector<Width>& widths) {
  using enum Elementwise;
  const auto any = [&](Width width, size_t first = 0) {
    return std::ranges::any_of(std::span(operation.operands).subspan(first), [&](int operand) {
      return operand >= 0 && widths[static_cast<size_t>(operand)] == width;
    });
  };
  const Elementwise function = operation.function;
  if (function == Less || function == LessEqual || function == Equal) return Width::Mask;
  const size_t first = function == Select || function == Gate ? 1 : 0;
  if (!any(Width::Half, first) && !any(Width::Large, first)) return Width::Full;
  if (function == Tanh || function == Sigmoid || function == Erf) return Width::Half;
  const bool squares = function == Mul && operation.operands[0] == operation.operands[1];
  const bool black = function == Exp || function == Log || function == Pow || function == Bce || function == BceLogit;
  return black || squares || any(Width::Large, first) ? Width::Large : Width::Half;
}

class HalfStorage {
 public:
  HalfStorage(Graph& graph, DType half) : graph_(graph), half_(half), white_(graph.capacity()) {
    int products = 0;
    std::vector<int> products_so_far;
    for (const Instruction* instruction : graph.order) {
      white_[instruction->index] = is_white(*instruction);
      products_so_far.push_back(products += white_[instruction->index] ? 1 : 0);
      if (!white_[instruction->index]) continue;
      for (const Value factor : factors_of(*instruction)) ++entry(under_views(factor)).products;
    }
    for (size_t place = graph.order.size(); place-- > 0;) {
      Instruction& reader = *graph.order[place];
      if (reader.is(kResult)) continue;
      const int time = is_view(reader) ? entry(reader.output()).last_read : products_so_far[place];
      for (const Value input : reader.inputs) entry(input).last_read = std::max(entry(input).last_read, time);
    }
  }

  void run() {
    for (Instruction* instruction : std::exchange(graph_.order, {})) {
      graph_.origin = instruction->origin;
      if (is_view(*instruction)) add_view(*instruction);
      else if (white_[instruction->index]) add_product(*instruction);
      else add_other(*instruction);
    }
  }

 private:
  struct Entry {
    Width width = Width::Full;
    int last_read = 0;  // times count the products so far
    int products = 0;   // that multiply it or its views
    Value narrow;       // its copy in half precision
    bool only_narrow = false;
    Value wide;  // a float32 copy of `narrow`, which serves until the next product
    int widened_at = -1;
  };

  Entry& entry(Value value) {
    entries_.resize(graph_.capacity());
    std::vector<Entry>& outputs = entries_[value.producer->index];
    outputs.resize(value.producer->types.size());
    return outputs[static_cast<size_t>(value.output)];
  }

  static Value converted(Value value, DType dtype) {
    const Value copy = cast(value, dtype);
    if (copy != value) copy.producer->origin.device = value.producer->origin.device;
    return copy;
  }

  void store_narrow(Value value) {
    Entry& stored = entry(value);
    stored.narrow = converted(value, half_);
    stored.only_narrow = true;
  }

  Value widened(Value value) {
    Entry& stored = entry(value);
    if (!stored.only_narrow) return value;
    if (std::exchange(stored.widened_at, time_) != time_) stored.wide = converted(stored.narrow, DType::Float32);
    return stored.wide;
  }

  /// One copy serves a tensor and its transpose, and so the forward and the backward pass.
  Value narrowed(Value value) {
    std::vector<const Instruction*> views;
    for (; !entry(value).narrow && is_view(*value.producer) && !value.made_by(kSlice); value = value.operand(0)) {
      views.push_back(value.producer);
    }
    Entry& stored = entry(value);
    Value narrow = stored.narrow ? stored.narrow : converted(value, half_);
    // A weight or a feed stays in memory anyway, so where kernels widen it themselves, its copy is kept only for many
    // products.
    const Value base = under_views(value);
    const bool given = base.producer->primitive->kind == PrimitiveKind::Source &&
                       mixes_precisions(base.producer->origin.device, kMatmul);
    if (!given || entry(base).products > 2) stored.narrow = narrow;
    for (size_t i = views.size(); i-- > 0;) {
      narrow = emit(*views[i]->primitive, {narrow}, views[i]->types[0].shape, views[i]->attributes);
    }
    return narrow;
  }

  Value as_stored(Value value) { return entry(value).only_narrow ? entry(value).narrow : value; }

  void add_view(Instruction& view) {
    const Entry& input = entry(view.inputs[0]);
    Entry& output = entry(view.output());
    output.width = view.is(kFullPrecision) ? Width::Full : input.width;
    // Widening a broadcast would write every repeat.
    if (input.only_narrow && !view.is(kBroadcast)) {
      view.inputs[0] = input.narrow;
      view.types[0].dtype = half_;
      store_narrow(view.output());
    } else {
      view.inputs[0] = widened(view.inputs[0]);
    }
    graph_.order.push_back(&view);
  }

  /// A kernel that does not mix precisions wants one dtype throughout, but for attention's statistics.
  void add_product(Instruction& product) {
    const size_t rounded = mixes_precisions(product.origin.device, *product.primitive) ? factors_of(product).size()
                                                                                       : product.inputs.size();
    for (size_t i = 0; i < product.inputs.size(); ++i) {
      Value& input = product.inputs[i];
      const bool statistics = input.output > 0 && input.made_by(kAttention);
      const bool rounds = i < rounded && is_float32(input.type()) && !statistics && !packs(*input.producer);
      input = rounds ? narrowed(input) : as_stored(input);
    }
    ++time_;
    graph_.order.push_back(&product);
    if (packs(product)) return;
    const size_t results = product.is(kAttentionGradient) ? product.types.size() : 1;
    for (size_t i = 0; i < results; ++i) {
      product.types[i].dtype = half_;
      entry(product.output(static_cast<int>(i))).width = Width::Half;
      store_narrow(product.output(static_cast<int>(i)));
    }
  }

  /// Of a kernel's outputs only the first follows: the others are statistics or places.
  std::vector<Width> output_widths(const Instruction& instruction) {
    std::vector<Width> widths;
    for (const Value input : instruction.inputs) widths.push_back(entry(input).width);
    if (!instruction.is(kFused)) {
      const bool follows =
          !instruction.types.empty() && !is_black(instruction) && std::ranges::count(widths, Width::Half) > 0;
      return follows ? std::vector{Width::Half} : std::vector<Width>{};
    }
    const Program& program = *instruction.program;
    widths.resize(static_cast<size_t>(program.first_operation()));
    for (const Program::Operation& operation : program.operations) widths.push_back(width_of(operation, widths));
    std::vector<Width> outputs;
    outputs.reserve(program.outputs.size());
    for (const int output : program.outputs) outputs.push_back(widths[static_cast<size_t>(output)]);
    return outputs;
  }

  void add_other(Instruction& instruction) {
    const std::vector<Width> widths = output_widths(instruction);
    const bool takes_half =
        instruction.is(kFused) || mixes_precisions(instruction.origin.device, *instruction.primitive);
    for (Value& input : instruction.inputs) input = takes_half ? as_stored(input) : widened(input);
    graph_.order.push_back(&instruction);
    for (size_t i = 0; i < widths.size() && instruction.targets.empty(); ++i) {
      const Value output = instruction.output(static_cast<int>(i));
      if (!is_float32(output.type()) || widths[i] == Width::Full || widths[i] == Width::Large) continue;
      entry(output).width = widths[i];
      if (entry(output).last_read <= time_) continue;
      if (takes_half) instruction.types[i].dtype = half_;
      store_narrow(output);
    }
  }

  Graph& graph_;
  DType half_;
  std::vector<bool> white_;
  std::deque<std::vector<Entry>> entries_;  // by instruction and output; growing it moves none
  int time_ = 0;
};

}  // namespace

void store_in_half(Graph& graph, DType half) { HalfStorage(graph, half).run(); }

}  // namespace hetu
