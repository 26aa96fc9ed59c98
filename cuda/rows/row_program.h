// Elementwise operations on the rows of a matrix, with sums and maxima along the rows between them.
#pragma once

#include <array>
#include <vector>

#include "graph/typed_graph.h"
#include "primitives/elementwise_table.h"

namespace hetu::gpu_kernels {

/// What an operand has an element for.
enum class RowRole : uint8_t {
  Full,    ///< Each row and column. Its last axis may be longer: an input's padding is ignored, an output's is zero.
  Row,     ///< Each row, in any shape.
  Column,  ///< Each column. An output is summed over the rows.
};

/// The matrix that a program covers, and the dtype of its arithmetic.
struct RowSpace {
  int64_t rows = 0;
  int64_t width = 0;
  DType dtype = DType::Float32;

  bool operator==(const RowSpace&) const = default;
};

/// The rows of a tensor are all its axes but the last.
RowSpace row_space_of(const TensorType& type);

struct RowNode {
  enum class Kind : uint8_t {
    Input,     ///< `detail` is its number.
    Constant,  ///< `detail` is the bits of a double.
    Function,  ///< `detail` is an `Elementwise`.
    Round,     ///< To the dtype `detail`, and back.
    Chosen,    ///< 1 in the column that its operand names, which is an integer input for each row; elsewhere 0.
    Max,       ///< NaN wins.
    /// A second operand is the `Max` of some x, and says that the terms are exp(x - that), or exp(x) where that is
    /// -inf. One pass over a row can then find both.
    Sum,
  };

  Kind kind;
  int64_t detail = 0;
  std::array<int, 3> operands{-1, -1, -1};

  bool reduces() const { return kind == Kind::Sum || kind == Kind::Max; }
  bool operator==(const RowNode&) const = default;
};

struct RowProgram {
  struct Output {
    int node;
    RowRole role;
  };

  RowSpace space;
  std::vector<RowRole> inputs;
  std::vector<RowNode> nodes;  ///< Each after its operands.
  std::vector<Output> outputs;

  const RowNode& operator[](int node) const { return nodes[static_cast<size_t>(node)]; }
  int size() const { return static_cast<int>(nodes.size()); }

  // Each returns the number of a node, which may be an equal one that was there.
  int add(const RowNode& node);
  int add_input(RowRole role);
  int add_constant(double number);
  int add_rounding(int node, DType dtype);

  /// Drops what no output needs, and returns the former number of each input that is left.
  std::vector<size_t> prune();

  Attributes to_attributes() const;
  static RowProgram from_attributes(const Attributes& attributes);
};

/// Runs the row program that its attributes spell out. Each operand has a dtype of its own.
extern const Primitive kRowProgram;

}  // namespace hetu::gpu_kernels
