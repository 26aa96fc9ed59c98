#pragma once

#include <functional>
#include <map>
#include <optional>

#include "io/box.h"
#include "io/file.h"

namespace hetu {

/// A tensor in memory or in files, of which any box can be had without holding the rest.
class StoredTensor {
 public:
  struct Location {
    std::shared_ptr<InputFile> file;
    size_t offset = 0;
  };

  /// A box that lies row-major in a file.
  struct Piece {
    Box box;
    std::function<Location()> locate;
    std::optional<uint64_t> checksum;  ///< Until it has been verified, which takes one pass over the piece.
  };

  /// The tensor itself, and no copy.
  explicit StoredTensor(const Tensor& tensor) : type_(tensor.type()), in_memory_(tensor) {}
  StoredTensor(const TensorType& type, const Location& whole);

  /// The pieces tile it.
  StoredTensor(const TensorType& type, std::vector<Piece> pieces) : type_(type), pieces_(std::move(pieces)) {}

  /// Gives some rows, in memory that the caller may write.
  using ReadRows = std::function<Tensor(int64_t first, int64_t count)>;
  /// One that is made from others, as they are read. It has at least one axis.
  StoredTensor(const TensorType& type, ReadRows read, std::function<void(const Box&)> verify = {})
      : type_(type), read_rows_(std::move(read)), verify_(std::move(verify)) {}

  /// It takes no memory until it is read.
  static StoredTensor filled(const TensorType& type, double value) {
    StoredTensor tensor(type, std::vector<Piece>{});
    tensor.fill_ = value;
    return tensor;
  }
  bool is_filled() const { return fill_.has_value(); }

  const TensorType& type() const { return type_; }

  Tensor read(const Box& box);
  Tensor read() { return read(Box::whole(type_.shape)); }

  /// Finds now any damage that reading within `box` would, and keeps those files open.
  void verify(const Box& box);

 private:
  /// Visits runs of the piece's rows that cover its part of `wanted`.
  void scan(Piece& piece, const Box& wanted, const std::function<void(const Tensor&, const Box&)>& visit) const;

  TensorType type_;
  Tensor in_memory_;
  std::vector<Piece> pieces_;
  ReadRows read_rows_;
  std::function<void(const Box&)> verify_;
  std::optional<double> fill_;
};

using StoredTensors = std::map<std::string, StoredTensor>;

}  // namespace hetu
