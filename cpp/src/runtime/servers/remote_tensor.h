#pragma once

#include "backend/server_client.h"

namespace hetu {

/// A variable, or a slot of its optimizer, that the servers hold. It may be too large for a worker.
struct RemoteTensor {
  /// Copy the rows from `first` on, as many as the host tensor `rows` has.
  void read(int64_t first, const Tensor& rows) const { client->read(key, state, first, rows); }
  void write(int64_t first, const Tensor& rows) const { client->write(key, state, first, rows); }

  /// Null unless it is a table.
  std::shared_ptr<KeyedRows> by_keys() const { return client->rows_by_keys(key); }

  TensorType type;
  std::shared_ptr<ServerClient> client;
  int64_t key = 0;
  int state = 0;
};

}  // namespace hetu
