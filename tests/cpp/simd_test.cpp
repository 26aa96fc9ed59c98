// The float32 routines of each SIMD level, against double precision.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <limits>
#include <numeric>

#include "cpu/simd/dispatch.h"
#include "cpu/simd/indexing/row_routines.h"
#include "cpu/simd/normalization/channel_routines.h"
#include "cpu/simd/normalization/norm_routines.h"
#include "cpu/simd/normalization/softmax_routines.h"
#include "cpu/simd/sampling/pooling_routines.h"
#include "support.h"

namespace hetu::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
// The routines may flush results this small to zero.
constexpr double kNegligible = 2e-38;

double ulps_off(float actual, double exact) {
  if (std::abs(exact) < kNegligible && std::abs(actual) < kNegligible) return 0;
  return std::abs(actual - exact) / std::ldexp(1.0, std::ilogb(std::max(std::abs(exact), kNegligible)) - 23);
}

/// Finite floats of both signs and every exponent.
std::vector<float> whole_range() {
  std::vector<float> values;
  for (uint32_t bits = 0; bits < std::bit_cast<uint32_t>(kInfinity); bits += 8191) {
    values.push_back(std::bit_cast<float>(bits));
    values.push_back(-values.back());
  }
  return values;
}

/// An array that ends where an inaccessible page begins, so that a step past it is a crash.
class FencedArray {
 public:
  explicit FencedArray(int64_t count)
      : mapping_(mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    void* fence = static_cast<char*>(mapping_) + page_;
    EXPECT_EQ(mprotect(fence, page_, PROT_NONE), 0);
    data_ = static_cast<float*>(fence) - count;
  }
  FencedArray(const FencedArray&) = delete;
  FencedArray& operator=(const FencedArray&) = delete;
  ~FencedArray() { munmap(mapping_, 2 * page_); }

  float* data() const { return data_; }

 private:
  size_t page_ = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* mapping_;
  float* data_ = nullptr;
};

/// Calls every routine on two rows of `width`, and returns all that the arrays then hold.
Tensor results_at_a_fence(const simd::Routines<float>& routines, const simd::RowRoutines<float>& picked,
                          int64_t width) {
  const simd::Rows rows{2, width};
  const int64_t count = 2 * width;
  std::deque<FencedArray> arrays;
  std::vector<std::span<float>> contents;
  const auto array = [&](int64_t size) {
    float* data = arrays.emplace_back(size).data();
    const Tensor values = random_tensor({size}, arrays.size());
    std::ranges::transform(values.values<float>(), data, [](float value) { return 0.5F + 0.4F * value; });
    contents.emplace_back(data, size);
    return data;
  };
  const float* x = array(count);
  const float* g = array(count);
  const float* column = array(width);
  const std::array<simd::Source<float>, 3> sources{{{x, -1}, {g, -1}, {x, -1}}};
  for (const auto& function : routines.elementwise) function(array(count), sources.data(), count);
  routines.copy_block(array(count), {width, 1}, x, {width, 1}, rows);
  routines.copy_block(array(count), {width, 1}, array(2), {1, 0}, rows);
  routines.copy_block(array(count), {width, 1}, x, {1, 2}, rows);
  routines.add_to(array(count), x, count);

  std::vector<double> sums(static_cast<size_t>(count));
  *array(1) = static_cast<float>(routines.sum(x, count));
  routines.sum_columns(sums.data(), x, width, rows);
  const auto stored = [&] { return simd::StoredFloats{array(count), simd::FloatFormat::Float32}; };
  const auto& channels = simd::channel_routines<float>();
  const simd::Interval<float> bounds{0, 6};
  const simd::AffineGradient<float> gradient{stored(), stored(), array(3 * width), &bounds};
  channels.moments(sums.data(), 0, stored(), rows);
  channels.affine(stored(), gradient.x, gradient.factors, gradient.g, bounds, rows);
  channels.gradient_sums(sums.data(), gradient, rows);
  channels.gradient(stored(), gradient, gradient.factors, rows);
  const simd::RowNorm<float> norm{stored(), column, array(2), array(2), 0.1};
  std::vector<float> scratch(static_cast<size_t>(count + simd::kMaxVectorBytes));
  simd::norm_routines<float>().forward(stored(), norm, column, rows);
  simd::norm_routines<float>().gradient(stored(), sums.data(), scratch.data(), gradient.g, gradient.x, norm, rows);

  float* shifts = array(2);
  float* totals = array(2);
  simd::softmax_routines<float>().exponentials(array(count), shifts, totals, x, rows);
  simd::softmax_routines<float>().sums(array(2), x, g, rows);
  simd::softmax_routines<float>().logarithms(array(count), x, shifts, totals, rows);
  simd::softmax_routines<float>().probabilities(array(count), x, shifts, totals, totals, g, rows);
  simd::softmax_routines<float>().rescale(array(count), x, 1, 2, g, count);
  simd::softmax_routines<float>().softmax(array(count), x, rows);
  simd::softmax_routines<float>().softmax_gradient(array(count), g, x, rows);
  simd::softmax_routines<float>().cross_entropy(array(2), x, g, rows);
  simd::softmax_routines<float>().cross_entropy_gradient(array(count), array(2), x, g, rows);

  const simd::Pooling two_pixels{{1, 1, 1, 1, 0}, {2, 1, 2, 2, 0}, width};
  for (float* places : {array(width), static_cast<float*>(nullptr)}) {
    simd::pooling_routines<float>().pool(array(width), places, x, two_pixels, {0, 1});
    simd::pooling_routines<float>().pool_gradient(array(count), column, places, two_pixels, {0, 1});
  }

  const std::array<int32_t, 3> starts{0, 1, 3};
  const std::array<int32_t, 3> columns{1, 0, 1};
  const std::array<int64_t, 3> offsets{width, 0, width};
  const std::array<int64_t, 2> ids{1, 0};
  const simd::SparseRows matrix{starts.data(), columns.data(), array(3), false, 2};
  picked.product(array(count), matrix, x, width, {0, 2}, true);
  const simd::ScaledRow<float> term{1, 1, 0.5F};
  picked.add_terms(array(count), x, width, &term, 1);
  picked.sum_lists(array(count), {starts.data(), offsets.data(), 1, array(3), 3}, x, width, {0, 2});
  picked.dot(array(2), x, ids.data(), g, ids.data(), rows);
  picked.gather(array(count), 4 * width, x, 4 * width, ids.data(), 2, 2);
  picked.assign(array(count), x, 4 * width, ids.data(), 2, 2);

  for (const std::span<float> content : contents) sums.insert(sums.end(), content.begin(), content.end());
  return Tensor::from(sums, {std::ssize(sums)});
}

class SimdTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (simd::level_name() != GetParam()) GTEST_SKIP() << "this processor has no " << GetParam();
  }

  static const simd::Routines<float>& routines() { return simd::routines<float>(); }

  static std::vector<float> apply(Elementwise function, std::vector<float> values) {
    const simd::Source<float> source{values.data(), -1};
    routines().elementwise[static_cast<int>(function)](values.data(), &source, std::ssize(values));
    return values;
  }

  static void expect_accuracy(Elementwise function, double (*exact)(double), double ulps) {
    std::vector<float> x = whole_range();
    x.insert(x.end(), {kInfinity, -kInfinity, kNan, 0.5F, 1, 1.5F, -2.5F, 0x1p23F - 0.5F});
    const std::vector<float> y = apply(function, x);
    for (size_t i = 0; i < x.size(); ++i) {
      const double expected = exact(x[i]);
      if (std::isnan(expected)) ASSERT_TRUE(std::isnan(y[i])) << "at " << x[i];
      else if (std::isinf(expected)) ASSERT_EQ(y[i], expected) << "at " << x[i];
      else ASSERT_LE(ulps_off(y[i], expected), ulps) << "at " << x[i];
    }
  }

  static std::vector<float> softmax(const std::vector<float>& row) {
    std::vector<float> y(row.size());
    simd::softmax_routines<float>().softmax(y.data(), row.data(), {1, std::ssize(row)});
    return y;
  }

 private:
  ScopedEnvironment level_{"HETU_SIMD", GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Levels, SimdTest, testing::Values("baseline", "avx2", "avx512"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(SimdTest, SigmoidIsWithinThreeUlp) {
  expect_accuracy(Elementwise::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 3);
}

TEST_P(SimdTest, TanhIsWithinThreeUlp) {
  expect_accuracy(Elementwise::Tanh, [](double x) { return std::tanh(x); }, 3);
}

TEST_P(SimdTest, LogIsWithinTwoUlp) {
  expect_accuracy(Elementwise::Log, [](double x) { return std::log(x); }, 2);
}

TEST_P(SimdTest, ErfIsWithinFourUlp) {
  expect_accuracy(Elementwise::Erf, [](double x) { return std::erf(x); }, 4);
  EXPECT_EQ(apply(Elementwise::Erf, {-4, 4, kInfinity}), (std::vector<float>{-1, 1, 1}));
}

TEST_P(SimdTest, SineAndCosineAreWithinThreeUlp) {
  expect_accuracy(Elementwise::Sin, [](double x) { return std::sin(x); }, 3);
  expect_accuracy(Elementwise::Cos, [](double x) { return std::cos(x); }, 3);
}

TEST_P(SimdTest, RoundingIsExact) {
  expect_accuracy(Elementwise::Floor, [](double x) { return std::floor(x); }, 0);
  expect_accuracy(Elementwise::Round, [](double x) { return std::rint(x); }, 0);
}

TEST_P(SimdTest, CrossEntropyOfALogitIsWithinFourUlp) {
  std::vector<float> logits = whole_range();
  const std::vector<float> labels(logits.size(), 1);
  std::vector<float> losses(logits.size());
  const std::array<simd::Source<float>, 2> sources{{{logits.data(), -1}, {labels.data(), -1}}};
  routines().elementwise[static_cast<int>(Elementwise::BceLogit)](losses.data(), sources.data(), std::ssize(logits));
  for (size_t i = 0; i < logits.size(); ++i) {
    const double x = logits[i];
    ASSERT_LE(ulps_off(losses[i], std::log1p(std::exp(-std::abs(x))) + std::max(-x, 0.0)), 4) << "at " << x;
  }
}

TEST_P(SimdTest, InfinitiesSaturateAndNanPropagates) {
  EXPECT_EQ(apply(Elementwise::Sigmoid, {-kInfinity, 0, kInfinity}), (std::vector<float>{0, 0.5, 1}));
  EXPECT_EQ(apply(Elementwise::Tanh, {-kInfinity, 0, kInfinity}), (std::vector<float>{-1, 0, 1}));
  for (const Elementwise function : {Elementwise::Sigmoid, Elementwise::Tanh, Elementwise::Relu}) {
    const std::vector<float> y = apply(function, {kNan, 1, -kNan});
    EXPECT_TRUE(std::isnan(y[0]) && std::isfinite(y[1]) && std::isnan(y[2])) << static_cast<int>(function);
  }
}

TEST_P(SimdTest, SoftmaxIsWithinEightUlpAtAnyWidthAndOffset) {
  for (const int64_t width : {1, 7, 33, 5000}) {
    for (const float offset : {0.0F, 1000.0F, -1000.0F}) {
      // Multiples of 1/256, whose differences are exact: the error that is left is the routine's own.
      std::vector<float> row;
      for (const double value : elements_of(random_tensor({width}, 1))) {
        row.push_back(offset + static_cast<float>(std::round(value * 50 * 256) / 256));
      }
      double total = 0;
      for (const double value : row) total += std::exp(value - offset);
      const std::vector<float> y = softmax(row);
      for (size_t i = 0; i < row.size(); ++i) {
        ASSERT_LE(ulps_off(y[i], std::exp(double{row[i]} - offset) / total), 8) << "at " << row[i] << " of " << width;
      }
    }
  }
}

TEST_P(SimdTest, SoftmaxMasksMinusInfinityAndSpreadsNan) {
  EXPECT_EQ(softmax({-kInfinity, 3e38F, -3e38F, 3e38F}), (std::vector<float>{0, 0.5, 0, 0.5}));
  EXPECT_EQ(softmax({-kInfinity, -kInfinity}), (std::vector<float>{0, 0}));
  for (const float poison : {kNan, kInfinity}) {
    for (size_t place = 0; place < 19; ++place) {
      std::vector<float> row(19, 1);
      row[place] = poison;
      EXPECT_TRUE(std::ranges::all_of(softmax(row), [](float y) { return std::isnan(y); })) << poison << " " << place;
    }
  }
}

TEST_P(SimdTest, ALongSumDoesNotDrift) {
  const std::vector<float> tenths(1 << 22, 0.1F);
  const double exact = double{0.1F} * static_cast<double>(tenths.size());
  EXPECT_NEAR(routines().sum(tenths.data(), std::ssize(tenths)), exact, 1e-6 * exact);
}

TEST_P(SimdTest, OddTailsStayWithinTheirArraysAndEqualTheBaseline) {
  for (int64_t width = 1; width <= 145; width += width < 35 ? 1 : 11) {
    const Tensor actual = results_at_a_fence(routines(), simd::row_routines<float>(), width);
    const ScopedEnvironment baseline("HETU_SIMD", "baseline");
    ASSERT_TRUE(close(actual, results_at_a_fence(routines(), simd::row_routines<float>(), width), 1e-5))
        << "width " << width;
  }
}

}  // namespace
}  // namespace hetu::test
