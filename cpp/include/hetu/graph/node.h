#pragma once

#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "hetu/core/tensor.h"

namespace hetu {

struct Placement;

/// The last argument of every constructor: the user's line, taken by default, and optionally a device.
/// `relu_op(x, gpu(0))` places the node.
struct Site {
  Site(std::source_location where = std::source_location::current())
      : file(where.file_name()), line(static_cast<int>(where.line())) {}
  Site(Device device, std::source_location where = std::source_location::current()) : Site(where) {
    this->device = device;
  }

  Site(const Placement& placement, std::source_location where = std::source_location::current());

  /// For front ends in other languages.
  Site(std::string_view file, int line, std::optional<Device> device);

  /// The same line, on other devices.
  Site on(const Placement& placement) const;

  /// The file's name and the line, as "train.py:41".
  std::string str() const;

  const char* file;
  int line;
  std::optional<Device> device;
  const Placement* placement = nullptr;  ///< In place of `device`, for several or for one of another host.
};

struct NodeData;

/// One value of a graph, made by the constructors of `hetu/ops` and `hetu/train`. Nodes are immutable, cheap to
/// copy, and equal only if they are the same node.
class Node {
 public:
  Node() = default;
  explicit Node(std::shared_ptr<const NodeData> data) : data_(std::move(data)) {}

  bool defined() const { return data_ != nullptr; }

  /// Counts the nodes of the process in creation order.
  int64_t id() const;

  /// The given name, or else `op_type` and `id`.
  std::string name() const;

  /// The operator's name in the registry ("batch_matmul"), and as a classic class ("BatchMatmulOp").
  std::string_view operator_name() const;
  std::string op_type() const;

  const std::vector<Node>& inputs() const;
  const Site& site() const;

  /// None for what depends on a feed with no declared shape. It may hold `kUnknownSize`, and takes a feed with no dtype
  /// for float32.
  std::optional<TensorType> type() const;

  bool trainable() const;

  /// The value that a variable was given; undefined for any other node.
  Tensor initial_value() const;

  const NodeData& data() const;
  bool operator==(const Node&) const = default;

 private:
  std::shared_ptr<const NodeData> data_;
};

/// Every node that `roots` depend on, each after its inputs, depth first.
std::vector<Node> topological_order(const std::vector<Node>& roots);

/// The names of all operators.
std::vector<std::string> operator_names();

/// Its inputs and attributes, as in "gather(x, indices; axis: int)". Only the name, if `apply_operator` cannot make it.
std::string operator_signature(std::string_view name);

}  // namespace hetu
