// Concatenations, paddings with zeros, their slices and their sums are all lists of pieces in boxes. Where one is made
// only for another, the pieces go straight to their last places.
#include <algorithm>
#include <cmath>

#include "backend/assembly.h"
#include "compile/graph/elementwise_groups.h"
#include "compile/passes.h"
#include "core/parallel.h"
#include "primitives/section.h"

namespace hetu {
namespace {

constexpr size_t kMostPieces = 256;
constexpr int64_t kLeastToCut = 1 << 15;  // elements

/// The section `from` of `source` lies at `to`, whose steps are positive.
struct Piece {
  Value source;
  Section from;
  Section to;
  bool adds = false;

  /// Follows a change of each position p along `axis` to `origin + scale * p`.
  void move(int axis, int64_t origin, int64_t scale) {
    if (scale < 0) {
      to.begin[axis] += to.step[axis] * (to.size[axis] - 1);
      from.begin[axis] += from.step[axis] * (from.size[axis] - 1);
      from.step[axis] = -from.step[axis];
    }
    to.begin[axis] = origin + scale * to.begin[axis];
    to.step[axis] *= std::abs(scale);
  }

  /// Keeps the positions in `range`.
  void crop(int axis, Range range) {
    const auto before = [&](int64_t position) {
      return std::clamp<int64_t>(ceil_div(position - to.begin[axis], to.step[axis]), 0, to.size[axis]);
    };
    const int64_t skipped = before(range.begin);
    from.size[axis] = to.size[axis] = before(range.end) - skipped;
    from.begin[axis] += skipped * from.step[axis];
    to.begin[axis] += skipped * to.step[axis];
  }
};

using PieceList = std::vector<Piece>;

bool is_sum(const Instruction& instruction) { return instruction.is(primitive_of(Elementwise::Add)); }

class PieceJoining {
 public:
  explicit PieceJoining(Graph& graph) : graph_(graph), entries_(graph.capacity()) {
    for (const Instruction* instruction : graph.order) classify(*instruction);
    for (size_t place = graph.order.size(); place-- > 0;) {
      const Instruction& reader = *graph.order[place];
      Entry& own = entries_[reader.index];
      // A slice that stays is a view, and needs its input whole.
      const Instruction* root = own.pieces > 0 && !reader.is(kSlice) ? &reader : nullptr;
      if (own.is_absorbed()) root = own.root;
      for (const Value input : reader.inputs) {
        Entry& entry = entries_[input.producer->index];
        entry.is_shared = entry.is_shared || root == nullptr || (entry.root != nullptr && entry.root != root);
        entry.root = root;
      }
    }
  }

  void run() {
    rewrite(graph_, [&](Instruction& instruction) -> Value {
      if (entries_[instruction.index].pieces == 0) return {};
      Entry& own = entries_[instruction.index];
      own.saves = std::ranges::any_of(instruction.inputs, [&](Value input) {
        return is_absorbed(input) && (!input.made_by(kSlice) || entries_[input.producer->index].saves);
      });
      if (own.is_absorbed()) own.list = pieces_of(instruction);
      return own.is_absorbed() || !own.saves ? Value{} : assembled(pieces_of(instruction), instruction.types[0]);
    });
  }

 private:
  struct Entry {
    size_t pieces = 0;                  ///< At most so many, or none if it is no list.
    bool is_sparse = false;             ///< Whether it is mostly zeros, so that adding it as pieces saves a pass.
    const Instruction* root = nullptr;  ///< The list that its readers end in,
    bool is_shared = false;             ///< unless there is no such one.
    bool saves = false;                 ///< Whether its pieces come from a tensor that need not be made.
    PieceList list;

    bool is_absorbed() const { return pieces > 0 && root != nullptr && !is_shared; }
  };

  bool is_absorbed(Value value) const {
    return value.producer->index < entries_.size() && entries_[value.producer->index].is_absorbed();
  }

