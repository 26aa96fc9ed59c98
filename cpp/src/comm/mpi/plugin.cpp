// The MPI plugin. It only translates: checks, deadlines and staging are in the library, for any transport.
#include "backend/plugin.h"

#include <mpi.h>

#include <array>
#include <cctype>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "backend/transport.h"
#include "hetu/core/error.h"

// Since MPI 4 each call has a twin with 64-bit counts.
#if MPI_VERSION >= 4
#define HETU_LARGE(call) call##_c
#else
#define HETU_LARGE(call) call
#endif

namespace hetu::comm {
namespace {

using Count = std::conditional_t<MPI_VERSION >= 4, MPI_Count, int>;
using Offset = std::conditional_t<MPI_VERSION >= 4, MPI_Aint, int>;

// The least that the standard allows as the largest tag.
constexpr uint64_t kLeastTags = 32767;

void check(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(ErrorKind::Communication, "MPI could not {}: {}", action, text.data());
}

template <class Integer>
Count count_of(Integer count) {
  require(std::cmp_less_equal(count, std::numeric_limits<Count>::max()), ErrorKind::Communication,
          "this MPI library cannot move {} elements, or bytes of a message, at once. One of MPI 4 or later can", count);
  return static_cast<Count>(count);
}

MPI_Datatype type_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return MPI_FLOAT;
    case DType::Float64: return MPI_DOUBLE;
    default: break;
  }
  // Any other is only moved, unless `reduced_dtype` keeps it.
  switch (size_of(dtype)) {
    case 1: return MPI_UINT8_T;
    case 2: return MPI_UINT16_T;
    case 4: return MPI_INT32_T;
    default: return MPI_INT64_T;
  }
}

template <bool kLargest, class T>
void keep_extremes(const void* from, void* to, Count count) {
  const auto* others = static_cast<const T*>(from);
  auto* kept = static_cast<T*>(to);
  for (Count i = 0; i < count; ++i) {
    if (std::isnan(others[i]) || (kLargest ? others[i] > kept[i] : others[i] < kept[i])) kept[i] = others[i];
  }
}

/// MPI's own maximum and minimum may drop a NaN, and some releases of MPICH compare unsigned numbers as signed.
template <bool kLargest>
MPI_Op extreme() {
  static const auto op = [] {
    // NOLINTNEXTLINE(readability-non-const-parameter): MPI gives the signature
    const auto combine = [](void* others, void* kept, Count* count, MPI_Datatype* type) {
      if (*type == MPI_FLOAT) keep_extremes<kLargest, float>(others, kept, *count);
      else if (*type == MPI_DOUBLE) keep_extremes<kLargest, double>(others, kept, *count);
      else keep_extremes<kLargest, uint8_t>(others, kept, *count);
    };
    MPI_Op made = MPI_OP_NULL;
    check(HETU_LARGE(MPI_Op_create)(combine, 1, &made), "define a reduction");
    return made;
  }();
  return op;
}

MPI_Op op_of(ReduceOp reduction, DType dtype) {
  const bool is_signed_integer = dtype == DType::Int32 || dtype == DType::Int64;
  switch (reduction) {
    case ReduceOp::Max: return is_signed_integer ? MPI_MAX : extreme<true>();
    case ReduceOp::Min: return is_signed_integer ? MPI_MIN : extreme<false>();
    case ReduceOp::Prod: return MPI_PROD;
    default: return MPI_SUM;
  }
}

/// The counts of an all-to-all, and where each rank's elements start.
struct Blocks {
  void assign(std::span<const int64_t> sizes) {
    int64_t total = 0;
    for (const int64_t size : sizes) {
      counts.push_back(count_of(size));
      offsets.push_back(count_of(total));
      total += size;
    }
  }

  std::vector<Count> counts;
  std::vector<Offset> offsets;
};

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are tested, and never waited for
struct MpiRequest final : Request {
  bool done() override {
    int finished = 0;
    check(MPI_Test(&handle, &finished, MPI_STATUS_IGNORE), "move data");
    return finished != 0;
  }

  MPI_Request handle = MPI_REQUEST_NULL;

  // What MPI reads until it is done.
  std::string note;
  Blocks sent;
  Blocks received;
};

class MpiChannel final : public Channel {
 public:
  explicit MpiChannel(MPI_Comm comm) : comm_(comm) { check(MPI_Comm_rank(comm, &rank_), "tell the rank"); }

  std::unique_ptr<Request> start(const Exchange& exchange) override {
    auto request = std::make_unique<MpiRequest>();
    check(issue(exchange, *request), "start a collective");
    return request;
  }

 private:
  int issue(const Exchange& exchange, MpiRequest& request) const {
    const auto& [pattern, dtype, input, output, elements, reduction, root, sent, received, is_even] = exchange;
    MPI_Datatype type = type_of(dtype);
    MPI_Request* handle = &request.handle;
    const Count count = count_of(elements);
    const void* operand = input == output ? MPI_IN_PLACE : input;
    switch (pattern) {
      case Pattern::AllReduce:
        return HETU_LARGE(MPI_Iallreduce)(operand, output, count, type, op_of(reduction, dtype), comm_, handle);
      case Pattern::Reduce:
        return HETU_LARGE(MPI_Ireduce)(rank_ == root ? operand : input, output, count, type, op_of(reduction, dtype),
                                       root, comm_, handle);
      case Pattern::ReduceScatter:
        return HETU_LARGE(MPI_Ireduce_scatter_block)(input, output, count, type, op_of(reduction, dtype), comm_,
                                                     handle);
      case Pattern::Broadcast:
        if (rank_ == root && input != output) {
          std::memcpy(output, input, static_cast<size_t>(elements) * size_of(dtype));
        }
        return HETU_LARGE(MPI_Ibcast)(output, count, type, root, comm_, handle);
      case Pattern::AllGather:
        return HETU_LARGE(MPI_Iallgather)(input, count, type, output, count, type, comm_, handle);
      case Pattern::AllToAll: break;
    }
    request.sent.assign(sent);
    request.received.assign(received);
    return HETU_LARGE(MPI_Ialltoallv)(input, request.sent.counts.data(), request.sent.offsets.data(), type, output,
                                      request.received.counts.data(), request.received.offsets.data(), type, comm_,
                                      handle);
  }

