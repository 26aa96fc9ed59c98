// Narrower weights for a trained graph: see docs/quantization.md.
#pragma once

#include "hetu/runtime/model.h"

namespace hetu {

/// All are packed for the matmuls that read them. The integers have a scale for each 32 inputs of each output.
enum class WeightFormat : uint8_t { Float32, BFloat16, Int8, Int4 };

/// It concerns the float matrices that a matmul has as its second factor, or that a lookup reads, if they have at least
/// 32 inputs. Tables keep at least 8 bits, unless they are among the `exceptions`.
struct Quantization {
  WeightFormat format = WeightFormat::Int8;

  /// Other formats for some variables. One with none stays as it is.
  std::vector<std::pair<Node, std::optional<WeightFormat>>> exceptions;

  /// Whether those matmuls round their other factor likewise: to bf16, or to 8 bits. That makes them much faster.
  bool round_inputs = true;
};

/// The model that `export_model` would write, with narrower weights. It shares nothing with the executor.
Model quantize(const Executor& executor, const std::vector<Node>& inputs, const std::vector<Node>& outputs,
               const Quantization& quantization);

/// `nodes` made anew, over frozen and narrower copies of the values that their weights start from. All other variables
/// and all inputs are shared with the old graph, so the `exceptions` can still be trained.
std::vector<Node> quantize_frozen(const std::vector<Node>& nodes, const Quantization& quantization);

}  // namespace hetu
