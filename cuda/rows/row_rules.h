// The norms, softmax and cross-entropy, and their gradients, each as a piece of a row program.
#pragma once

#include <span>

#include "rows/row_program.h"

namespace hetu::gpu_kernels {

/// A node, with the program that arithmetic on it adds to.
struct RowTerm {
  RowProgram* program;
  int node;
};

struct RowRule {
  using Terms = std::vector<RowTerm>;

  const Primitive* primitive;
  std::vector<RowRole> inputs;  ///< With those that are optional, as are the outputs.
  std::vector<RowRole> outputs;
  Terms (*formula)(const Terms& inputs, const Attributes& attributes);

  /// The input whose type gives the rows.
  size_t first_full_input() const;

  /// Adds the primitive to `program`, and returns the nodes of its outputs.
  std::vector<int> apply(RowProgram& program, const std::vector<int>& operands, const Attributes& attributes) const;
};

std::span<const RowRule> row_rules();

/// Null if the primitive has none.
const RowRule* row_rule_for(const Primitive& primitive);

}  // namespace hetu::gpu_kernels
