// Shares out the work on packed weights: each thread has some of their tiles, and all rows of the inputs.
#include "core/element_types.h"
#include "core/team.h"
#include "cpu/kernels/matmul/matmul.h"
#include "cpu/simd/matmul/packed_routines.h"
#include "primitives/inference/packed.h"

namespace hetu::cpu_kernels {
namespace {

// A multiple of the tiles that each routine takes at once.
constexpr int64_t kTilesInItem = 6;

// The laid-out inputs of one pass over the weights are to stay in the second-level cache.
constexpr int64_t kMostPanelBytes = 384 << 10;

using Inputs = simd::PackedProduct::Inputs;

simd::PackedProduct packed_product(const KernelSpec& spec) {
  const bool is_whole = spec.inputs.size() > 3;
  return {.inner = spec.attributes.integer("columns"),
          .columns = spec.attributes.integer("rows"),
          .bits = static_cast<int>(spec.inputs[0].shape()[2]),
          .inputs = is_whole ? Inputs::Whole : static_cast<Inputs>(spec.attributes.integer("inputs")),
          .has_bf16 = simd::has_bf16_arithmetic(),
          .has_vnni = simd::has_vnni(),
          .whole = {.flip = static_cast<uint8_t>(is_whole && spec.inputs[2].dtype() == DType::UInt8 ? 0x80 : 0)}};
}

simd::PackedProduct with_operands(simd::PackedProduct product, const Launch& launch) {
  product.weights = launch.get<uint32_t>(0);
  product.scales = launch.get<uint16_t>(1);
  product.y = static_cast<float*>(launch.arguments.back());
  return product;
}

class PackedMatmul final : public Kernel {
 public:
  explicit PackedMatmul(const KernelSpec& spec)
      : product_(packed_product(spec)),
        rows_(spec.inputs[2].shape()[0]),
        tiles_(spec.inputs[0].shape()[0]),
        parts_(parts_for(tiles_, 1, parts_for(rows_ * product_.inner * product_.columns, kGrain, spec.threads))) {
    const int64_t bytes = routines_.panel_bytes(product_);
    const int64_t panels = ceil_div(rows_, simd::kPanelRows);
    panels_in_pass_ = ceil_div(panels, ceil_div(panels, std::max<int64_t>(kMostPanelBytes / bytes, 8)));
    WorkspaceLayout layout;
    panels_ = layout.add<char>(panels_in_pass_ * bytes, panels == 1 ? parts_ : 1);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    simd::PackedProduct product = with_operands(product_, launch);
    float* const y = product.y;
    for (int64_t row = 0; row < rows_; row += product.rows) {
      product.rows = std::min(panels_in_pass_ * simd::kPanelRows, rows_ - row);
      if (product.inputs == Inputs::Whole) {
        product.whole = {launch.get<uint8_t>(2) + row * product.inner, product.whole.flip, launch.get<float>(3) + row,
                         launch.get<float>(4), launch.get<float>(5)};
      } else {
        product.x = launch.get<float>(2) + row * product.inner;
      }
      product.y = y + row * product.columns;
      if (rows_ <= simd::kPanelRows) multiply_few_rows(product, launch);
      else multiply_many_rows(product, panels_.in(launch));
    }
  }

 private:
  /// Each thread lays the inputs out for itself, which is quicker than waiting for another.
  void multiply_few_rows(const simd::PackedProduct& product, const Launch& launch) const {
    parallel_parts(parts_, [&](int part) {
      const Range tiles = share_of(tiles_, part, parts_);
      routines_.lay_out(product, {0, 1}, panels_.in(launch, part));
      routines_.multiply(product, panels_.in(launch, part), {tiles.begin, tiles.end});
    });
  }

  void multiply_many_rows(const simd::PackedProduct& product, char* panels) const {
    const int64_t count = ceil_div(product.rows, simd::kPanelRows);
    parallel_for(count, parts_for(count, 1, parts_),
                 [&](Range own) { routines_.lay_out(product, {own.begin, own.end}, panels); });
    parallel_for(tiles_, parts_, [&](Range own) {
      offer_items(ceil_div(own.size(), kTilesInItem), [&](int64_t item, int /*part*/) {
        const int64_t first = own.begin + item * kTilesInItem;
        routines_.multiply(product, panels, {first, std::min(first + kTilesInItem, own.end)});
      });
    });
  }

  const simd::PackedRoutines& routines_ = simd::packed_routines();
  simd::PackedProduct product_;
  int64_t rows_;
  int64_t tiles_;
  int parts_;
  int64_t panels_in_pass_;
  WorkspaceLayout::Array<char> panels_;
};

}  // namespace

Prepared prepare_packed_matmul(const KernelSpec& spec) { return std::make_unique<PackedMatmul>(spec); }

Prepared prepare_pack_bytes(const KernelSpec& spec) {
  const View& source = spec.inputs[0];
  const int64_t rows = source.shape()[0];
  const int64_t columns = source.shape()[1];
  const int64_t tiles = spec.outputs[0].shape()[0];
  const int64_t groups = spec.outputs[0].shape()[1];
  const int parts = parts_for(source.elements(), kGrain, spec.threads);
  return make_kernel(
      [=, strides = source.strides, flip = source.dtype() == DType::Int8 ? 0x80 : 0](const Launch& launch) {
    std::fill_n(launch.get<Float16>(2), tiles * groups * kTileRows, convert<Float16>(1.0F));
    parallel_for(tiles * kTileRows, parts, [&](Range own) {
      for (int64_t row = own.begin; row < own.end; ++row) {
        uint8_t* const first =
            launch.get<uint8_t>(1) + (row / kTileRows * groups * kGroupColumns * kTileRows) + row % kTileRows * 4;
        int64_t sum = 0;
        for (int64_t column = 0; column < groups * kGroupColumns; ++column) {
          const bool is_padding = row >= rows || column >= columns;
          const int code =
              is_padding ? packed_zero(8) : launch.get<uint8_t>(0)[row * strides[0] + column * strides[1]] ^ flip;
          first[column / 4 * 4 * kTileRows + column % 4] = static_cast<uint8_t>(code);
          sum += code - packed_zero(8);
        }
        if (row < rows) launch.get<float>(3)[row] = static_cast<float>(sum);
      }
    });
  });
}

Prepared prepare_dequantize(const KernelSpec& spec) {
  const simd::PackedProduct planned = packed_product(spec);
  const int64_t count = spec.outputs[0].elements() / planned.inner;
  const int parts = parts_for(spec.outputs[0].elements(), kGrain, spec.threads);
  return make_kernel(
      [=, has_ids = spec.inputs.size() > 2, widen = simd::packed_routines().dequantize](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range own = share_of(count, part, parts, kTileRows);
      widen(with_operands(planned, launch), has_ids ? launch.get<int64_t>(2) : nullptr, {own.begin, own.end});
    });
  });
}

}  // namespace hetu::cpu_kernels
