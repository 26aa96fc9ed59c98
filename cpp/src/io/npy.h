// NumPy's .npy format, for arrays of numbers.
#pragma once

#include "io/stored_tensor.h"

namespace hetu {

/// Writes the tensor of which `read` returns any run of rows. Bfloat16, which NumPy lacks, becomes float32.
/// `comment` is one line of ASCII that follows the header's dictionary, where NumPy skips it.
void write_npy(AtomicFile& file, const TensorType& type, const std::function<Tensor(const Box&)>& read,
               std::string_view comment = "");

/// Takes either byte order and either memory order, though only the usual ones can stay in the file until needed.
StoredTensor open_npy(const std::filesystem::path& path, std::string* comment = nullptr);

}  // namespace hetu
