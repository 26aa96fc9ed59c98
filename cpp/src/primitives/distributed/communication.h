// The primitives that talk to other processes, and the functions that emit them.
//
// They run in the order in which they are emitted, whatever the passes do, and even if nothing reads them. Their
// "group" is a `Communicator::id`, of which this process must be a member, and roots and peers are ranks within it. The
// gradient of a collective is that of the sum of all ranks' objectives. In a group of one, most emit nothing.
#pragma once

#include "graph/lowering.h"
#include "hetu/core/communicator.h"

namespace hetu {

/// Which collectives of one kind, group, dtype, reduction and root may travel as one. See `fuse_collectives`.
struct Merging {
  enum Mode : uint8_t {
    Never,
    Gradients,  ///< Allreduces, in a few buckets that follow the order of emission: emit the last layer's first.
    ById,
  };

  Mode mode = Never;
  int64_t id = -1;
};

// The first three have as many outputs as inputs, once they are merged.
extern const Primitive kAllReduce;      ///< By "reduction", which is not the mean.
extern const Primitive kReduceToRoot;   ///< Zeros off the "root".
extern const Primitive kFromRoot;       ///< The root's input.
extern const Primitive kAllGather;      ///< Along axis 0.
extern const Primitive kReduceScatter;  ///< Likewise.
extern const Primitive kAllToAll;       ///< "sent" and "received" are `counts_id`s. Zeros if nothing is received.
extern const Primitive kSend;           ///< To "peer" with "tag". It never waits for the receiver.
extern const Primitive kReceive;
extern const Primitive kExpectMessage;  ///< These two throw `LearnedType` unless it is the "expected" one.
extern const Primitive kExpectLengths;

Value all_reduce(Value x, const Communicator& group, ReduceOp reduction = ReduceOp::Sum, Merging merging = {});
Value reduce_to_root(Value x, const Communicator& group, int root, ReduceOp reduction = ReduceOp::Sum,
                     Merging merging = {});
Value broadcast_from(Value x, const Communicator& group, int root, Merging merging = {});
Value all_gather(Value x, const Communicator& group, Merging merging = {});
Value reduce_scatter(Value x, const Communicator& group, ReduceOp reduction = ReduceOp::Sum, Merging merging = {});

/// The sum by a kAllReduce or a kReduceScatter, which travels and is added in the half type `dtype`.
Value sum_in_half(const Primitive& primitive, Value x, const Communicator& group, DType dtype, Merging merging = {});

/// Block i of axis 0 goes to rank i.
Value all_to_all(Value x, const Communicator& group, Merging merging = {});

using Counts = std::vector<int64_t>;

/// The next `sent[i]` elements of `x` go to rank i. The result is a vector of those `received` from each.
Value all_to_all(Value x, const Communicator& group, const Counts& sent, const Counts& received, Merging merging = {});

/// Rank i gets the next `rows[i]` rows of the root's `x`, whose type all ranks give.
Value scatter_from(Value x, const Communicator& group, int root, const Counts& rows);

/// The inverse. Off the root it is zeros.
Value gather_to(Value x, const Communicator& group, int root, const Counts& rows);

/// Messages of one group, peer and tag arrive in order, also across runs. Negative tags are Hetu's own.
void send(Value x, const Communicator& group, int peer, int64_t tag);

/// It does not read its `anchors`, but is skipped with the branch that they lie in.
Value receive(Graph& graph, const TensorType& type, const Communicator& group, int peer, int64_t tag,
              const Values& anchors = {});

/// What a kAllToAll is to its user, as its attribute "form".
enum class Dealing : uint8_t { Uneven, Even, Scatter, Gather };

/// A list is too long for an attribute, so a number stands for it. Equal lists get the same.
int64_t counts_id(const Counts& counts);
const Counts& counts_of(int64_t id);

/// Stops a run whose plan was made for another type in feed `slot`. It starts anew: see `Journal`.
struct LearnedType : std::exception {
  LearnedType(int64_t slot, const TensorType& type) : slot(slot), type(type) {}

  int64_t slot;
  TensorType type;
};

/// Whether the node is fed nothing but a type, which is at first `kNotLearned`.
bool learns_its_type(const NodeData& node);

inline const TensorType kNotLearned{.csr = true};

/// Thrown by the lowering of a node whose type is not learned. The graph so far is a plan that learns it.
struct PlanEndsHere : std::exception {};

std::string_view name_of(ReduceOp reduction);

/// What is reduced in the place of `dtype`.
constexpr DType reduced_dtype(DType dtype) {
  if (is_floating(dtype)) return is_half(dtype) ? DType::Float32 : dtype;
  if (dtype == DType::UInt8) return dtype;
  return info_of(dtype).digits < 32 ? DType::Int32 : DType::Int64;
}

/// Whether it is one of the primitives above.
bool is_collective(const Primitive& primitive);

/// Whether all members of a group take part in it, and it moves data.
bool is_among_all(const Primitive& primitive);

/// Whether it is one of the first three, which work in place.
bool keeps_type(const Primitive& primitive);

}  // namespace hetu
