#pragma once

#include "checkpoint/held_state.h"
#include "io/stored_tensor.h"

namespace hetu {

/// Throws if no executor could have saved `value` for that record. `source` begins the error.
void require_possible(const VariableStore::Record& record, const Tensor& value, std::string_view source);

/// Values that have been checked, and wait to be written. It reads no more of each than this worker holds.
class Restoration {
 public:
  /// `source` begins its errors.
  Restoration(VariableStore& store, const Peers& peers, std::string source);

  void add(const VariableStore::Record& record, StoredTensor value);

  /// Adds the entry of `values` that is named like `record`, and removes it there.
  void take(const VariableStore::Record& record, StoredTensors& values, bool required);

  void refuse_unexpected(const StoredTensors& left) const;

  const std::string& source() const { return source_; }

  /// All peers call it, once all of them have checked.
  void apply();

 private:
  VariableStore& store_;
  const Peers& peers_;
  std::string source_;
  std::vector<std::pair<StateKey, Tensor>> values_;
  std::vector<std::pair<Holding, StoredTensor>> served_;  // These stay in their files until they are sent.
};

}  // namespace hetu
