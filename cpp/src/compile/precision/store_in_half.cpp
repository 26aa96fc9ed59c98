// Mixed precision. Products, convolutions and attention are the white list: their operands and results are rounded to
// half precision. The black list gives float32. All else follows its inputs, but is narrowed only if it has to outlast
// a product, as what the backward pass reads does. On a GPU, where no cache holds a large value until the next kernel,
// it is also narrowed if its readers take it so. All readers of a value see the same numbers.
#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "compile/passes.h"
#include "compile/precision/precision.h"
#include "graph/ordering.h"
#include "primitives/attention.h"
#include "primitives/fused_matmul.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// A product with so few rows or columns takes as long as reading its other factor does.
constexpr int64_t kMostThinSide = 32;

// Narrowing a smaller value early would lose bits and save no time.
constexpr int64_t kLeastUncached = 1 << 14;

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

bool takes_half(const Instruction& instruction) {
  return instruction.is(kFused) || mixes_precisions(instruction.origin.device, *instruction.primitive);
}

/// Whether it only moves elements, and so works in half precision if all its operands are.
bool moves_any_dtype(const Instruction& instruction) {
  return (instruction.is(kConcat) || instruction.is(kEmbed)) && !instruction.origin.device.is_cpu() &&
         is_float32(instruction.types[0]) && instruction.targets.empty();
}

/// The instruction that packs the second factor of a matmul, if there is one.
const Instruction* packer_of(const Instruction& instruction) {
  return instruction.is(kMatmul) && packs(*instruction.inputs[1].producer) ? instruction.inputs[1].producer : nullptr;
}

