// How the work of one instruction is divided among the workers of a mesh.
#pragma once

#include "graph/axis_labels.h"
#include "parallel/sharding.h"

namespace hetu {

/// It starts with every worker doing all of the work. Operands are numbered inputs first, and then outputs.
class Division {
 public:
  explicit Division(const Instruction& instruction);

  const AxisLabels& labels() const { return labels_; }
  size_t output_number(int output) const { return instruction_->inputs.size() + static_cast<size_t>(output); }

  /// Cuts the label that `split` of an operand stands for. False if the primitive cannot be cut so, or not beside the
  /// cuts that it has.
  bool cut(size_t operand, const Split& split);

  /// Cuts as many of the splits as it can, and returns whether that was all.
  bool follow(size_t operand, const Sharding& sharding);

  /// Leaves an axis of the mesh to the terms of a sum, which pass through.
  void pass_terms(MeshAxis over);

  void uncut(MeshAxis over);
  bool is_cut(MeshAxis over) const;
  bool is_cut_in_time() const;

  /// What an operand has along that axis of the mesh.
  std::optional<Split> split_of(size_t operand, MeshAxis over) const;
  Sharding sharding_of(size_t operand, const Mesh& mesh) const;

  /// Emits the work of the worker at `place`, given its shards of the inputs.
  Value emit_part(Graph& graph, int place, Values inputs) const;

 private:
  /// A split whose axis is a label.
  using Cut = Split;

  const Shape& shape_of(size_t operand) const;
  const Shape& labels_of(size_t operand) const;
  size_t operand_count() const { return labels_.inputs.size() + labels_.outputs.size(); }
  std::optional<Split> place_cut(size_t operand, const Cut& cut) const;
  bool cuts_rows_in_one_piece(const Cut& cut) const;

  const Instruction* instruction_;
  AxisLabels labels_;
  Sharding cuts_;
};

}  // namespace hetu
