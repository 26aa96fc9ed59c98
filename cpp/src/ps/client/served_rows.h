#pragma once

#include "ps/client/client.h"

namespace hetu::ps {

/// A table's rows on all servers. Keys are listed one server after the other.
class ServedRows final : public KeyedRows {
 public:
  /// The client must outlive it.
  ServedRows(Client& client, ServedTensor tensor) : client_(client), tensor_(std::move(tensor)) {}

  std::optional<int64_t> count(int column, Listing listing) const override;
  Tensor keys(int column, Listing listing, int64_t first, int64_t count) const override;
  void read(int column, const Tensor& keys, const Tensor& rows) const override;
  void write(int column, const Tensor& keys, const Tensor& rows) override;
  int64_t step() const override;
  void reset(int64_t step, uint64_t seed) override;
  void watch() override;

 private:
  struct Page {
    int64_t total = 0;  ///< -1 if it is not known.
    int64_t step = 0;
    std::vector<int64_t> keys;
  };

  Page list(int server, int column, Listing listing, int64_t first, int64_t count) const;
  void tell_all(const Operation& op) const;

  Client& client_;
  ServedTensor tensor_;
};

}  // namespace hetu::ps
