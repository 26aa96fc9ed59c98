#include <algorithm>
#include <set>

#include "cpu/rewrite/convolution_cost.h"
#include "cpu/rewrite/exact_convolutions.h"
#include "cpu/rewrite/fused_images.h"
#include "cpu/rewrite/pointwise_convolutions.h"
#include "cpu/rewrite/rewriter.h"
#include "cpu/rewrite/rewrites.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// A ReLU commutes with the max pooling that follows it, and then it and its gradient work on fewer pixels. The places
/// of the maxima change only where the gradient is gated.
void pool_before_relu(Graph& graph) {
  Rewriter rewriter(graph);
  const std::vector<int> all_uses = count_uses(graph);
  std::vector<int> gates(graph.capacity());
  std::vector<Instruction*> pool_of_gate(graph.capacity());
  for (const Instruction* gate : graph.order) {
    if (!is(*gate, Elementwise::Gate)) continue;
    const Value gradient = gate->inputs[1];
    if (!gradient.made_by(kMaxPoolGradient) || rewriter.uses(gradient) != 1) continue;
    Instruction* pool = gradient.operand(1).producer;
    if (!pool->is(kMaxPool) || pool->inputs[0] != gate->inputs[0]) continue;
    pool_of_gate[gate->index] = pool;
    ++gates[pool->index];
  }
  Values activations(graph.capacity());
  rewriter.run([&](Instruction& instruction) -> Value {
    if (const Instruction* pool = pool_of_gate[instruction.index]; pool != nullptr && activations[pool->index]) {
      const Value gradient = instruction.inputs[1];
      return emit(kMaxPoolGradient, {gate(activations[pool->index], gradient.operand(0)), gradient.operand(1)},
                  gradient.shape(), gradient.producer->attributes);
    }
    // Without a gradient, the ReLU is better left to the kernel before it.
    const int count = gates[instruction.index];
    if (count == 0) return {};
    const Value relu = instruction.inputs[0];
    const int place_uses = all_uses[instruction.index] - rewriter.uses(instruction.output());
    if (!is(*relu.producer, Elementwise::Relu) || rewriter.uses(relu) != count + 1 || place_uses != count) return {};
    const Value pooled = graph.emit(kMaxPool, {relu.operand(0)}, instruction.types, instruction.attributes);
    activations[instruction.index] = elementwise(Elementwise::Relu, {pooled});
    rewriter.redirect(pooled, activations[instruction.index]);
    return pooled;
  });
}

/// The values, shaped (1, channels, 1, 1), that `images` repeats; or none.
Value per_channel(Value images) {
  const bool repeats = images.made_by(kBroadcast) && images.operand(0).shape() == Shape{1, images.shape()[1], 1, 1};
  return repeats ? images.operand(0) : Value{};
}

bool stays_in_float32(Value x) {
  while (x.producer->primitive->kind == PrimitiveKind::View && !x.made_by(kFullPrecision)) x = x.operand(0);
  return x.made_by(kFullPrecision);
}

/// Gives convolutions the CPU's own primitives, which then take in the elementwise work after them.
class ImageFusion {
 public:
  explicit ImageFusion(Graph& graph) : graph_(graph), rewriter_(graph), exact_(find_exact_convolutions(graph)) {
    for (const Instruction* instruction : graph.order) {
      for (const Value target : instruction->targets) {
        if (target && target.made_by(kState)) written_.insert(key_of(*target.producer));
      }
    }
  }

  void run() {
    rewriter_.run([&](Instruction& instruction) {
      const Value fused = fuse(instruction);
      steady_.resize(graph_.capacity());
      steady_[instruction.index] = stays_the_same(instruction);
      return fused;
    });
  }

 private:
  Value fuse(Instruction& instruction) {
    if (instruction.is(kConv) || instruction.is(kConvDataGradient) || instruction.is(kConvFilterGradient)) {
      return is_float32_on_cpu(instruction) ? tile(instruction) : Value{};
    }
    if (instruction.primitive->kind != PrimitiveKind::Elementwise) return {};
    // The later operand first, so that the earlier one's operands need not wait.
    for (size_t side = instruction.inputs.size(); side-- > 0;) {
      const Value operand = instruction.inputs[side];
      if (rewriter_.uses(operand) != 1) continue;
      graph_.origin = operand.producer->origin;
      if (operand.made_by(kTiledConv)) {
        FusedConvolution conv = FusedConvolution::of(operand);
        if (absorb(conv, instruction, side)) return conv.emit();
      }
    }
    return {};
  }

