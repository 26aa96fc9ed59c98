// The methods of the Executor that save and load.
#include "checkpoint/persistence.h"

namespace hetu {

// NOLINTBEGIN(readability-make-member-function-const): loading changes the state that store() gives
StateDict Executor::state_dict() const { return read_state_dict(store()); }
IncompatibleKeys Executor::load_state_dict(const StateDict& values, bool strict) {
  return write_state_dict(store(), values, strict);
}
IncompatibleKeys Executor::load_state_dict(const std::filesystem::path& path, bool strict) {
  return write_state_dict(store(), path, strict);
}
void Executor::save_checkpoint(const std::filesystem::path& path, const SaveOptions& options) const {
  hetu::save_checkpoint(store(), path, options);
}
Metadata Executor::load_checkpoint(const std::filesystem::path& path) { return hetu::load_checkpoint(store(), path); }
void Executor::save(const std::filesystem::path& folder) const { save_folder(store(), folder); }
void Executor::load(const std::filesystem::path& folder) { load_folder(store(), folder); }
// NOLINTEND(readability-make-member-function-const)

}  // namespace hetu