bool is_white(const Instruction& instruction) {
  if (instruction.primitive->precision != PrecisionClass::Half && !packs(instruction)) return false;
  // A back end may have let a float32 product read a factor that is in half precision already.
  const bool widens = packs(instruction) || is_float32(instruction.types[0]);
  return instruction.targets.empty() && std::ranges::all_of(factors_of(instruction), [&](Value factor) {
    while ((is_view(*factor.producer) && !factor.made_by(kFullPrecision)) || packs(*factor.producer))
      factor = factor.operand(0);
    return (is_float32(factor.type()) || (widens && is_half(factor.dtype()))) && !factor.made_by(kFullPrecision);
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
  HalfStorage(Graph& graph, DType half)
      : graph_(graph), half_(half), white_(graph.capacity()), packs_matrix_(graph.capacity()) {
    find_white();
    int products = 0;
    std::vector<int> products_so_far;
    for (const Instruction* instruction : graph.order) {
      for (const Value target : instruction->targets) {
        if (target) written_.insert(key_of(*target.producer));
      }
      products_so_far.push_back(products += white_[instruction->index] ? 1 : 0);
      if (!white_[instruction->index]) continue;
      for (const Value factor : factors_of(*instruction)) ++entry(under_views(factor)).products;
    }
    for (size_t place = graph.order.size(); place-- > 0;) {
      Instruction& reader = *graph.order[place];
      note_reads(reader);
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
      else if (!moves_any_dtype(*instruction) || !add_narrow_move(*instruction)) add_other(*instruction);
    }
  }

 private:
  struct Entry {
    Width width = Width::Full;
    int last_read = 0;          // times count the products so far
    int products = 0;           // that multiply it or its views
    bool read_in_half = false;  // whether any reader would take it so
    bool read_wide = false;     // whether any would need a float32 copy of it
    bool followed = false;      // whether any would take it in half precision, and is not on the black list
    bool only_factor = true;    // whether all its readers round it
    Value narrow;               // its copy in half precision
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

  /// A packed factor serves only the precision that it was packed for.
  void find_white() {
    for (const Instruction* instruction : graph_.order) {
      white_[instruction->index] = is_white(*instruction);
      const Instruction* packer = packer_of(*instruction);
      if (packer != nullptr && !white_[instruction->index]) white_[packer->index] = false;
    }
    for (const Instruction* instruction : graph_.order) {
      const Instruction* packer = packer_of(*instruction);
      if (packer == nullptr) continue;
      white_[instruction->index] = white_[packer->index];
      packs_matrix_[packer->index] = true;
    }
  }

  void note_reads(Instruction& reader) {
    const bool passes_on = is_view(reader) && !reader.is(kBroadcast) && !reader.is(kFullPrecision);
    const bool white = white_[reader.index];
    const bool in_half = passes_on ? entry(reader.output()).read_in_half : white || takes_half(reader);
    const bool moves = is_view(reader) || moves_any_dtype(reader);
    const bool wide = moves ? entry(reader.output()).read_wide : !in_half;
    const bool follows =
        moves ? entry(reader.output()).followed && !reader.is(kFullPrecision) : in_half && !is_black(reader);
    for (size_t i = 0; i < reader.inputs.size(); ++i) {
      Entry& input = entry(reader.inputs[i]);
      input.read_in_half |= in_half;
      input.read_wide |= wide;
      input.followed |= follows;
      input.only_factor &= passes_on ? entry(reader.output()).only_factor : white && i < factors_of(reader).size();
    }
  }

  static Value converted(Value value, DType dtype) {
    // Widening lost nothing.
    if (is_half(dtype) && value.made_by(kCopy) && value.operand(0).dtype() == dtype &&
        value.operand(0).producer->origin.device == value.producer->origin.device) {
      return value.operand(0);
    }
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

  bool is_only_multiplied(Value value) { return entry(value).only_factor && entry(value).products > 0; }

  /// For a value that may be stored in half precision. `is_free` if its kernel can round it on the way.
  bool is_worth_narrowing(Value value, bool is_free) {
    const Entry& stored = entry(value);
    return stored.last_read > time_ || (is_free && !value.producer->origin.device.is_cpu() && stored.followed &&
                                        !stored.read_wide && value.shape().elements() >= kLeastUncached);
  }

  /// Rounds the pieces in the place of the whole, if that is to be rounded or they already are.
  bool add_narrow_move(Instruction& move) {
    const auto is_narrow = [&](Value input) { return entry(input).only_narrow; };
    const auto follows = [&](Value input) { return entry(input).width == Width::Half; };
    const Value whole = move.output();
    const bool is_half_width = std::ranges::any_of(move.inputs, follows);
    // Not every number that pads is one of half precision.
    const bool is_exact =
        std::ranges::all_of(move.inputs, is_narrow) && (move.is(kConcat) || move.attributes.number("fill") == 0);
    if (!is_exact && !is_only_multiplied(whole) && !(is_half_width && is_worth_narrowing(whole, true))) return false;
    for (Value& input : move.inputs) {
      const std::optional<Scalar> constant = constant_of(input);
      input = constant ? fill(graph_, {half_, input.shape()}, *constant) : narrowed(input);
    }
    graph_.order.push_back(&move);
    move.types[0].dtype = half_;
    entry(whole).width = is_half_width ? Width::Half : Width::Full;
    store_narrow(whole);
    return true;
  }

  void add_view(Instruction& view) {
    const Entry& input = entry(view.inputs[0]);
    Entry& output = entry(view.output());
    output.width = view.is(kFullPrecision) ? Width::Full : input.width;
    // Widening a broadcast would write every repeat.
    const bool widens_first = view.is(kBroadcast) && (output.read_wide || view.origin.device.is_cpu());
    if (input.only_narrow && !widens_first) {
      view.inputs[0] = input.narrow;
      view.types[0].dtype = half_;
      store_narrow(view.output());
    } else {
      view.inputs[0] = widened(view.inputs[0]);
    }
    graph_.order.push_back(&view);
  }

  /// For a kernel that can round a float32 factor as it reads it: whether that is cheaper than a copy.
  bool rounds_on_the_way(const Instruction& product, size_t input) {
    const Value base = under_views(product.inputs[input]);
    if (entry(base).narrow || entry(product.inputs[input]).narrow) return false;
    if (packs(product)) return true;
    if (base.producer->primitive->kind != PrimitiveKind::Source) return entry(base).products == 1;
    // The copy of a weight that does not change is made once for many runs.
    const Shape& shape = product.types[0].shape;
    const bool is_thin = shape[shape.rank() - 1 - static_cast<int>(input)] <= kMostThinSide;
    const bool is_frozen = base.made_by(kState) && !written_.contains(key_of(*base.producer));
    return entry(base).products <= 2 && !(is_thin && is_frozen);
  }

  /// A kernel that does not mix precisions wants one dtype throughout, but for attention's mask and statistics.
  void add_product(Instruction& product) {
    const bool mixes = takes_half(product);
    const bool rounds_itself = mixes && (product.is(kMatmul) || packs_matrix_[product.index]);
    const size_t rounded = mixes ? factors_of(product).size() : product.inputs.size();
    for (size_t i = 0; i < product.inputs.size(); ++i) {
      Value& input = product.inputs[i];
      if (!mixes && i == 3 && product.attributes.has("masked") && product.attributes.flag("masked")) {
        input = widened(input);
        continue;
      }
      const bool statistics = input.output > 0 && input.made_by(kAttention);
      const bool rounds = i < rounded && !statistics && !packs(*input.producer) &&
                          (is_float32(input.type()) ? !(rounds_itself && rounds_on_the_way(product, i))
                                                    : is_half(input.dtype()) && input.dtype() != half_);
      input = rounds ? narrowed(input) : as_stored(input);
    }
    ++time_;
    graph_.order.push_back(&product);
    if (rounds_itself) set_rounding(product, half_);
    if (packs(product)) {
      if (rounds_itself) product.types[0].dtype = half_;
      return;
    }
    if (Entry& result = entry(product.output()); rounds_itself && !result.read_in_half && result.last_read <= time_) {
      result.width = Width::Half;
      return;
    }
    const size_t results = product.is(kAttentionGradient) || (product.is(kMatmul) && !mixes) ? product.types.size() : 1;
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
    const bool mixes = takes_half(instruction);
    for (Value& input : instruction.inputs) input = mixes ? as_stored(input) : widened(input);
    graph_.order.push_back(&instruction);
    for (size_t i = 0; i < widths.size() && instruction.targets.empty(); ++i) {
      const Value output = instruction.output(static_cast<int>(i));
      if (!is_float32(output.type()) || widths[i] == Width::Full || widths[i] == Width::Large) continue;
      entry(output).width = widths[i];
      if (!is_worth_narrowing(output, mixes)) continue;
      if (mixes) instruction.types[i].dtype = half_;
      store_narrow(output);
    }
    // What only products read may as well be rounded by the kernel that makes it. `fold_casts` sees to programs.
    if (mixes && !instruction.is(kFused) && instruction.targets.empty() && is_float32(instruction.types[0]) &&
        is_only_multiplied(instruction.output())) {
      instruction.types[0].dtype = half_;
      store_narrow(instruction.output());
    }
  }

  Graph& graph_;
  DType half_;
  std::vector<bool> white_;
  std::vector<bool> packs_matrix_;
  std::set<StateKey> written_;
  std::deque<std::vector<Entry>> entries_;  // by instruction and output; growing it moves none
  int time_ = 0;
};

}  // namespace

void store_in_half(Graph& graph, DType half) { HalfStorage(graph, half).run(); }

}  // namespace hetu
