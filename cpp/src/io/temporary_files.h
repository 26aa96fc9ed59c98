// The temporary files that saves write. A name tells whose file it is, so that the next save can remove one that a
// killed process left. Locks would tell that too, but shared file systems often fake or lack them.
#pragma once

#include <filesystem>

namespace hetu {

/// A path in `folder` that no other save has.
std::filesystem::path new_temporary_file(const std::filesystem::path& folder);

/// Deletes the temporary files of processes that have ended. Another host's or container's processes cannot be seen
/// from here, so it also deletes any that has not been written to for a day. What cannot be deleted stays.
void remove_abandoned_files(const std::filesystem::path& folder);

}  // namespace hetu
