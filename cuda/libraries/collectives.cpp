#include "libraries/collectives.h"

#ifndef HETU_HAS_NCCL

void hetu::cuda::register_nccl(int /*device*/) {}

#else

#include <nccl.h>

#include <atomic>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "backend/transport.h"
#include "core/dry_run.h"
#include "driver/cuda_stream.h"
#include "hetu/core/tensor.h"
#include "kernels/kernels.h"
#include "kernels/platform.h"

namespace hetu::cuda {
namespace {

using comm::Exchange;
using comm::Pattern;

void check_nccl(ncclResult_t status, std::string_view action) {
  if (status == ncclSuccess) return;
  fail(ErrorKind::Communication, "NCCL could not {}: {}. NCCL_DEBUG=WARN tells more", action,
       ncclGetErrorString(status));
}

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return ncclFloat32;
    case DType::Float64: return ncclFloat64;
    case DType::Float16: return ncclFloat16;
    case DType::BFloat16: return ncclBfloat16;
    default: break;
  }
  // Any other is only moved, unless `reduced_dtype` keeps it.
  switch (size_of(dtype)) {
    case 1: return ncclUint8;
    case 2: return ncclFloat16;
    case 4: return ncclInt32;
    default: return ncclInt64;
  }
}

ncclRedOp_t op_of(ReduceOp reduction) {
  switch (reduction) {
    case ReduceOp::Max: return ncclMax;
    case ReduceOp::Min: return ncclMin;
    case ReduceOp::Prod: return ncclProd;
    default: return ncclSum;
  }
}

// Less than a failed job gives its ranks to exit, so that this one can still raise its own error.
constexpr auto kAbortDeadline = std::chrono::seconds(1);

/// ncclCommAbort can hang unless all ranks call it, and some may be dead. It then keeps its thread for good.
void abort_within_deadline(int device, ncclComm_t comm) noexcept try {
  std::packaged_task<void()> abort([=] { release_on(device, [=] { ncclCommAbort(comm); }); });
  const std::future<void> aborted = abort.get_future();
  std::thread(std::move(abort)).detach();
  aborted.wait_for(kAbortDeadline);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): with no thread to spare, the exit frees the GPU
}

/// It has a stream of its own, and lasts as long as the job.
class NcclChannel final : public comm::DeviceChannel {
 public:
  NcclChannel(int device, const ncclUniqueId& id, int rank, int size)
      : device_(device), stream_(device), votes_(Tensor::empty({1}, DType::Int32, gpu(device))) {
    const OnDevice on(device);
    void* pinned = nullptr;
    check(cudaHostAlloc(&pinned, sizeof(int32_t), cudaHostAllocDefault), "allocate pinned memory");
    aborted_ = new (pinned) int32_t{0};
    check_nccl(ncclCommInitRank(&comm_, size, id, rank), "connect the GPUs");
  }
  NcclChannel(const NcclChannel&) = delete;
  NcclChannel& operator=(const NcclChannel&) = delete;

  // After an abort, queued work may still read the flag.
  ~NcclChannel() override {
    if (is_aborted()) return;
    release_on(device_, [&] {
      ncclCommDestroy(comm_);
      ignore(cudaFreeHost(aborted_));
    });
  }

  std::unique_ptr<comm::Request> start(const Exchange& exchange) override {
    const OnDevice on(device_);
    require_open();
    check_nccl(issue(exchange, stream_.native()), "start a collective");
    return std::make_unique<Queued>(*this);
  }

  // An aborted collective leaves anything in its output, so the votes alone would not do.
  void queue(const Exchange& exchange, Stream& stream, Fault* fault, int64_t step) override {
    const OnDevice on(device_);
    require_open();
    cudaStream_t native = CudaStream::of(stream).native();
    auto* votes = static_cast<int32_t*>(votes_.data());
    check_nccl(issue(exchange, native), "start a collective");
    gpu_kernels::vote_on_fault(stream, fault, votes);
    check_nccl(ncclAllReduce(votes, votes, 1, ncclInt32, ncclSum, comm_, native), "start a collective");
    gpu_kernels::count_votes(stream, votes, aborted_, fault, step);
  }

