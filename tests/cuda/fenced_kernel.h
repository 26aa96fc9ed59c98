#pragma once

#include <map>

#include "backend/kernel_support.h"

namespace emulator {

/// Runs a kernel on copies of its operands, each in an allocation of its exact size and its alignment. In an arena an
/// overrun would land in a neighbour; here AddressSanitizer sees it. Outputs and workspace start as NaN.
class FencedKernel {
 public:
  FencedKernel(hetu::Prepared kernel, const hetu::KernelSpec& spec);

  void run(const hetu::Launch& launch) const;

 private:
  /// The bytes of one buffer that the operands reach.
  struct Reach {
    int64_t begin = 0;
    int64_t end = 0;
    bool is_read = false;
    bool is_written = false;
    std::map<size_t, int64_t> arguments;  // their offsets
  };

  void add(const hetu::View& view, size_t argument, bool is_read, bool is_written);

  hetu::Prepared kernel_;
  std::map<int, Reach> buffers_;
};

}  // namespace emulator
