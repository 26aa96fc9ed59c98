// The groups' positions in their data, as entries of a checkpoint. docs/checkpoints.md has the format.
#pragma once

#include "io/stored_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {

std::map<std::string, Tensor> position_entries(const VariableStore& store);

/// Positions that have been checked, and wait to be written.
class SavedPositions {
 public:
  SavedPositions() = default;

  /// Takes all positions out of `tensors`, which must still have its schedules.
  SavedPositions(const VariableStore& store, StoredTensors& tensors, const InputFile& file);

  void apply() const;

 private:
  struct Position {
    std::shared_ptr<DataCursor> cursor;
    EpochPoint point;
    int64_t batches = 0;
    std::string bookmark;
  };

  std::vector<Position> positions_;
};

}  // namespace hetu
