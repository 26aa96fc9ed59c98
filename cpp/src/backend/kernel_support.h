// What the kernels of every back end are written with.
#pragma once

#include <functional>

#include "backend/backend.h"
#include "core/memory_pool.h"

namespace hetu {

using Prepared = std::unique_ptr<Kernel>;

/// A kernel that calls `body(launch)`.
template <class Body>
Prepared make_kernel(Body body, size_t workspace_bytes = 0) {
  struct BodyKernel final : Kernel {
    explicit BodyKernel(Body&& body) : body(std::move(body)) {}
    void launch(const Launch& launch) const override { body(launch); }
    Body body;
  };
  auto kernel = std::make_unique<BodyKernel>(std::move(body));
  kernel->workspace_bytes = workspace_bytes;
  return kernel;
}

/// Names the library or algorithm that `kernel` runs.
Prepared named(std::string name, Prepared kernel);

/// Throws if HETU_CUDA_FALLBACKS forbids a GPU's slower paths.
void require_fallbacks_allowed(std::string_view reason);

/// Notes that `kernel` stands in for a GPU library's, if that is allowed.
Prepared as_fallback(const std::string& reason, Prepared kernel);

/// Calls `prepare` with a float or a double, as the last output's dtype is.
template <class Prepare>
Prepared for_dtype(const KernelSpec& spec, const Prepare& prepare) {
  return spec.outputs.back().dtype() == DType::Float64 ? prepare(double{}) : prepare(float{});
}

/// Lays arrays out in a kernel's workspace, each aligned as a buffer is.
class WorkspaceLayout {
 public:
  template <class T>
  struct Array {
    size_t offset = 0;
    size_t stride = 0;

    T* in(const Launch& launch, int copy = 0) const {
      return reinterpret_cast<T*>(static_cast<char*>(launch.workspace) + offset + static_cast<size_t>(copy) * stride);
    }
  };

  template <class T>
  Array<T> add(int64_t count, int copies = 1) {
    const Array<T> array{bytes, aligned(static_cast<size_t>(count) * sizeof(T), kDeviceAlignment)};
    bytes += array.stride * static_cast<size_t>(copies);
    return array;
  }

  size_t bytes = 0;
};

/// A back end that is a list of kernels.
class TableBackend : public Backend {
 public:
  /// The last layout of each list stands for all later operands too.
  struct Entry {
    const Primitive* primitive;
    std::function<Prepared(const KernelSpec&)> prepare;
    std::vector<Layout> inputs{Layout::RowMajor};
    std::vector<Layout> outputs{Layout::RowMajor};
    bool mixes_precisions = false;
  };

  explicit TableBackend(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  const std::vector<Entry>& entries() const { return entries_; }

  bool has_kernel(const Primitive& primitive) const override {
    return std::ranges::count(entries_, &primitive, &Entry::primitive) > 0;
  }
  Layout input_layout(const Primitive& primitive, size_t input) const override;
  Layout output_layout(const Primitive& primitive, size_t output) const override;
  Prepared prepare(const KernelSpec& spec) const override { return entry(spec.primitive).prepare(spec); }
  bool mixes_precisions(const Primitive& primitive) const override {
    return has_kernel(primitive) && entry(primitive).mixes_precisions;
  }

 private:
  const Entry& entry(const Primitive& primitive) const;

  std::vector<Entry> entries_;
};

using KernelList = std::vector<TableBackend::Entry>;

/// The box that each input of a `kEmbed` or `kConcat` fills. Offsets count from the output's first element.
std::vector<View> boxes_of_inputs(const KernelSpec& spec);

/// For `kSum` and `kMax`: the axes of the input, in memory order, that are summed or that are kept.
Shape sum_axes(const KernelSpec& spec, bool summed);

}  // namespace hetu
