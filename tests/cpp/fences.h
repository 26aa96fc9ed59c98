// For test back ends that hold each kernel to the memory of its operands.
#pragma once

#include <map>

#include "backend/kernel_support.h"

namespace hetu::test {

/// The bytes of one buffer that a kernel's operands reach.
struct Reach {
  size_t bytes() const { return static_cast<size_t>(end - begin); }
  char* first_byte(const Launch& launch) const;

  int64_t begin = 0;
  int64_t end = 0;
  bool is_read = false;  ///< Whether any of its old content matters, also between the elements of an output.
  bool is_written = false;
  std::map<size_t, int64_t> arguments;  ///< Their offsets.
};

std::vector<Reach> reaches_of(const KernelSpec& spec);

/// Another back end, each of whose kernels is wrapped.
class WrappedBackend final : public Backend {
 public:
  using Wrap = Prepared (*)(Prepared kernel, const KernelSpec& spec);

  WrappedBackend(const Backend& inner, Wrap wrap) : inner_(inner), wrap_(wrap) {}

  Layout input_layout(const Primitive& primitive, size_t input) const override {
    return inner_.input_layout(primitive, input);
  }
  Layout output_layout(const Primitive& primitive, size_t output) const override {
    return inner_.output_layout(primitive, output);
  }
  Prepared prepare(const KernelSpec& spec) const override { return wrap_(inner_.prepare(spec), spec); }
  std::span<const Rewrite> rewrites() const override { return inner_.rewrites(); }
  MatmulForms matmul_forms(DType dtype) const override { return inner_.matmul_forms(dtype); }
  bool has_kernel(const Primitive& primitive) const override { return inner_.has_kernel(primitive); }
  bool mixes_precisions(const Primitive& primitive) const override { return inner_.mixes_precisions(primitive); }
  std::vector<std::pair<std::string, std::string>> describe() const override { return inner_.describe(); }

 private:
  const Backend& inner_;
  Wrap wrap_;
};

}  // namespace hetu::test