  MPI_Comm comm_;
  int rank_ = 0;
};

class MpiTransport final : public Transport {
 public:
  std::string name() const override {
    std::vector<char> text(MPI_MAX_LIBRARY_VERSION_STRING);
    int length = 0;
    check(MPI_Get_library_version(text.data(), &length), "tell its version");
    std::string first_line;
    for (const char* next = text.data(); *next != '\0' && *next != '\n' && *next != ','; ++next) {
      if (std::isspace(*next) == 0) first_line += *next;
      else if (!first_line.ends_with(' ')) first_line += ' ';
    }
    constexpr std::string_view kLabel = "Version: ";
    const size_t label = first_line.find(kLabel);
    return label == std::string::npos ? first_line : first_line.erase(label, kLabel.size());
  }

  bool is_started() const override {
    int started = 0;
    check(MPI_Initialized(&started), "start");
    return started != 0;
  }

  void start(void (*before_finish)()) override {
    int threads = 0;
    finishes_ = !is_started();
    check(finishes_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads) : MPI_Query_thread(&threads),
          "start");
    require(threads == MPI_THREAD_MULTIPLE, ErrorKind::Communication,
            "Hetu needs MPI_THREAD_MULTIPLE, but this MPI library was built or started without it");
    call_when_finishing(before_finish);
    for (MPI_Comm* comm : {&notes_, &messages_}) {
      check(MPI_Comm_dup(MPI_COMM_WORLD, comm), "copy the world");
      check(MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN), "return errors");
    }
    check(MPI_Comm_rank(notes_, &rank_), "tell the rank");
    check(MPI_Comm_size(notes_, &size_), "tell the size");
    int* largest = nullptr;
    int known = 0;
    check(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest), &known), "tell its limits");
    if (known != 0) tags_ = static_cast<uint64_t>(*largest);
  }

  std::unique_ptr<Channel> open(std::span<const int> ranks, uint64_t key) override {
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    check(MPI_Comm_group(messages_, &world), "make a group");
    check(MPI_Group_incl(world, static_cast<int>(ranks.size()), ranks.data(), &members), "make a group");
    check(MPI_Comm_create_group(messages_, members, tag_of(key), &comm), "make a group");
    check(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), "return errors");
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    return std::make_unique<MpiChannel>(comm);
  }

  void finish() override {
    before_finish_ = nullptr;
    if (finishes_) check(MPI_Finalize(), "finish");
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Request> post(std::string bytes, int peer) override {
    auto request = std::make_unique<MpiRequest>();
    const std::string& note = request->note = std::move(bytes);
    check(MPI_Isend(note.data(), static_cast<int>(note.size()), MPI_BYTE, peer, 0, notes_, &request->handle), "send");
    return request;
  }

  std::optional<Note> next_note() override {
    int arrived = 0;
    int size = 0;
    MPI_Message handle = MPI_MESSAGE_NULL;
    MPI_Status status;
    check(MPI_Improbe(MPI_ANY_SOURCE, 0, notes_, &arrived, &handle, &status), "look for messages");
    if (arrived == 0) return std::nullopt;
    check(MPI_Get_count(&status, MPI_BYTE, &size), "receive");
    Note note{status.MPI_SOURCE, std::string(static_cast<size_t>(size), '\0')};
    check(MPI_Mrecv(note.bytes.data(), size, MPI_BYTE, &handle, MPI_STATUS_IGNORE), "receive");
    return note;
  }

  std::unique_ptr<Request> send(const void* data, size_t bytes, int peer, uint64_t number) override {
    auto request = std::make_unique<MpiRequest>();
    check(HETU_LARGE(MPI_Issend)(data, count_of(bytes), MPI_BYTE, peer, tag_of(number), messages_, &request->handle),
          "send");
    return request;
  }

  std::unique_ptr<Request> receive(void* data, size_t bytes, int peer, uint64_t number) override {
    auto request = std::make_unique<MpiRequest>();
    check(HETU_LARGE(MPI_Irecv)(data, count_of(bytes), MPI_BYTE, peer, tag_of(number), messages_, &request->handle),
          "receive");
    return request;
  }

 private:
  /// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
  void call_when_finishing(void (*before_finish)()) {
    before_finish_ = before_finish;
    const auto on_deletion = [](MPI_Comm, int, void* transport, void*) -> int {
      auto& self = *static_cast<MpiTransport*>(transport);
      self.finishes_ = false;
      if (self.before_finish_ != nullptr) self.before_finish_();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_deletion, &key, nullptr), "start");
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, this), "start");
  }

  int tag_of(uint64_t number) const { return static_cast<int>(number % tags_); }

  bool finishes_ = false;
  void (*before_finish_)() = nullptr;
  MPI_Comm notes_ = MPI_COMM_NULL;
  MPI_Comm messages_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  uint64_t tags_ = kLeastTags;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

}  // namespace
}  // namespace hetu::comm

const char* hetu_plugin_start(const char* build) {
  if (std::string_view(build) != HETU_BUILD_ID) return "the MPI plugin is of another build of Hetu. Install both anew";
  hetu::comm::register_transport(new hetu::comm::MpiTransport);
  return nullptr;
}
