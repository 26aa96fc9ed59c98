// Convolution as matrix products over patches: for each output pixel, a row of the inputs under its window.
// Each thread unfolds one block of pixels at a time, which stays in its cache.
#include "cpu/blas.h"
#include "cpu/kernels/convolution/convolution.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {
namespace {

constexpr int64_t kBlockElements = 65536;
constexpr int64_t kMinBlockPixels = 64;

/// A filter in the order of a patch, (output, y, x, channel), to or from its row-major form.
StridedCopy filter_copy(const Convolution& problem, DType dtype) {
  const TensorType type{dtype, problem.filter.shape};
  const View row_major{type, dense_strides(type.shape)};
  const View patch_order{type, strides_for(type.shape, Layout::ChannelsLast)};
  return problem.unknown == Convolution::Unknown::Filter ? StridedCopy(row_major, patch_order)
                                                         : StridedCopy(patch_order, row_major);
}

template <class T>
class PortableConvolution final : public Kernel {
 public:
  explicit PortableConvolution(const Convolution& problem)
      : routines_(simd::routines<T>()),
        p_(problem),
        filter_copy_(filter_copy(problem, dtype_of<T>())),
        channels_(p_.filter.shape[1]),
        outputs_(p_.filter.shape[0] / p_.window.groups),
        patch_(p_.filter.shape.slice(1).elements()),
        image_pixels_(p_.y.shape[2] * p_.y.shape[3]),
        block_(std::min(std::max(kBlockElements / patch_, kMinBlockPixels), p_.y.shape[0] * image_pixels_)),
        parts_(parts_for(p_.y.shape[0] * image_pixels_ * patch_, kGrain, p_.threads)) {
    require_blas_sizes({patch_, p_.filter.shape[0]});
    WorkspaceLayout layout;
    patches_ = layout.add<T>(block_ * patch_, parts_);
    filters_ = layout.add<T>(p_.filter.shape.elements(), p_.unknown == Convolution::Unknown::Filter ? parts_ : 1);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    T* filter = launch.get<T>(p_.filter.argument);
    if (p_.unknown != Convolution::Unknown::Filter)
      filter_copy_.run_in_parallel(filters_.in(launch), filter, p_.threads);
    parallel_parts(parts_, [&](int part) { run(launch, part); });
    if (p_.unknown != Convolution::Unknown::Filter) return;
    for (int part = 1; part < parts_; ++part) {
      routines_.add_to(filters_.in(launch), filters_.in(launch, part), p_.filter.shape.elements());
    }
    filter_copy_.run_in_parallel(filter, filters_.in(launch), p_.threads);
  }

 private:
  void run(const Launch& launch, int part) const {
    using enum Convolution::Unknown;
    T* x = launch.get<T>(p_.x.argument);
    T* patches = patches_.in(launch, part);
    T* filters = filters_.in(launch, p_.unknown == Filter ? part : 0);
    // Windows overlap, so a thread that adds to x takes whole images.
    const Range pixels = share_of(p_.y.shape[0] * image_pixels_, part, parts_, p_.unknown == X ? image_pixels_ : 1);
    const int64_t image = p_.x.shape.slice(1).elements();
    if (p_.unknown == X)
      std::fill(x + pixels.begin / image_pixels_ * image, x + pixels.end / image_pixels_ * image, T{0});
    if (p_.unknown == Filter) std::fill_n(filters, p_.filter.shape.elements(), T{0});

    const int64_t y_leading = p_.y.shape[1];
    for (int64_t first = pixels.begin; first < pixels.end; first += block_) {
      const Range block{first, std::min(first + block_, pixels.end)};
      for (int64_t group = 0; group < p_.window.groups; ++group) {
        T* y = launch.get<T>(p_.y.argument) + first * y_leading + group * outputs_;
        T* filter = filters + group * outputs_ * patch_;
        if (p_.unknown == X) {
          gemm<T>({block.size(), patch_, outputs_}, {y, {false, y_leading}}, {filter, {false, patch_}}, patches, patch_,
                  false);
          fold(x + group * channels_, patches, block);
          continue;
        }
        unfold(patches, x + group * channels_, block);
        if (p_.unknown == Y) {
          gemm<T>({block.size(), outputs_, patch_}, {patches, {false, patch_}}, {filter, {true, patch_}}, y, y_leading,
                  false);
        } else {
          gemm<T>({outputs_, patch_, block.size()}, {y, {true, y_leading}}, {patches, {false, patch_}}, filter, patch_,
                  true);
        }
      }
    }
  }

  /// Calls `visit(place in the patches, place in x, count)` for each run of elements that is contiguous in both.
  /// The place in x is -1 for padding.
  template <class Visit>
  void for_runs(Range pixels, const Visit& visit) const {
    const Window& w = p_.window;
    const int64_t height = p_.x.shape[2];
    const int64_t width = p_.x.shape[3];
    const bool rows_are_runs = w.dilation[1] == 1 && w.groups == 1;
    int64_t place = 0;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const int64_t top = pixel % image_pixels_ / p_.y.shape[3] * w.stride[0] - w.padding[0];
      const int64_t left = pixel % p_.y.shape[3] * w.stride[1] - w.padding[1];
      const int64_t taps = rows_are_runs && left >= 0 && left + w.kernel[1] <= width ? w.kernel[1] : 1;
      const int64_t first_row = pixel / image_pixels_ * height;
      for (int64_t i = 0; i < w.kernel[0]; ++i) {
        const int64_t row = top + i * w.dilation[0];
        for (int64_t j = 0; j < w.kernel[1]; j += taps, place += taps * channels_) {
          const int64_t column = left + j * w.dilation[1];
          const bool inside = row >= 0 && row < height && column >= 0 && column < width;
          visit(place, inside ? ((first_row + row) * width + column) * p_.x.shape[1] : -1, taps * channels_);
        }
      }
    }
  }

  void unfold(T* patches, const T* x, Range pixels) const {
    for_runs(pixels, [&](int64_t to, int64_t from, int64_t count) {
      from < 0 ? std::fill_n(patches + to, count, T{0}) : std::copy_n(x + from, count, patches + to);
    });
  }

  void fold(T* x, const T* patches, Range pixels) const {
    for_runs(pixels, [&](int64_t from, int64_t to, int64_t count) {
      if (to >= 0) routines_.add_to(x + to, patches + from, count);
    });
  }

  const simd::Routines<T>& routines_;
  Convolution p_;
  StridedCopy filter_copy_;
  int64_t channels_;  // of one group, as are the next two
  int64_t outputs_;
  int64_t patch_;
  int64_t image_pixels_;
  int64_t block_;
  int parts_;
  WorkspaceLayout::Array<T> patches_;
  WorkspaceLayout::Array<T> filters_;
};

}  // namespace

Prepared prepare_portable_convolution(const KernelSpec& spec, const Convolution& problem) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<PortableConvolution<T>>(problem); });
}

}  // namespace hetu::cpu_kernels
