// A thin product costs about as much as reading or writing its wide side. Where that side is a concatenation, or is
// only sliced, a product for each piece saves copying it.
#include <algorithm>
#include <numeric>

#include "cpu/rewrite/rewrites.h"
#include "primitives/fused_matmul.h"
#include "primitives/section.h"

namespace hetu {
namespace {

// How many times wider than the thin side the pieces must be, on average.
constexpr int64_t kLeastRatio = 4;

// Smaller copies cost less than the steps that would replace them.
constexpr int64_t kLeastPieceSize = 8192;

bool can_split(const Instruction& instruction) {
  return is_plain_matmul(instruction) && instruction.types[0].shape.rank() == 2 && instruction.origin.device.is_cpu();
}

bool is_worth_splitting(const Shape& wide, int64_t pieces, int64_t thin) {
  return wide[1] >= kLeastRatio * pieces * thin && wide.elements() >= kLeastPieceSize * pieces;
}

class Splitting {
 public:
  explicit Splitting(const Graph& graph) : splits_(graph.capacity()) {
    std::vector<std::vector<const Instruction*>> readers(graph.capacity());
    for (const Instruction* instruction : graph.order) {
      for (const Value input : instruction->inputs) readers[input.producer->index].push_back(instruction);
    }
    for (const Instruction* wide : graph.order) {
      if (can_split(*wide)) splits_[wide->index] = is_only_sliced(*wide, readers[wide->index]);
      if (!wide->is(kConcat) || wide->types[0].shape.rank() != 2 || wide->attributes.integer("axis") != 1) continue;
      const auto is_thin_product = [&](const Instruction* reader) {
        return can_split(*reader) && joined(reader->inputs[0]).producer == wide &&
               joined(reader->inputs[1]).producer != wide &&
               is_worth_splitting(wide->types[0].shape, std::ssize(wide->inputs), reader->types[0].shape[1]);
      };
      splits_[wide->index] = std::ranges::all_of(readers[wide->index], [&](const Instruction* reader) {
        return reader->is(kTranspose) ? std::ranges::all_of(readers[reader->index], is_thin_product)
                                      : is_thin_product(reader);
      });
    }
  }

  Value split(Instruction& instruction) const {
    if (instruction.is(kSlice) && splits(instruction.inputs[0], kMatmul)) {
      const Value product = instruction.inputs[0];
      instruction.graph->origin = product.producer->origin;
      const int64_t begin = instruction.attributes.list("begin")[1];
      return matmul(product.operand(0), slice_axis(product.operand(1), 1, begin, instruction.types[0].shape[1]));
    }
    if (!instruction.is(kMatmul) || !splits(joined(instruction.inputs[0]), kConcat) || splits_[instruction.index])
      return {};
    const Value a = instruction.inputs[0];
    const Value b = instruction.inputs[1];
    Values products;
    int64_t begin = 0;
    for (const Value piece : joined(a).producer->inputs) {
      const int64_t width = piece.shape()[1];
      products.push_back(is_swap(a) ? matmul(swap_axes(piece), b) : matmul(piece, slice_axis(b, 0, begin, width)));
      begin += width;
    }
    return is_swap(a) ? concat(products, 0) : std::accumulate(products.begin() + 1, products.end(), products[0]);
  }

 private:
  static Value joined(Value operand) { return is_swap(operand) ? operand.operand(0) : operand; }

  static bool is_only_sliced(const Instruction& product, const std::vector<const Instruction*>& readers) {
    const Shape& shape = product.types[0].shape;
    int64_t columns = 0;
    for (const Instruction* reader : readers) {
      if (!reader->is(kSlice) || reader->types[0].shape[0] != shape[0] ||
          reader->attributes.list("step") != Shape{1, 1})
        return false;
      columns += reader->types[0].shape[1];
    }
    return columns <= shape[1] && is_worth_splitting(shape, std::ssize(readers), product.inputs[0].shape()[1]);
  }

  bool splits(Value value, const Primitive& primitive) const {
    return value.made_by(primitive) && value.producer->index < splits_.size() && splits_[value.producer->index];
  }

  std::vector<bool> splits_;  // by concatenation or product
};

}  // namespace

void split_products(Graph& graph) {
  const Splitting splitting(graph);
  rewrite(graph, [&](Instruction& instruction) { return splitting.split(instruction); });
}

}  // namespace hetu
