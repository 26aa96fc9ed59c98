// The stand-ins for NCCL. Ranks pass their data as files in a temporary folder, which the unique id names. A rank keeps
// a file there until its communicator is destroyed or aborted, so one that leaks leaves the folder behind.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <utility>

#include "core/elements.h"
#include "handles.h"
#include "streams.h"

using namespace emulator;
using hetu::DType;
using hetu::message;
namespace fs = std::filesystem;

namespace {

struct Communicator {
  fs::path message_file(int from, int to, int64_t number) const {
    return folder / message("{}-{}-{}", from, to, number);
  }
  fs::path presence() const { return folder / message("rank-{}", rank); }

  fs::path folder;
  int rank = 0;
  int size = 0;
  int device = this_thread().device;
  std::map<int, int64_t> sent;  // how many messages, by peer
  std::map<int, int64_t> received;
  bool aborted = false;
};

using Communicators = Handles<ncclComm_t, std::shared_ptr<Communicator>>;

/// One rank's part in a collective, or in a group of sends and receives. Both ends of a message must give one label.
class Exchange {
 public:
  using Use = std::function<void(const std::string& bytes)>;

  explicit Exchange(std::shared_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}

  void send(int peer, std::string label, const Access& data) { sends_.push_back({peer, std::move(label), data}); }

  /// Messages are used in the order of these calls, once all have come.
  void receive(int peer, std::string label, Use use) {
    receives_.push_back({peer, std::move(label), {}, std::move(use)});
  }

  /// Messages get their numbers as it starts, since a graph may run it many times.
  bool attempt() {
    if (communicator_->aborted) return true;
    if (!std::exchange(started_, true)) start();
    if (!std::ranges::all_of(receives_, [](const Message& incoming) { return fs::exists(incoming.file); }))
      return false;
    for (const Message& incoming : receives_) {
      std::ifstream file(incoming.file);
      std::string label;
      std::getline(file, label);
      expect(label == incoming.label, "this rank is at {}, but another at {}", incoming.label, label);
      incoming.use({std::istreambuf_iterator<char>(file), {}});
      fs::remove(incoming.file);
    }
    started_ = false;
    return true;
  }

  const Communicator& communicator() const { return *communicator_; }

  std::vector<Access> accesses;
  cudaStream_t stream = nullptr;

 private:
  struct Message {
    int peer;
    std::string label;
    Access data;
    Use use;
    fs::path file;
  };

  void start() {
    Communicator& own = *communicator_;
    for (Message& incoming : receives_)
      incoming.file = own.message_file(incoming.peer, own.rank, own.received[incoming.peer]++);
    for (const Message& outgoing : sends_) {
      const fs::path file = own.message_file(own.rank, outgoing.peer, own.sent[outgoing.peer]++);
      const fs::path partial = fs::path(file).concat(".partial");
      std::ofstream(partial) << outgoing.label << '\n' << std::string_view(outgoing.data.begin(), outgoing.data.bytes);
      std::error_code peer_has_aborted;
      fs::rename(partial, file, peer_has_aborted);
    }
  }

