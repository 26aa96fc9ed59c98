#include <map>
#include <utility>

#include "core/parallel.h"
#include "graph/rewrite.h"
#include "primitives/fused_matmul.h"
#include "primitives/section.h"
#include "rewrite/products.h"

// NOLINTBEGIN(misc-no-recursion): as deep as one value's views
namespace hetu::cuda {
namespace {

// Multiplications, in all and for each element that may have to be copied. With fewer, padding costs more than it
// saves.
constexpr double kLeastWork = 1 << 24;
constexpr double kLeastWorkPerCopy = 128;

/// A long row may as well be whole lines of the cache.
int64_t padded_size(int64_t size) {
  const int64_t unit = size >= 8192 ? 64 : 8;
  return size % 8 == 0 ? size : ceil_div(size, unit) * unit;
}

Shape with_sides(const Shape& shape, int64_t rows, int64_t columns) {
  return shape.slice(0, shape.rank() - 2).followed_by({rows, columns});
}

class Padding {
 public:
  explicit Padding(Graph& graph) : slices_(graph.capacity()) {}

  /// Changes a product in its place, and appends the slices that stand for its outputs.
  void visit(Instruction& instruction) {
    for (Value& input : instruction.inputs) {
      const Values& slices = slices_[input.producer->index];
      if (!slices.empty()) input = slices[static_cast<size_t>(input.output)];
    }
    const std::vector<TensorType> types = instruction.types;
    const bool padded = instruction.is(kMatmul) && !instruction.origin.device.is_cpu() && !instruction.has_effect() &&
                        is_half(instruction.inputs[0].dtype()) && pad(instruction);
    instruction.graph->order.push_back(&instruction);
    for (size_t i = 0; padded && i < types.size(); ++i)
      slices_[instruction.index].push_back(slice(instruction.output(static_cast<int>(i)), Section(types[i].shape)));
  }

 private:
  /// A side needs padding if it is the length of some operand's rows.
  bool pad(Instruction& instruction) {
    FusedMatmul product(instruction);
    const Shape shape = product.type.shape;
    const int64_t rows = shape[shape.rank() - 2];
    const int64_t inner = product.a.shape().back();
    const int64_t columns = shape.back();
    const int64_t m = is_swap(product.a) ? padded_size(rows) : rows;
    const int64_t k = !is_swap(product.a) || is_swap(product.b) ? padded_size(inner) : inner;
    const int64_t n = padded_size(columns);
    const int64_t copied =
        (m != rows || k != inner ? m * k : 0) + (k != inner || n != columns ? k * n : 0) + (n != columns ? m * n : 0);
    const double work = static_cast<double>(rows * columns) * static_cast<double>(inner);
    if (copied == 0 || work < kLeastWorkPerCopy * static_cast<double>(copied) ||
        static_cast<double>(shape.elements()) * static_cast<double>(inner) < kLeastWork) {
      return false;
    }
    product.type.shape = with_sides(shape, m, n);
    product.a = padded(product.a, with_sides(shape, m, k));
    product.b = padded(product.b, with_sides(shape, k, n));
    for (Value& addend : product.addends) addend = padded(addend, product.type.shape);
    if (product.gate) product.gate = padded(product.gate, product.type.shape);
    product.overwrite(instruction);
    return true;
  }

  /// One copy serves a matrix and its transpose, and so the forward and the backward pass.
  Value padded(Value x, Shape shape) {
    if (x.shape() == shape) return x;
    if (is_swap(x)) return swap_axes(padded(x.operand(0), with_sides(shape, shape.back(), shape[shape.rank() - 2])));
    if (x.made_by(kBroadcast) && pads_only_whole_axes(x, shape)) {
      Shape own = shape;
      for (int axis = 0; axis < shape.rank(); ++axis) own[axis] = x.operand(0).shape()[axis] == 1 ? 1 : shape[axis];
      return broadcast(padded(x.operand(0), own), shape);
    }
    Value source = x;
    while (source.made_by(kReshape)) source = source.operand(0);
    Values& copies = copies_[{source.producer->index, source.output}];
    for (const Value copy : copies) {
      if (copy.shape() == shape && copy.operand(0).shape() == x.shape()) return copy;
    }
    return copies.emplace_back(embed(x, Section(x.shape()), shape));
  }

  /// Along a repeated axis the padding would be no zeros.
  static bool pads_only_whole_axes(Value repeated, const Shape& shape) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != repeated.shape()[axis] && repeated.operand(0).shape()[axis] == 1) return false;
    }
    return true;
  }

  std::vector<Values> slices_;  // by instruction and output
  std::map<std::pair<size_t, int>, Values> copies_;
};

}  // namespace

void pad_products(Graph& graph) {
  Padding padding(graph);
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    graph.origin = instruction->origin;
    padding.visit(*instruction);
  }
}

}  // namespace hetu::cuda
// NOLINTEND(misc-no-recursion)