  Value tile(Instruction& conv) const {
    // A data gradient has a phase for each pixel of a stride.
    constexpr int64_t kMaxPhases = 1024;
    const bool of_filter = conv.is(kConvFilterGradient);
    const Value filter = of_filter ? conv.output() : conv.inputs[1];
    const Shape& images = (of_filter ? conv.inputs[1] : conv.output()).shape();
    const Window window(conv.attributes, filter.shape().slice(2));
    if (window.groups != 1 || window.stride.elements() > kMaxPhases) return {};
    TiledConvolution p(conv.attributes, filter.shape(), conv.is(kConvDataGradient));
    p.packed = !of_filter && is_steady(filter);
    const TiledConvolution method = cheapest_method(p, images, exact_[conv.index]);
    if (of_filter) return emit(kTiledFilterGradient, conv.inputs, filter.shape(), method.attributes());
    // The kernel rounds its filter exactly if its images are rounded, so neither may stay in float32 alone.
    const bool full = stays_in_float32(conv.inputs[0]) || stays_in_float32(filter);
    const auto factor = [&](Value x) { return full ? full_precision(x) : x; };
    return FusedConvolution{factor(conv.inputs[0]), factor(filter), method, images}.emit();
  }

  /// Makes `conv` also do `next`, whose operand `side` it is, if it can.
  bool absorb(FusedConvolution& conv, const Instruction& next, size_t side) const {
    if (conv.gate) return false;
    const Value other = next.inputs[side == 0 ? next.inputs.size() - 1 : 0];
    if (is(next, Elementwise::Gate) && side == 1 && is_whole(other)) {
      conv.gate = other;
      return true;
    }
    if (conv.relu) return false;
    const Value channels = per_channel(other);
    if (is(next, Elementwise::Relu)) {
      conv.relu = true;
    } else if (is(next, Elementwise::Add) && channels) {
      conv.bias = conv.bias ? conv.bias + channels : channels;
    } else if (is(next, Elementwise::Sub) && channels && side == 0) {
      conv.bias = conv.bias ? conv.bias - channels : -channels;
    } else if (is(next, Elementwise::Add) && is_whole(other) && !conv.addend) {
      conv.addend = other;
    } else if (is(next, Elementwise::Mul) && channels && !conv.addend && is_steady(other)) {
      // With the rest, this folds a batch norm that is not training into the weights.
      const Value scaled = conv.filter * (conv.method.transposed ? channels : transpose(channels, {1, 0, 2, 3}));
      conv.filter = stays_in_float32(conv.filter) ? full_precision(scaled) : scaled;
      if (conv.bias) conv.bias = conv.bias * channels;
    } else {
      return false;
    }
    return true;
  }

  /// Whether it comes from constants and from state that this graph does not write.
  bool is_steady(Value value) const { return steady_[value.producer->index]; }

  bool stays_the_same(const Instruction& instruction) const {
    if (instruction.is(kState)) return !written_.contains(key_of(instruction));
    if (instruction.inputs.empty()) return instruction.is(kFill);
    return instruction.primitive->kind != PrimitiveKind::Control &&
           std::ranges::all_of(instruction.inputs, [&](Value input) { return is_steady(input); });
  }

  Graph& graph_;
  Rewriter rewriter_;
  std::vector<bool> exact_;
  std::set<StateKey> written_;
  std::vector<bool> steady_;
};

}  // namespace

void fuse_images(Graph& graph) {
  const auto is_of_images = [](const Instruction* i) {
    return i->is(kConv) || i->is(kConvDataGradient) || i->is(kConvFilterGradient) || i->is(kMaxPool);
  };
  if (std::ranges::none_of(graph.order, is_of_images)) return;
  pool_before_relu(graph);
  ImageFusion(graph).run();
  multiply_pointwise_convolutions(graph);
}

}  // namespace hetu
