// Random numbers, conversions, shapes, memory, streams and sparse structures.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <limits>
#include <set>
#include <thread>

#include "core/convert.h"
#include "core/memory_pool.h"
#include "core/parallel.h"
#include "core/philox.h"
#include "support.h"

namespace hetu::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The known answers for philox4x32-10 that Random123 publishes.
TEST(PhiloxTest, GivesThePublishedVectors) {
  EXPECT_EQ(philox(0, {0, 0, 0, 0}), (PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox(~uint64_t{0}, {~0U, ~0U, ~0U, ~0U}), (PhiloxWords{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(philox(0x299f31d0a4093822, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}),
            (PhiloxWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(PhiloxTest, BothHalvesOfEveryArgumentKeyASequence) {
  std::set<PhiloxWords> blocks{RandomSequence(0, RandomUse::Node, 0, 0).block(0),
                               RandomSequence(0, RandomUse::Shuffle, 0, 0).block(0)};
  for (const uint64_t bit : {uint64_t{1}, uint64_t{1} << 32}) {
    blocks.insert(RandomSequence(bit, RandomUse::Node, 0, 0).block(0));
    blocks.insert(RandomSequence(0, RandomUse::Node, bit, 0).block(0));
    blocks.insert(RandomSequence(0, RandomUse::Node, 0, bit).block(0));
    blocks.insert(RandomSequence(0, RandomUse::Node, 0, 0).block(bit));
  }
  EXPECT_EQ(blocks.size(), 10U);
}

TEST(PhiloxTest, TheUnitIntervalHoldsZeroButNotOne) {
  EXPECT_EQ(unit_interval(0), 0);
  EXPECT_LT(unit_interval(~0U), 1);
}

struct HalfFormat {
  DType dtype;
  int fraction_bits;
  int bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  /// The value of a positive number's bits, by the definition. Infinity's stand for the next power of two.
  double value_of(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int significand = (bits & ((1 << fraction_bits) - 1)) | (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }

  float widened(int bits) const {
    const auto half = static_cast<uint16_t>(bits);
    float value = 0;
    converter(DType::Float32, dtype)(&value, 1, &half, 1, 1);
    return value;
  }

  template <class T>
  int narrowed(T value) const {
    uint16_t half = 0;
    converter(dtype, dtype_of<T>())(&half, 1, &value, 1, 1);
    return half;
  }

  template <class T>
  void expect_rounding_to_nearest_even() const {
    for (int below = 0; below < infinity(); ++below) {
      const auto tie = static_cast<T>((value_of(below) + value_of(below + 1)) / 2);
      ASSERT_EQ(narrowed(tie), below + below % 2) << tie;
      ASSERT_EQ(narrowed(std::nextafter(tie, T{0})), below) << "just below " << tie;
      ASSERT_EQ(narrowed(-std::nextafter(tie, static_cast<T>(kInfinity))), 0x8000 + below + 1) << "just past " << -tie;
    }
  }
};

class HalfTest : public testing::TestWithParam<HalfFormat> {};

INSTANTIATE_TEST_SUITE_P(Formats, HalfTest,
                         testing::Values(HalfFormat{DType::Float16, 10, 15}, HalfFormat{DType::BFloat16, 7, 127}),
                         [](const auto& test) { return std::string(name_of(test.param.dtype)); });

TEST_P(HalfTest, EveryBitPatternWidensExactlyAndComesBack) {
  const HalfFormat& format = GetParam();
  for (int bits = 0; bits < 65536; ++bits) {
    const int size = bits & 0x7fff;
    const float value = format.widened(bits);
    if (size > format.infinity()) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(format.widened(format.narrowed(value)))) << bits;
      continue;
    }
    ASSERT_EQ(std::abs(value), size == format.infinity() ? kInfinity : format.value_of(size)) << bits;
    ASSERT_EQ(std::signbit(value), bits != size) << bits;
    ASSERT_EQ(format.narrowed(value), bits);
  }
}

TEST_P(HalfTest, FloatsRoundToNearestEven) { GetParam().expect_rounding_to_nearest_even<float>(); }

TEST_P(HalfTest, DoublesRoundOnce) { GetParam().expect_rounding_to_nearest_even<double>(); }

TEST_P(HalfTest, OverflowGivesInfinityAndUnderflowZero) {
  EXPECT_EQ(rounded_to(GetParam().dtype, std::numeric_limits<float>::max()).number, kInfinity);
  EXPECT_EQ(rounded_to(GetParam().dtype, -1e300).number, -kInfinity);
  EXPECT_EQ(GetParam().narrowed(-1e-300), 0x8000);
}

TEST(ConvertTest, FloatsTruncateAndSaturateOnTheirWayToIntegers) {
  const Tensor floats = Tensor::from<double>({-2.9, 2.9, 1e30, -kInfinity, kNan}, {5});
  EXPECT_EQ(elements_of(floats.to(DType::UInt8)), (std::vector<double>{0, 2, 255, 0, 0}));
  EXPECT_EQ(elements_of(floats.to(DType::Int32)), (std::vector<double>{-2, 2, INT32_MAX, INT32_MIN, INT32_MIN}));
  EXPECT_EQ(elements_of(floats.to(DType::Bool)), (std::vector<double>{1, 1, 1, 1, 1}));
  const Tensor edge = Tensor::from<float>({0x1p63F}, {1}).to(DType::Int64);
  EXPECT_EQ(edge.values<int64_t>()[0], INT64_MAX);
}

TEST(ShapeTest, CountsElementsAndStrides) {
  EXPECT_EQ(Shape{}.elements(), 1);
  EXPECT_EQ((Shape{1 << 20, 1 << 20}).elements(), int64_t{1} << 40);
  EXPECT_EQ((Shape{3, 0, 5}).elements(), 0);
  EXPECT_EQ(dense_strides({2, 3, 4}), (Shape{12, 4, 1}));
  EXPECT_EQ((Shape{1, 2, 3}).slice(1).followed_by({9}), (Shape{2, 3, 9}));
  EXPECT_NE((Shape{1, 0}), (Shape{1}));
}

TEST(ShapeTest, RefusesWhatNoMemoryCouldHold) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_TRUE(refused([] { Shape{2, -1}.elements(); }, ErrorKind::Shape, "negative"));
  EXPECT_TRUE(refused([] { Shape{kHuge, kHuge}.elements(); }, ErrorKind::Memory));
  EXPECT_TRUE(refused([] { Shape{0, kHuge, kHuge}.elements(); }, ErrorKind::Memory));
  EXPECT_TRUE(refused([] { Shape::filled(kMaxRank, 1).push_back(1); }, ErrorKind::Shape, "at most"));
}

TEST(TensorTest, ViewsShareMemoryAndKeepItsOwnerAlive) {
  auto owner = std::make_shared<std::vector<float>>(std::vector<float>{0, 1, 2, 3, 4, 5});
  const std::weak_ptr<void> watcher = owner;
  Tensor view = Tensor::wrap(owner->data(), {6}, DType::Float32, cpu(), owner).reshaped({3, 2}).rows(1, 2);
  (*owner)[2] = 9;
  owner.reset();
  ASSERT_FALSE(watcher.expired());
  EXPECT_EQ(elements_of(view), (std::vector<double>{9, 3, 4, 5}));
  EXPECT_TRUE(refused([&] { view.rows(1, INT64_MAX); }, ErrorKind::Index));
  EXPECT_TRUE(refused([&] { view.values<double>(); }, ErrorKind::Type));
  view = {};
  EXPECT_TRUE(watcher.expired());
}

/// A pool over a source that holds `room` blocks.
class MemoryPoolTest : public testing::Test {
 protected:
  static constexpr size_t kCacheLimit = 4096;
  static inline int room = 0;
  static inline int live = 0;

  void SetUp() override { room = 100; }
  void TearDown() override {
    pool.release_cache();
    EXPECT_EQ(live, 0);
  }

  static void* allocate(size_t bytes) {
    if (live == room) return nullptr;
    ++live;
    return operator new(bytes);
  }
  static void release(void* block) {
    --live;
    operator delete(block);
  }

  MemoryPool pool{{allocate, release}, kCacheLimit};
};

TEST_F(MemoryPoolTest, ReusesAFreedBlockForANearSizeButNeverALiveOne) {
  const void* freed = pool.allocate(1000).get();
  const std::shared_ptr<void> near = pool.allocate(1020);
  EXPECT_EQ(near.get(), freed);
  EXPECT_EQ(live, 1);
  EXPECT_NE(pool.allocate(1000).get(), near.get());
}

TEST_F(MemoryPoolTest, CachesNoMoreThanItsLimit) {
  std::vector<std::shared_ptr<void>> blocks(6);
  for (auto& block : blocks) block = pool.allocate(1024);
  blocks.push_back(pool.allocate(kCacheLimit + 1));
  blocks.clear();
  EXPECT_EQ(pool.cached_bytes(), kCacheLimit);
  EXPECT_EQ(live, 4);
}

TEST_F(MemoryPoolTest, AFullCacheDropsTheSizeThatWasUsedLongestAgo) {
  pool.allocate(2048);
  const void* recent = pool.allocate(1024).get();
  const void* newest = pool.allocate(1536).get();
  EXPECT_EQ(pool.cached_bytes(), 1024U + 1536U);
  EXPECT_EQ(pool.allocate(1024).get(), recent);
  EXPECT_EQ(pool.allocate(1536).get(), newest);
  EXPECT_EQ(live, 2);
}

TEST_F(MemoryPoolTest, FreesItsCacheAndTriesAgainBeforeItFails) {
  room = 1;
  pool.allocate(64);
  ASSERT_EQ(pool.cached_bytes(), 64U);
  std::shared_ptr<void> other = pool.allocate(2048);
  EXPECT_EQ(pool.cached_bytes(), 0U);
  EXPECT_TRUE(refused([&] { pool.allocate(777); }, ErrorKind::Memory, "777 bytes"));
  other.reset();
  EXPECT_NE(pool.allocate(777), nullptr);
}

TEST(HostMemoryTest, BlocksAreAlignedForAnyVector) {
  for (const size_t bytes : {0, 1, 100, 3 << 20}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(host_memory().allocate(bytes).get()) % kAlignment, 0U) << bytes;
  }
}

/// Holds a stream back until it is opened.
class Gate {
 public:
  void close(Stream& stream) {
    stream.call([](void* gate) { static_cast<Gate*>(gate)->opened_.wait(); }, this);
  }
  void open() { opening_.set_value(); }

 private:
  std::promise<void> opening_;
  std::future<void> opened_ = opening_.get_future();
};

TEST_F(MemoryPoolTest, ABlockInUseServesItsOwnStreamAtOnceAndOthersLater) {
  Gate gate;
  const std::unique_ptr<Stream> stream = create_stream(cpu());
  const std::unique_ptr<Stream> other = create_stream(cpu());
  gate.close(*stream);
  const std::shared_ptr<Event> done = stream->create_event();
  stream->record(*done);
  std::shared_ptr<void> block = pool.allocate(1000);
  const void* busy = block.get();
  MemoryPool::note_use(block, *stream, done);
  block.reset();

  const std::shared_ptr<void> for_host = pool.allocate(1000);
  const std::shared_ptr<void> for_other = pool.allocate(1000, other.get());
  EXPECT_NE(for_host.get(), busy);
  EXPECT_NE(for_other.get(), busy);
  EXPECT_EQ(pool.allocate(1000, stream.get()).get(), busy);
  const std::shared_ptr<void> still_not = pool.allocate(1000);
  EXPECT_NE(still_not.get(), busy);
  gate.open();
  stream->synchronize();
  EXPECT_EQ(pool.allocate(1000).get(), busy);
}

TEST_F(MemoryPoolTest, WaitsForABlockInUseBeforeItFails) {
  room = 1;
  const std::unique_ptr<Stream> stream = create_stream(cpu());
  stream->call([](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }, nullptr);
  const std::shared_ptr<Event> done = stream->create_event();
  stream->record(*done);
  MemoryPool::note_use(pool.allocate(64), *stream, done);
  EXPECT_NE(pool.allocate(2048), nullptr);
  EXPECT_TRUE(done->reached());
}

TEST(HostMemoryTest, ATensorMayBeDroppedWhileAStreamCopiesIt) {
  Gate gate;
  const std::unique_ptr<Stream> stream = create_stream(cpu());
  gate.close(*stream);
  const Tensor copy = Tensor::full({999}, 1).copy_to(cpu(), *stream).copy_to(cpu(), *stream);
  const Tensor later = Tensor::full({999}, 2);
  const Tensor second = later.copy_to(cpu(), *stream);
  gate.open();
  stream->synchronize();
  EXPECT_TRUE(close(copy, Tensor::full({999}, 1)));
  EXPECT_TRUE(close(second, Tensor::full({999}, 2)));
}

TEST(HostStreamTest, RunsMoreTasksThanItsRingInOrderAndFinishesThemWhenDestroyed) {
  std::vector<int> relay(2000);
  relay.front() = 42;
  {
    const std::unique_ptr<Stream> stream = create_stream(cpu());
    for (size_t i = 1; i < relay.size(); ++i) stream->copy(&relay[i], &relay[i - 1], sizeof(int));
  }
  EXPECT_EQ(relay.back(), 42);
}

TEST(HostStreamTest, AnEventIsReachedOnceTheWorkBeforeItIsDone) {
  Gate gate;
  const std::unique_ptr<Event> event = create_event(cpu());
  EXPECT_TRUE(event->reached());
  std::unique_ptr<Stream> stream = create_stream(cpu());
  gate.close(*stream);
  stream->record(*event);
  EXPECT_FALSE(event->reached());
  gate.open();
  event->synchronize();
  stream.reset();
  EXPECT_TRUE(event->reached());
}

TEST(HostStreamTest, AWaitIsForThePointThatTheEventMarkedThen) {
  Gate gate;
  const int source = 7;
  int middle = 0;
  int target = 0;
  const std::unique_ptr<Stream> producer = create_stream(cpu());
  const std::unique_ptr<Stream> consumer = create_stream(cpu());
  const std::unique_ptr<Event> event = create_event(cpu());
  gate.close(*producer);
  producer->copy(&middle, &source, sizeof source);
  producer->record(*event);
  consumer->wait(*event);
  consumer->copy(&target, &middle, sizeof middle);
  // A wait that followed the event would now wait for itself.
  consumer->record(*event);
  EXPECT_FALSE(event->reached());
  gate.open();
  consumer->synchronize();
  EXPECT_EQ(target, 7);
}

TEST(ParallelTest, SharesTileTheItemsEvenlyOnMultiplesOfTheStep) {
  for (const int64_t count : {int64_t{0}, int64_t{1}, int64_t{17}, int64_t{1000}, int64_t{1} << 60}) {
    for (const int parts : {1, 3, 64}) {
      for (const int64_t step : {1, 16}) {
        int64_t next = 0;
        for (int part = 0; part < parts; ++part) {
          const Range share = share_of(count, part, parts, step);
          ASSERT_EQ(share.begin, next);
          ASSERT_TRUE(share.end % step == 0 || share.end == count);
          ASSERT_TRUE(share.size() >= 0 && std::abs(share.size() - count / parts) <= step);
          next = share.end;
        }
        ASSERT_EQ(next, count);
      }
    }
  }
}

TEST(ParallelTest, EveryPartRunsOnceEvenWithMorePartsThanThreads) {
  const int parts = num_threads() + 5;
  std::vector<std::atomic<int>> visits(static_cast<size_t>(parts));
  parallel_parts(parts, [&](int part) { ++visits[static_cast<size_t>(part)]; });
  for (const std::atomic<int>& count : visits) EXPECT_EQ(count.load(), 1);
}

Tensor ints(const std::vector<int32_t>& values) { return Tensor::from(values, {std::ssize(values)}); }

TEST(SparseTest, CoordinatesAreSortedAndTheirRepeatsSummed) {
  const CsrMatrix matrix =
      CsrMatrix::from_coordinates(ints({1, 2, 3, 4}), ints({2, 0, 2, 2}), ints({3, 1, 0, 3}), 4, 5);
  EXPECT_TRUE(close(matrix.row_starts, ints({0, 1, 1, 3, 3})));
  EXPECT_TRUE(close(matrix.column_indices, ints({1, 0, 3})));
  EXPECT_TRUE(close(matrix.values, Tensor::from<float>({2, 3, 5}, {3})));
  EXPECT_TRUE(close(CsrMatrix::from_coordinates(ints({}), ints({}), ints({}), 2, 0).row_starts, ints({0, 0, 0})));
}

TEST(SparseTest, ValidationRefusesArraysThatAKernelWouldStrayFrom) {
  const auto validating = [](const std::vector<int32_t>& starts, const std::vector<int32_t>& columns) {
    return [=] { CsrMatrix{2, 3, ints(starts), ints(columns), Tensor::full({2}, 1)}.validate(); };
  };
  EXPECT_NO_THROW(validating({0, 1, 2}, {2, 0})());
  EXPECT_TRUE(refused(validating({0, 2}, {2, 0}), ErrorKind::Shape));
  EXPECT_TRUE(refused(validating({0, 1, 2}, {2}), ErrorKind::Shape));
  EXPECT_TRUE(refused(validating({0, 2, 1}, {2, 0}), ErrorKind::Value));
  EXPECT_TRUE(refused(validating({0, 1, 3}, {2, 0}), ErrorKind::Value));
  EXPECT_TRUE(refused(validating({0, 1, 2}, {3, 0}), ErrorKind::Index));
  EXPECT_TRUE(refused(validating({0, 1, 2}, {0, -1}), ErrorKind::Index));
}

TEST(SparseTest, RepeatedRowsOfSlicesAdd) {
  IndexedSlices slices{ints({2, 0, 2}), Tensor::from<float>({1, 2, 3, 4, 5, 6}, {3, 2}), {3, 2}};
  EXPECT_TRUE(close(slices.deduplicated().indices, ints({0, 2})));
  EXPECT_TRUE(close(slices.to_dense(), Tensor::from<float>({3, 4, 0, 0, 6, 8}, {3, 2})));
  slices.dense_shape = {2, 2};
  EXPECT_TRUE(refused([&] { slices.to_dense(); }, ErrorKind::Index));
}

}  // namespace
}  // namespace hetu::test