  bool started_ = false;
  std::shared_ptr<Communicator> communicator_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
};

bool runtime_unloaded = false;
thread_local bool in_group = false;
thread_local std::shared_ptr<Exchange> grouped;

DType dtype_from(ncclDataType_t type) {
  switch (type) {
    case ncclFloat32: return DType::Float32;
    case ncclFloat64: return DType::Float64;
    case ncclFloat16: return DType::Float16;
    case ncclBfloat16: return DType::BFloat16;
    case ncclInt32: return DType::Int32;
    case ncclInt64: return DType::Int64;
    case ncclUint8: return DType::UInt8;
    default: violation("this data type is not emulated");
  }
}

void reduce_into(void* target, const std::string& bytes, DType dtype, ncclRedOp_t op) {
  expect(op == ncclSum || op == ncclProd || op == ncclMax || op == ncclMin, "this reduction is not emulated");
  hetu::with_element(dtype, [&]<class T>(T term) {
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    T* result = static_cast<T*>(target);
    for (size_t i = 0; i < bytes.size() / sizeof(T); ++i) {
      std::memcpy(&term, &bytes[i * sizeof(T)], sizeof(T));
      const auto a = hetu::convert<Wide>(result[i]);
      const auto b = hetu::convert<Wide>(term);
      // Nothing promises that a NaN is kept, so these drop it, as fmax does.
      const Wide extreme = std::isnan(a) || (op == ncclMax ? b > a : b < a) ? b : a;
      const Wide combined = op == ncclSum ? a + b : a * b;
      const Wide value = op == ncclSum || op == ncclProd ? combined : extreme;
      if constexpr (std::is_integral_v<T>) result[i] = static_cast<T>(value);
      else result[i] = hetu::convert<T>(value);
    }
  });
}

Exchange::Use copy_to(void* target) {
  return [target](const std::string& bytes) { std::ranges::copy(bytes, static_cast<char*>(target)); };
}

std::shared_ptr<Exchange> begin_exchange(ncclComm_t comm, cudaStream_t stream) {
  auto exchange = std::make_shared<Exchange>(Communicators::get(comm));
  exchange->stream = stream;
  expect(exchange->communicator().device == this_thread().device && Stream::of(stream).device == this_thread().device,
         "the communicator and the stream must be of the current device");
  return exchange;
}

ncclResult_t queue(const std::shared_ptr<Exchange>& exchange) {
  Stream::of(exchange->stream).enqueue({exchange->accesses, [exchange] { return exchange->attempt(); }});
  return ncclSuccess;
}

/// A collective in which each sender gives a block of `count` elements to each receiver.
struct Collective {
  static constexpr int kAll = -1;

  int sender = kAll;
  int receiver = kAll;
  bool scatters = false;  ///< The input has a block for each receiver.
  bool gathers = false;   ///< The output has a block for each sender.
  std::optional<ncclRedOp_t> op;

