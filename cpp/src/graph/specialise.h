// From the user's graph and the feeds' types to typed primitives.
#pragma once

#include <unordered_map>

#include "graph/lowering.h"

namespace hetu {

/// How a fetched node's value reaches the caller. Result slots are numbered in the order of the fetches.
struct FetchForm {
  enum class Kind : uint8_t { Nothing, Dense, Rows };

  Kind kind = Kind::Nothing;  ///< These take 0, 1 and 2 slots; rows are indices, then values.
  Shape dense_shape;
};

/// Lowers `order`, the topological order of `fetches`, into the context's graph.
std::vector<FetchForm> specialise(LoweringContext& context, const std::vector<Node>& order,
                                  const std::vector<Node>& fetches);

using LoweredNodes = std::unordered_map<const NodeData*, Values>;

/// Lowers the nodes of `order` that belong to `loop`, given in `lowered` its variables and what it captures.
void specialise_body(LoweringContext& context, const Scope& loop, const std::vector<Node>& order,
                     LoweredNodes& lowered);

/// The nodes of `order` that a run in this mode leaves out, since only the other input of a `by_mode` reads them.
std::vector<bool> of_the_other_mode(const std::vector<Node>& order, const std::vector<Node>& fetches, bool training);

}  // namespace hetu
