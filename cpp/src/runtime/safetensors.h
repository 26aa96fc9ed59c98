// The safetensors format: the length of a JSON header, that header, and the tensors' bytes end to end.
#pragma once

#include "core/file.h"
#include "hetu/runtime/checkpoints.h"
#include "hetu/runtime/executor.h"

namespace hetu {

/// Guards some metadata against damage, as the file's "checksum" does its tensors.
std::string checksum(const Metadata& metadata);

/// Writes tensors of any device. The metadata gains a "checksum".
void write_safetensors(AtomicFile& file, const StateDict& tensors, Metadata metadata);

/// Reads a file in two stages, so that the caller can refuse it by its metadata alone.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(InputFile& file);

  const Metadata& metadata() const { return metadata_; }

  /// Reads all tensors to the host, and verifies the checksum if there is one.
  StateDict read_tensors();

 private:
  struct Entry {
    std::string name;
    TensorType type;
    size_t begin = 0;
    size_t end = 0;
  };

  void parse(const std::string& header);

  InputFile& file_;
  Metadata metadata_;
  std::vector<Entry> entries_;
};

}  // namespace hetu
