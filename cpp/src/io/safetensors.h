// The safetensors format: the length of a JSON header, that header, and the tensors' bytes end to end.
#pragma once

#include "hetu/core/state_dict.h"
#include "io/stored_tensor.h"

namespace hetu {

/// Guards some metadata against damage, as the file's "checksum" does its tensors.
std::string checksum(const Metadata& metadata);

/// Writes tensors of any device. The metadata gains a "checksum".
void write_safetensors(AtomicFile& file, const StateDict& tensors, Metadata metadata);
/// It reads each of them once, a few megabytes at a time.
void write_safetensors(AtomicFile& file, StoredTensors tensors, Metadata metadata);

/// Writes the header alone, with no checksum. The tensors' bytes must follow in the order of the names returned.
std::vector<std::string> write_safetensors_header(AtomicFile& file, const std::map<std::string, TensorType>& types,
                                                  const Metadata& metadata);

/// Reads a file in two stages, so that the caller can refuse it by its metadata alone.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(InputFile& file);

  const Metadata& metadata() const { return metadata_; }

  /// Reads all tensors to the host, and verifies the checksum if there is one. Those of a type that `maps` picks stay
  /// in the file, if they are aligned there.
  StateDict read_tensors(bool (*maps)(const TensorType&) = nullptr);

  /// Verifies the checksum if there is one, holding little of the file at a time.
  void verify();

  struct Entry {
    TensorType type;
    size_t offset = 0;  ///< From the start of the file.
  };

  const std::map<std::string, Entry>& entries() const { return entries_; }

 private:
  void expect_checksum(const std::string& actual) const;

  InputFile& file_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

}  // namespace hetu
