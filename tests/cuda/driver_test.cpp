// The GPU's memory, streams, graphs and clocks.
#include "core/driver.h"

#include <algorithm>

#include "backend/backend.h"
#include "comparison.h"

namespace hetu {
namespace {

using test::close;
using test::random_tensor;
using test::refused;
using test::ScopedEnvironment;
using DriverTest = GpuComparison;

TEST_F(DriverTest, CopiesLongerThanThePinnedBufferArriveWhole) {
  const Tensor values = random_tensor({18'000'001}, 1);
  const Tensor on_gpu = Tensor::empty(values.shape(), values.dtype(), gpu(0));
  const Tensor back = Tensor::empty(values.shape());
  const std::unique_ptr<Stream> stream = create_stream(gpu(0));
  stream->copy(on_gpu.data(), values.data(), values.bytes());
  stream->copy(back.data(), on_gpu.data(), values.bytes());
  stream->synchronize();
  EXPECT_TRUE(std::ranges::equal(back.values<float>(), values.values<float>()));
}

TEST_F(DriverTest, AnUploadSeesWhatEarlierWorkWroteOnTheHost) {
  const Tensor first = random_tensor({100}, 1).to(gpu(0));
  const Tensor on_host = Tensor::full({100}, 0);
  const Tensor second = Tensor::empty({100}, DType::Float32, gpu(0));
  const std::unique_ptr<Stream> stream = create_stream(gpu(0));
  stream->copy(on_host.data(), first.data(), first.bytes());
  stream->call([](void* data) { *static_cast<float*>(data) = 7; }, on_host.data());
  stream->copy(second.data(), on_host.data(), first.bytes());
  stream->synchronize();
  std::vector<double> expected = test::elements_of(first);
  expected[0] = 7;
  EXPECT_EQ(test::elements_of(second), expected);
}

TEST_F(DriverTest, AnEventOrdersTwoStreams) {
  const Tensor values = random_tensor({100'000}, 1);
  const Tensor first = Tensor::empty(values.shape(), values.dtype(), gpu(0));
  const Tensor second = Tensor::empty(values.shape(), values.dtype(), gpu(0));
  const std::unique_ptr<Stream> producer = create_stream(gpu(0));
  const std::unique_ptr<Stream> consumer = create_stream(gpu(0));
  const std::unique_ptr<Event> uploaded = producer->create_event();
  const std::unique_ptr<Event> copied = create_event(gpu(0));
  producer->copy(first.data(), values.data(), values.bytes());
  producer->record(*uploaded);
  consumer->wait(*uploaded);
  consumer->copy(second.data(), first.data(), values.bytes());
  consumer->record(*copied);
  while (!copied->reached()) continue;
  EXPECT_TRUE(uploaded->reached());
  EXPECT_TRUE(close(second, values));
  EXPECT_TRUE(refused([&] { consumer->wait(*create_event(cpu())); }, ErrorKind::Value, "another kind of device"));
}

TEST_F(DriverTest, AnEventThatWasNeverRecordedCountsAsReached) {
  const std::unique_ptr<Event> event = create_event(gpu(0));
  event->synchronize();
  EXPECT_TRUE(event->reached());
}

TEST_F(DriverTest, RunningOutOfMemoryLeavesTheGpuUsable) {
  EXPECT_TRUE(refused([] { Tensor::empty({int64_t{1} << 42}, DType::UInt8, gpu(0)); }, ErrorKind::Memory));
  driver_for(gpu(0)).memory().release_cache();
  compare({random({3}) * 2.0});
}

TEST_F(DriverTest, ACaptureThatFailsIsAnErrorOnlyIfGraphsAreRequired) {
  const std::unique_ptr<Stream> stream = create_stream(gpu(0));
  const auto record = [&] { return driver_for(gpu(0)).record(*stream, [&] { stream->synchronize(); }); };
  {
    const ScopedEnvironment graphs("HETU_CUDA_GRAPHS", "require");
    EXPECT_TRUE(refused(record, ErrorKind::Device, "could not capture"));
  }
  for (const char* setting : {"1", "0"}) {
    const ScopedEnvironment graphs("HETU_CUDA_GRAPHS", setting);
    EXPECT_EQ(record(), nullptr);
  }
  const ScopedEnvironment graphs("HETU_CUDA_GRAPHS", "off");
  EXPECT_TRUE(refused(record, ErrorKind::Value, "0, 1 or require"));
  stream->synchronize();
}

TEST_F(DriverTest, AProfileTimesEachStepOnItsStream) {
  const Node x = placeholder("x");
  Executor executor({softmax_op(matmul_op(x, random({64, 64})))}, {.device = gpu(0)});
  const std::vector<Feed> feeds{{x, random_tensor({64, 64}, 1)}};
  const Profile profile;
  for (int run = 0; run < 3; ++run) executor.run(Executor::kDefaultGroup, feeds);
  const std::vector<Profile::Row> rows = profile.rows();
  EXPECT_EQ(rows.size(), executor.explain(Executor::kDefaultGroup, feeds).steps.size());
  EXPECT_EQ(std::ranges::count(rows, "gpu(0) compute", &Profile::Row::stream), rows.size());
  for (const Profile::Row& row : rows) {
    EXPECT_EQ(row.calls, 3) << row.step;
    EXPECT_GT(row.seconds, 0) << row.step;
  }
}

TEST_F(DriverTest, TheDescriptionNamesTheLibrariesAndTheGpu) {
  const auto description = backend_for(gpu(0)).describe();
  EXPECT_NE(description.at(0).second.find("cuDNN 9"), std::string::npos);
  EXPECT_NE(description.at(1).second.find("compute capability"), std::string::npos);
}

}  // namespace
}  // namespace hetu
