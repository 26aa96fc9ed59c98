#include "rewrite/images.h"

#include <algorithm>
#include <map>

#include "graph/ordering.h"
#include "graph/rewrite.h"
#include "primitives/primitives.h"

namespace hetu::cuda {

const Primitive kPadChannels{"pad_channels", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                             kMemoryBound,   PrecisionClass::Follows, kOutOfPlace};

namespace {

bool runs_on_gpu(const Instruction& instruction) { return !instruction.origin.device.is_cpu(); }

void narrow_places(Graph& graph) {
  constexpr int64_t kMostPlaces = 256;
  std::vector<bool> exposed(graph.capacity());
  for (const Instruction* reader : graph.order) {
    for (size_t i = 0; i < reader->inputs.size(); ++i) {
      const Value input = reader->inputs[i];
      if (input.output == 1 && (!reader->is(kMaxPoolGradient) || i != 1)) exposed[input.producer->index] = true;
    }
  }
  for (Instruction* pool : graph.order) {
    if (pool->is(kMaxPool) && runs_on_gpu(*pool) && !exposed[pool->index] &&
        pool->attributes.list("kernel").elements() <= kMostPlaces)
      pool->types[1].dtype = DType::UInt8;
  }
}

/// A sum then shares the images among more threads, and both it and its gradient join the programs beside them.
void average_whole_images(Graph& graph) {
  rewrite(graph, [](Instruction& pool) -> Value {
    if ((!pool.is(kAvgPool) && !pool.is(kAvgPoolGradient)) || !runs_on_gpu(pool)) return {};
    const Value x = pool.inputs[0];
    const Shape& images = pool.is(kAvgPool) ? x.shape() : pool.types[0].shape;
    const Shape& kernel = pool.attributes.list("kernel");
    if (kernel != images.slice(2) || pool.attributes.list("padding") != Shape{0, 0}) return {};
    if (pool.is(kAvgPool)) return mean_to(x, pool.types[0].shape);
    return broadcast(x / kernel.elements(), images);
  });
}

/// The one operand of an elementwise result that is not repeated; or none.
Value only_whole_operand(Value x) {
  if (x.producer->primitive->kind != PrimitiveKind::Elementwise) return {};
  const auto is_whole = [](Value input) { return !input.made_by(kBroadcast) && !input.made_by(kFill); };
  const Values& inputs = x.producer->inputs;
  return std::ranges::count_if(inputs, is_whole) == 1 ? *std::ranges::find_if(inputs, is_whole) : Value{};
}

/// A ReLU's operand is positive where its result is. After a norm, the operand follows from what the norm's gradient
/// reads, so `remake_cheap_values` can spare the reading of the result.
void gate_by_operands(Graph& graph) {
  constexpr int kLongestChain = 4;
  std::vector<size_t> last_reads(graph.capacity());
  for (size_t place = 0; place < graph.order.size(); ++place) {
    const Instruction& reader = *graph.order[place];
    if (reader.primitive->kind != PrimitiveKind::Elementwise) continue;
    for (const Value input : reader.inputs) last_reads[input.producer->index] = place;
  }
  for (size_t place = 0; place < graph.order.size(); ++place) {
    Instruction& gate = *graph.order[place];
    if (!gate.is(primitive_of(Elementwise::Gate)) || !runs_on_gpu(gate)) continue;
    const Value result = gate.inputs[0];
    if (!result.made_by(primitive_of(Elementwise::Relu))) continue;
    Value source = result.operand(0);
    for (int length = 0; source && length < kLongestChain; ++length, source = only_whole_operand(source)) {
      if (last_reads[source.producer->index] > place) gate.inputs[0] = result.operand(0);
    }
  }
}

/// cuDNN's tensor cores want channels in multiples of 8, but have kernels for 4 with a stride of 2.
int64_t padded_channels(const Instruction& conv) {
  const bool of_data = conv.is(kConvDataGradient);
  if (!conv.is(kConv) && !conv.is(kConvFilterGradient) && !of_data) return 0;
  const Shape& x = of_data ? conv.types[0].shape : conv.inputs[0].shape();
  if (!runs_on_gpu(conv) || !std::ranges::all_of(conv.inputs, is_half, &Value::dtype) ||
      conv.attributes.integer("groups") != 1 || x.elements() == 0 || x[1] >= 8)
    return 0;
  const int64_t channels = x[1] <= 4 && conv.attributes.list("stride") == Shape{2, 2} ? 4 : 8;
  return channels == x[1] ? 0 : channels;
}

}  // namespace

void trim_images(Graph& graph) {
  narrow_places(graph);
  if (std::ranges::any_of(graph.order, [](const Instruction* i) { return i->is(kAvgPool) || i->is(kAvgPoolGradient); }))
    average_whole_images(graph);
  gate_by_operands(graph);
}

void pad_channels(Graph& graph) {
  if (std::ranges::none_of(graph.order, [](const Instruction* conv) { return padded_channels(*conv) > 0; })) return;
  std::map<std::tuple<size_t, int, DType, int64_t>, Value> copies;
  const auto padded = [&](Value x, int64_t channels) {
    TensorType type = x.type();
    type.shape[1] = channels;
    // The padding converts as well.
    if (x.made_by(kCopy) && x.operand(0).dtype() == DType::Float32) x = x.operand(0);
    Value& copy = copies[{x.producer->index, x.output, type.dtype, channels}];
    if (!copy) copy = graph.emit(kPadChannels, {x}, {type});
    return copy;
  };
  rewrite(graph, [&](Instruction& conv) -> Value {
    const int64_t channels = padded_channels(conv);
    if (channels == 0) return {};
    Values inputs = conv.inputs;
    if (!conv.is(kConvDataGradient)) inputs[0] = padded(inputs[0], channels);
    if (!conv.is(kConvFilterGradient)) inputs[1] = padded(inputs[1], channels);
    TensorType type = conv.types[0];
    if (!conv.is(kConv)) type.shape[1] = channels;
    const Value result = graph.emit(*conv.primitive, inputs, {type}, conv.attributes);
    if (conv.is(kConv)) return result;
    return emit(kSlice, {result}, conv.types[0].shape, {{"begin", Shape::filled(4, 0)}, {"step", Shape::filled(4, 1)}});
  });
}

}  // namespace hetu::cuda