  ncclResult_t start(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                     cudaStream_t stream) const {
    expect(!in_group, "collectives within a group are not emulated");
    const std::shared_ptr<Exchange> exchange = begin_exchange(comm, stream);
    const int rank = exchange->communicator().rank;
    const int size = exchange->communicator().size;
    if (std::max(sender, receiver) >= size) return ncclInvalidArgument;
    const DType dtype = dtype_from(type);
    const size_t block = count * size_of(dtype);
    const auto among = [](int chosen, int candidate) { return chosen == kAll || chosen == candidate; };
    const auto part = [&](const void* whole, bool divided, int number) {
      return static_cast<char*>(const_cast<void*>(whole)) + (divided ? block * static_cast<size_t>(number) : 0);
    };
    const auto bytes = [&](bool takes_part, bool divided) {
      return takes_part ? block * static_cast<size_t>(divided ? size : 1) : 0;
    };
    exchange->accesses = {operand("the input", input, bytes(among(sender, rank), scatters), size_of(dtype)),
                          operand("the output", output, bytes(among(receiver, rank), gathers), size_of(dtype), true)};
    const bool in_place = part(input, scatters, rank) == part(output, gathers, rank);
    if (!in_place) expect_apart(exchange->accesses);
    const std::string label = message("{} of {} {}, op {}, from {} to {}", Call::current(), count, name_of(dtype),
                                      static_cast<int>(op.value_or(ncclSum)), sender, receiver);
    for (int peer = 0; peer < size; ++peer) {
      if (among(sender, rank) && among(receiver, peer))
        exchange->send(peer, label, {part(input, scatters, peer), block});
      if (!among(sender, peer) || !among(receiver, rank)) continue;
      const Exchange::Use reduce = [output, dtype, *this](const std::string& term) {
        reduce_into(output, term, dtype, *op);
      };
      exchange->receive(peer, label, op && peer > 0 ? reduce : copy_to(part(output, gathers, peer)));
    }
    return queue(exchange);
  }
};

ncclResult_t point_to_point(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                            cudaStream_t stream, bool receives) {
  expect(in_group, "outside a group, a send or receive blocks its stream, and two of them can deadlock");
  if (!grouped) grouped = begin_exchange(comm, stream);
  expect(&grouped->communicator() == Communicators::get(comm).get() && grouped->stream == stream,
         "only groups on one communicator and stream are emulated");
  if (peer < 0 || peer >= grouped->communicator().size) return ncclInvalidArgument;
  const DType dtype = dtype_from(type);
  const Access access =
      grouped->accesses.emplace_back(operand("the buffer", data, count * size_of(dtype), size_of(dtype), receives));
  const std::string label = message("a message of {} {}", count, name_of(dtype));
  receives ? grouped->receive(peer, label, copy_to(const_cast<void*>(data))) : grouped->send(peer, label, access);
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Call call;
  std::string folder = fs::temp_directory_path() / "hetu-nccl-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return ncclSystemError;
  *id = {};
  fs::path(folder).filename().string().copy(&id->internal[0], sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  Call call;
  if (rank < 0 || rank >= size) return ncclInvalidArgument;
  if (unsafe_during_capture() != cudaSuccess) return ncclUnhandledCudaError;
  const auto communicator =
      std::make_shared<Communicator>(Communicator{fs::temp_directory_path() / &id.internal[0], rank, size});
  expect(id.internal[0] != '\0' && std::ofstream(communicator->presence()).good(),
         "ncclGetUniqueId did not make this id");
  Exchange greeting(communicator);
  std::set<std::string> devices;
  for (int peer = 0; peer < size; ++peer) {
    greeting.send(peer, message("the start of {} ranks", size), {&communicator->device, sizeof(int)});
    greeting.receive(peer, message("the start of {} ranks", size),
                     [&](const std::string& device) { devices.insert(device); });
  }
  while (!greeting.attempt()) call.pause();
  if (std::ssize(devices) < size) return ncclInvalidUsage;
  *comm = Communicators::create(communicator);
  // The real library's CUDA runtime unloads in an exit handler, which it registers about now.
  static const int kRegistered = std::atexit([] { runtime_unloaded = true; });
  if (kRegistered != 0) return ncclSystemError;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const Call call;
  const Communicator& communicator = *Communicators::get(comm);
  expect(!runtime_unloaded, "CUDA's runtime has been unloaded");
  std::error_code others_remain;
  fs::remove(communicator.presence());
  fs::remove(communicator.folder, others_remain);
  Communicators::destroy(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Call call;
  while (has_quirk("stuck-abort")) call.pause();
  Communicator& communicator = *Communicators::get(comm);
  communicator.aborted = true;
  std::error_code others_abort_too;
  fs::remove_all(communicator.folder, others_abort_too);
  Communicators::destroy(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  const Call call;
  Communicators::get(comm);
  *error = has_quirk("broken-network") ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  const Call call;
  return Collective{.op = op}.start(input, output, count, type, comm, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  const Call call;
  return Collective{.receiver = root, .op = op}.start(input, output, count, type, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  const Call call;
  return Collective{.scatters = true, .op = op}.start(input, output, count, type, comm, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const Call call;
  return Collective{.sender = root}.start(input, output, count, type, comm, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const Call call;
  return Collective{.gathers = true}.start(input, output, count, type, comm, stream);
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const Call call;
  return point_to_point(data, count, type, peer, comm, stream, false);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  const Call call;
  return point_to_point(data, count, type, peer, comm, stream, true);
}

ncclResult_t ncclGroupStart() {
  const Call call;
  expect(!std::exchange(in_group, true), "nested groups are not emulated");
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Call call;
  if (!std::exchange(in_group, false)) return ncclInvalidUsage;
  if (!grouped) return ncclSuccess;
  expect_apart(grouped->accesses);
  return queue(std::exchange(grouped, nullptr));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