  void classify(const Instruction& instruction) {
    if (!instruction.is(kConcat) && !instruction.is(kEmbed) && !instruction.is(kSlice) && !is_sum(instruction)) return;
    const TensorType& type = instruction.types[0];
    if (instruction.has_effect() || type.shape.elements() == 0 ||
        !backend_for(instruction.origin.device).has_kernel(kAssemble))
      return;
    const auto entry_of = [&](Value input) -> const Entry& { return entries_[input.producer->index]; };
    const auto is_sparse = [&](Value input) { return entry_of(input).is_sparse; };
    bool lists = true;
    if (instruction.is(kEmbed)) {
      const double fill = instruction.attributes.number("fill");
      lists = fill == 0 && !std::signbit(fill);
    } else if (instruction.is(kSlice)) {
      lists =
          entry_of(instruction.inputs[0]).pieces > 0 &&
          std::ranges::all_of(instruction.attributes.list("step"), [](int64_t step) { return std::abs(step) == 1; });
    } else if (is_sum(instruction)) {
      lists = is_floating(type.dtype) && std::ranges::any_of(instruction.inputs, is_sparse);
      // A small sum is better left in its program, which it would otherwise cut in two.
      lists =
          lists && (type.shape.elements() >= kLeastToCut || std::ranges::none_of(instruction.inputs, [&](Value input) {
        return is_elementwise(*input.producer) && entry_of(input).pieces == 0;
      }));
    }
    size_t pieces = 0;
    for (const Value input : instruction.inputs) pieces += std::max<size_t>(entry_of(input).pieces, 1);
    if (!lists || pieces > kMostPieces) return;
    entries_[instruction.index].pieces = pieces;
    entries_[instruction.index].is_sparse =
        instruction.is(kEmbed) || (is_sum(instruction) && std::ranges::all_of(instruction.inputs, is_sparse));
  }

  PieceList pieces_of(const Instruction& instruction) const {
    const Shape& shape = instruction.types[0].shape;
    Values inputs = instruction.inputs;
    const auto is_sparse = [&](Value input) { return is_absorbed(input) && entries_[input.producer->index].is_sparse; };
    if (is_sum(instruction) && is_sparse(inputs[0]) && !is_sparse(inputs[1])) std::swap(inputs[0], inputs[1]);
    PieceList all;
    int64_t filled = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Section whole(inputs[i].shape());
      for (Piece piece :
           is_absorbed(inputs[i]) ? entries_[inputs[i].producer->index].list : PieceList{{inputs[i], whole, whole}}) {
        piece.adds = piece.adds || (is_sum(instruction) && i > 0);
        if (instruction.is(kConcat)) piece.to.begin[instruction.attributes.integer("axis")] += filled;
        for (int axis = 0; axis < shape.rank() && !instruction.is(kConcat) && !is_sum(instruction); ++axis) {
          const int64_t begin = instruction.attributes.list("begin")[axis];
          const int64_t step = instruction.attributes.list("step")[axis];
          piece.move(axis, instruction.is(kEmbed) ? begin : -begin * step, step);
          if (instruction.is(kSlice)) piece.crop(axis, {0, shape[axis]});
        }
        if (piece.to.size.elements() > 0) all.push_back(piece);
      }
      if (instruction.is(kConcat)) filled += inputs[i].shape()[instruction.attributes.integer("axis")];
    }
    return all;
  }

  Value assembled(PieceList pieces, const TensorType& type) {
    // Constants alone would leave the branch that they are in.
    if (std::ranges::all_of(pieces, [](const Piece& piece) { return piece.source.made_by(kFill); })) return {};
    const auto added = std::ranges::stable_partition(pieces, [](const Piece& piece) { return !piece.adds; });
    Attributes attributes{{"placed", pieces.size() - added.size()}};
    Values inputs;
    for (const Piece& piece : pieces) {
      inputs.push_back(slice(piece.source, piece.from));
      attributes.add({"begin", piece.to.begin});
      attributes.add({"step", piece.to.step});
    }
    return graph_.emit(kAssemble, std::move(inputs), {type}, std::move(attributes));
  }

  Graph& graph_;
  std::vector<Entry> entries_;
};

}  // namespace

void join_pieces(Graph& graph) {
  const auto makes_pieces = [](const Instruction* instruction) {
    return instruction->is(kConcat) || instruction->is(kEmbed);
  };
  if (std::ranges::any_of(graph.order, makes_pieces)) PieceJoining(graph).run();
}

}  // namespace hetu