  void require_sound() override {
    const OnDevice on(device_);
    const std::scoped_lock lock(aborting_);
    require_open();
    ncclResult_t trouble = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &trouble), "tell its state");
    check_nccl(trouble, "move data");
  }

  void abort() noexcept override {
    const std::scoped_lock lock(aborting_);
    if (std::atomic_ref(*aborted_).exchange(1) == 0) abort_within_deadline(device_, comm_);
  }

 private:
  class Queued final : public comm::Request {
   public:
    explicit Queued(NcclChannel& channel) : channel_(channel) {}
    Queued(const Queued&) = delete;
    Queued& operator=(const Queued&) = delete;

    // Its kernel would wait for the others for ever, and whatever synchronises the device with it.
    ~Queued() override {
      if (!done_) channel_.abort();
    }

    bool done() override {
      channel_.require_sound();
      const OnDevice on(channel_.device_);
      return done_ = channel_.stream_.is_idle();
    }

   private:
    NcclChannel& channel_;
    bool done_ = false;
  };

  bool is_aborted() const { return std::atomic_ref(*aborted_).load() != 0; }

  void require_open() const {
    require(!is_aborted(), ErrorKind::Communication, "NCCL was stopped after an earlier failure");
  }

  ncclResult_t issue(const Exchange& exchange, cudaStream_t stream) const {
    const auto& [pattern, dtype, input, output, elements, reduction, root, sent, received, is_even] = exchange;
    const auto count = static_cast<size_t>(elements);
    const ncclDataType_t type = type_of(dtype);
    const ncclRedOp_t op = op_of(reduction);
    switch (pattern) {
      case Pattern::AllReduce: return ncclAllReduce(input, output, count, type, op, comm_, stream);
      case Pattern::Reduce: return ncclReduce(input, output, count, type, op, root, comm_, stream);
      case Pattern::ReduceScatter: return ncclReduceScatter(input, output, count, type, op, comm_, stream);
      case Pattern::Broadcast: return ncclBroadcast(input, output, count, type, root, comm_, stream);
      case Pattern::AllGather: return ncclAllGather(input, output, count, type, comm_, stream);
      case Pattern::AllToAll: break;
    }
    check_nccl(ncclGroupStart(), "start an all-to-all");
    const auto* from = static_cast<const char*>(input);
    auto* to = static_cast<char*>(output);
    // A group that was left open would swallow this thread's later calls.
    ncclResult_t status = ncclSuccess;
    for (size_t peer = 0; peer < sent.size() && status == ncclSuccess; ++peer) {
      const auto out = static_cast<size_t>(sent[peer]);
      const auto in = static_cast<size_t>(received[peer]);
      if (out > 0) status = ncclSend(from, out, type, static_cast<int>(peer), comm_, stream);
      if (in > 0 && status == ncclSuccess) status = ncclRecv(to, in, type, static_cast<int>(peer), comm_, stream);
      from += out * size_of(dtype);
      to += in * size_of(dtype);
    }
    const ncclResult_t ended = ncclGroupEnd();
    return status == ncclSuccess ? ended : status;
  }

  int device_;
  CudaStream stream_;
  Tensor votes_;
  int32_t* aborted_ = nullptr;  // pinned, so that kernels can read it
  std::mutex aborting_;
  ncclComm_t comm_ = nullptr;
};

class Nccl final : public comm::DeviceLibrary {
 public:
  explicit Nccl(int device) : device_(device) {
    if (device == kAbsentGpu) return;
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "describe the device");
    identity_ = std::hash<std::string_view>{}({&properties.uuid.bytes[0], sizeof properties.uuid.bytes}) | 1U;
  }

  std::string name() const override {
    int version = 0;
    check_nccl(ncclGetVersion(&version), "tell its version");
    return message("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  uint64_t identity() const override { return identity_; }

  std::optional<std::string> refusal(const Exchange& exchange) const override {
    const bool is_extreme = exchange.reduction == ReduceOp::Max || exchange.reduction == ReduceOp::Min;
    if (is_extreme && is_floating(exchange.dtype)) return "NCCL's maximum and minimum may drop a NaN";
    return std::nullopt;
  }

  size_t token_bytes() const override { return sizeof(ncclUniqueId); }

  void make_token(void* token) override {
    const OnDevice on(device_);
    ncclUniqueId id{};
    check_nccl(ncclGetUniqueId(&id), "name a group");
    std::memcpy(token, &id, sizeof id);
  }

  std::unique_ptr<comm::DeviceChannel> open(const void* token, int rank, int size) override {
    ncclUniqueId id{};
    std::memcpy(&id, token, sizeof id);
    return std::make_unique<NcclChannel>(device_, id, rank, size);
  }

  void clear(Stream& stream, void* data, size_t bytes) const override {
    const OnDevice on(device_);
    gpu_kernels::clear(stream, data, bytes);
  }

 private:
  int device_;
  uint64_t identity_ = 0;
};

}  // namespace

void register_nccl(int device) { comm::register_device_library(device, new Nccl(device)); }

}  // namespace hetu::cuda

#endif
