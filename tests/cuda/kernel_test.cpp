// The GPU's kernels against the CPU's, at sizes that are no multiple of a block and that reach each kernel's every
// path.
#include <algorithm>

#include "backend/assembly.h"
#include "backend/kernel_support.h"
#include "comparison.h"
#include "cpu/rewrite/fused_images.h"
#include "cpu/rewrite/fused_norms.h"
#include "cpu/rewrite/fused_rows.h"
#include "cpu/rewrite/packed_matrix.h"

namespace hetu {
namespace {

class KernelTest : public GpuComparison, public testing::WithParamInterface<DType> {
 protected:
  KernelTest() { dtype_ = GetParam(); }
};

TEST_P(KernelTest, EveryPrimitiveHasOne) {
  // Passes emit these only for instructions on the CPU.
  const std::array cpu_only{
      &kPackFilter,  &kTiledConv,  &kTiledFilterGradient, &kNormaliseGradient, &kAddedNormGradient, &kNormalise,
      &kRenormalise, &kPackMatrix, &kPackBytes,           &kByteMatmul,        &kCsrMatmulRelu,     &kDotRows,
      &kBagStarts,   &kSumBags,    &kGatherAlong,         &kScatterAlong,      &kAssemble};
  for (const TableBackend::Entry& entry : dynamic_cast<const TableBackend&>(cpu_backend()).entries()) {
    const auto look_up = [&] { backend_for(gpu(0)).input_layout(*entry.primitive, 0); };
    if (entry.primitive->decompose != nullptr) continue;
    EXPECT_EQ(static_cast<bool>(test::refused(look_up, ErrorKind::Device, "has no kernel")),
              std::ranges::count(cpu_only, entry.primitive) > 0)
        << entry.primitive->name;
  }
}

TEST_P(KernelTest, Sums) {
  const std::vector<std::pair<Shape, Shape>> cases{
      {{7, 33}, {1}},          {{3, 1031}, {1}},        {{2, 13001}, {1}}, {{1031, 35}, {0}},
      {{5, 7, 9, 11}, {0, 2}}, {{5, 7, 9, 11}, {1, 3}}, {{0, 5}, {0}},     {{9001}, {0}}};
  for (const auto& [shape, axes] : cases) compare({reduce_sum_op(random(shape), axes)});
  compare({reduce_sum_op(transpose_op(random({9, 37, 5}), {2, 0, 1}), {2})});
}

TEST_P(KernelTest, ProgramsConvertTheirOperands) {
  const Node x = random({5, 44}) * 200;
  for (const DTypeInfo& other : kDTypes) {
    const Node stored = cast_op(abs_op(x), other.dtype);
    compare({stored, cast_op(stored, dtype_) * random({5, 1}), cast_op(transpose_op(stored), dtype_) + 1});
  }
}

TEST_P(KernelTest, SoftmaxAndCrossEntropy) {
  for (const Shape& shape : {Shape{11, 1}, Shape{13, 37}, Shape{3, 1027}}) {
    compare_with_gradients(softmax_op(random(shape)));
    const Node logits = random(shape);
    const Node loss = softmaxcrossentropy_op(logits, softmax_op(random(shape)));
    compare({loss, gradients(loss, {logits}).front()});
  }
}

TEST_P(KernelTest, Normalisation) {
  for (const Shape& shape : {Shape{131, 37}, Shape{3, 1029}}) {
    compare_with_gradients(layer_normalization_op(random(shape), random({shape[1]}), random({shape[1]})));
  }
  compare_with_gradients(instance_normalization2d_op(random({2, 3, 5, 7})));
  for (const Shape& shape : {Shape{3, 35, 7, 9}, Shape{5, 3}}) {
    const Node x = random(shape, 3);
    const Node y = batch_normalization_op(x, random({shape[1]}), random({shape[1]}));
    compare_with_gradients(y);
  }
}

TEST_P(KernelTest, ConvolutionAndPooling) {
  compare_with_gradients(conv2d_op(random({3, 3, 9, 7}), random({5, 3, 3, 3}), {.padding = 1}));
  compare_with_gradients(conv2d_op(random({2, 6, 11, 9}), random({4, 3, 3, 2}), {{2, 1}, {2, 3}, {2, 1}, 2}));
  for (const auto pool : {max_pool2d_op, avg_pool2d_op}) {
    compare_with_gradients(pool(random({3, 5, 9, 7}), {.kernel = {3, 2}, .padding = 1, .stride = {2, 1}}, Site()));
  }
}

TEST_P(KernelTest, ProductsInEveryLayout) {
  for (const bool trans_a : {false, true}) {
    for (const bool trans_b : {false, true}) {
      const Shape a = trans_a ? Shape{7, 5} : Shape{5, 7};
      const Shape b = trans_b ? Shape{3, 7} : Shape{7, 3};
      for (const Shape& batch : {Shape{}, Shape{2}, Shape{2, 3}}) {
        const Node product =
            batch_matmul_op(random(batch.followed_by(a)), random(batch.followed_by(b)), trans_a, trans_b);
        compare_with_gradients(product);
      }
    }
  }
  const auto product = [&] { return batch_matmul_op(random({2, 5, 7}), random({2, 7, 3})); };
  for (const Shape& addend : {Shape{3}, Shape{5, 1}, Shape{2, 5, 3}, Shape{1}}) {
    compare_with_gradients(relu_op(product() + random(addend)));
  }
  compare_with_gradients(matmul_op(slice_op(random({9, 13}), {1, 3}, {5, 7}), random({7, 1})));
  compare_with_gradients(dot_op(random({5, 7}), random({4, 7, 3})));
  compare_with_gradients(batch_matmul_op(transpose_op(random({2, 5, 3, 7}), {0, 2, 1, 3}), random({2, 3, 7, 4})));
  compare({batch_matmul_op(random({70000, 1, 2}), random({70000, 2, 1}))});
  compare({matmul_op(random({3, 0}), random({0, 5})) + random({5})});
}

TEST_P(KernelTest, ElementwiseOnViews) {
  const Node x = random({7, 3, 20});
  const Node odd = slice_op(random({7, 3, 23}), {0, 0, 1}, {-1, -1, 20});
  compare_with_gradients(tanh_op(x * odd + random({20})) /
                         (sigmoid_op(transpose_op(random({20, 3, 7}))) + random({7, 1, 1}, 9)));
  compare_with_gradients(relu_op(slice_op(random({1030}), {1}, {-1})) * random({1029}) + random({1}));
  compare_with_gradients(
      pad_op(concat_op(random({3, 5}), transpose_op(random({7, 3})), 1), {1, 2}, {3, 0}, PadMode::Constant, 0.5));
}

TEST_P(KernelTest, RowsById) {
  for (const int64_t width : {1, 4, 7}) compare_with_gradients(embedding_lookup_op(random({37, width}), ids(333, 37)));
  compare({one_hot_op(ids(71, 9), 7, OutOfRange::Zeros)});
}

TEST_P(KernelTest, ConversionsBetweenAllDtypes) {
  const Tensor values = Tensor::from(std::vector<double>{0, 1, 2.5, 100.75, 255, 0.3}, {6});
  for (const DType from :
       {GetParam(), DType::Float16, DType::BFloat16, DType::Int32, DType::Int64, DType::UInt8, DType::Bool}) {
    for (const DType to :
         {GetParam(), DType::Float16, DType::BFloat16, DType::Int32, DType::Int64, DType::UInt8, DType::Bool}) {
      const Node x = placeholder("x", to);
      Executor executor({x}, {.device = gpu(0)});
      expect_close(executor.run(Executor::kDefaultGroup, {{x, values.to(from)}})[0].tensor, values.to(from).to(to));
    }
  }
}

TEST_P(KernelTest, ReplayedTrainingWithDropoutAndManyUpdates) {
  // More variables than one launch of the batched update takes.
  Node x = embedding_lookup_op(random({19, 5}), ids(141, 19));
  for (int layer = 0; layer < 35; ++layer) x = tanh_op(matmul_op(x, random({5, 5}) * 0.4) + random({5}));
  const Node loss = reduce_mean_op(dropout_op(x * x, 0.7), {0, 1});
  const Node train = AdamOptimizer(0.01, 0.9, 0.999, 0.1).minimize(loss);
  compare({loss, train}, 4);
}

TEST_P(KernelTest, UpdatesOfOneFormShareAStep) {
  Node x = random({3, 5});
  for (int layer = 0; layer < 20; ++layer) x = matmul_op(x, random({5, 5}));
  Executor executor({MomentumOptimizer().minimize(x)}, {.device = gpu(0)});
  const std::vector<std::string> steps = executor.explain().steps;
  EXPECT_LE(std::ranges::count_if(steps, [](const std::string& step) { return step.starts_with("elementwise"); }), 2);
}

INSTANTIATE_TEST_SUITE_P(Gpu, KernelTest, testing::Values(DType::Float32, DType::Float64),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace hetu
