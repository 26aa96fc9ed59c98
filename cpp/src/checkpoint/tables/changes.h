#pragma once

#include "checkpoint/tables/keyed_table.h"

namespace hetu {

/// Which rows of a store's state have been written since its last save. All peers make the same calls.
class Changes {
 public:
  /// Whether it has followed just these states since that checkpoint.
  bool follows(const VariableStore& store, const NamedRecords& records) const;

  /// Puts the changed rows in the place of the whole tensors where they are known, and adds the dynamic tables.
  void narrow(const NamedRecords& records, const Peers& peers, Holdings& holdings) const;

  /// Forgets them, since the state is being saved under `id`.
  void restart(VariableStore& store, const NamedRecords& records, const Peers& peers, std::string id);

 private:
  std::string id_;
  std::map<std::string, std::shared_ptr<ChangedRows>> watches_;  // for each record; null unless it is whole here
};

}  // namespace hetu
