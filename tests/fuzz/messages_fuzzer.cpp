// A conversation among a job's roles: messages one after another, each of which begins with the format's magic.
#include "fuzzer.h"
#include "ps/client/batch.h"
#include "ps/server/store.h"
#include "ps/wire/control.h"
#include "tables/dynamic_spec.h"

namespace hetu::fuzz {
namespace {

using namespace ps;
using Code = Operation::Code;

constexpr int kWorkers = 2;
constexpr int64_t kRows = 6;
constexpr int64_t kWidth = 2;

// A valid request may ask for any memory, which is no fault. Beyond the second figure, a server refuses at once.
constexpr double kMostElements = 4096;
constexpr double kRefusedElements = 1e18;

std::string text_of(Writer&& writer) {
  const size_t size = writer.size();
  const std::unique_ptr<std::byte, void (*)(void*)> bytes(writer.release(), std::free);
  return {reinterpret_cast<const char*>(bytes.get()), size};
}

ServedTensor table(ServedTensor::Kind kind = ServedTensor::Kind::VersionedTable, DType dtype = DType::Float32) {
  return {.key = 1, .kind = kind, .type = {dtype, {kRows, kWidth}}};
}

Tensor some_ids() { return Tensor::from(std::vector<int64_t>{1, 4, 1}, {3}); }

/// Asks for every kind of answer.
Batch pulls(const ServedTensor& tensor) {
  const auto rows = [&](int64_t count) { return Tensor::empty({count, kWidth}, tensor.type.dtype); };
  Batch batch(1);
  if (tensor.kind == ServedTensor::Kind::VersionedTable) {
    batch.pull(tensor, {.out = rows(3), .ids = some_ids(), .versions = Tensor::full({3}, -1, DType::Int64)}, {});
  }
  batch.pull(tensor, {.out = rows(3), .ids = some_ids()}, {});
  batch.pull(tensor, {.out = rows(kRows)}, 1);
  return batch;
}

bool is_cheap(const Operation& op) {
  if (op.code == Code::AddToRecord) return op.row_bytes <= (1U << 16) || op.row_bytes > (1U << 30);
  if (op.code != Code::Create) return true;
  const Shape& shape = op.tensor->type.shape;
  const auto rows = op.tensor->kind == ServedTensor::Kind::DynamicTable ? 1 : static_cast<double>(shape[0]);
  const auto width = static_cast<double>(shape[1]);
  return (rows + 1) * (width + 1) <= kMostElements || rows * width > kRefusedElements;
}

/// The last of `servers`. The lowest bit of a request's number says whose it is.
class Listener {
 public:
  explicit Listener(int servers) : store_(servers - 1, servers, kWorkers, [] {}) {}

  /// Throws what a role would send back as an error.
  void take(std::string_view text) {
    // In a block of its own, as a socket delivers it.
    const auto bytes = std::make_shared<std::vector<std::byte>>(text.size());
    std::ranges::copy(std::as_bytes(std::span(text)), bytes->begin());
    const int worker = static_cast<int>(Reader::number_of(*bytes) % kWorkers);
    Reader reader(*bytes);
    switch (reader.kind()) {
      case Kind::Error: reader.error(); break;
      case Kind::Join: read<Join>(reader); break;
      case Kind::Welcome: read<Welcome>(reader); break;
      case Kind::Beat: read<Beat>(reader); break;
      case Kind::Hello: read<Hello>(reader); break;
      case Kind::Finish: store_.note_finished(worker); break;
      case Kind::Reply: read_reply(reader); break;
      default: {
        Request request(worker, *bytes, bytes);
        if (std::ranges::all_of(request.operations, is_cheap)) waiting_.push_back(std::move(request));
      }
    }
    run_waiting();
  }

  std::string last_reply;

 private:
  static void read_reply(Reader& reader) {
    const Batch batch = pulls(table());
    for (const ServerRequest::Taker& taker : batch.requests.front().takers) taker.take(reader);
  }

  void run_waiting() {
    for (Request& request : std::exchange(waiting_, {})) {
      if (store_.run(request)) waiting_.push_back(std::move(request));
      else last_reply = text_of(std::move(request.reply));
    }
  }

  Store store_;
  std::vector<Request> waiting_;
};

std::string sent_by(uint64_t worker, Batch batch) {
  batch.requests.front().message.set_number(worker);
  return text_of(std::move(batch.requests.front().message));
}

std::string alone(uint64_t worker, const Operation& op) {
  Batch batch(1);
  batch.add(0, op);
  return sent_by(worker, std::move(batch));
}

std::string creation(const ServedTensor& tensor) {
  return alone(0, {.code = Code::Create, .key = tensor.key, .tensor = std::make_shared<ServedTensor>(tensor)});
}

/// Both workers take a step, one with rows and one with the whole tensor.
std::string training(const ServedTensor& tensor, const std::string& rule, bool held) {
  const auto ones = [&](int64_t rows) { return Tensor::full({rows, kWidth}, 1, tensor.type.dtype); };
  const std::map<std::string, double> hyper{{"momentum", 0.9}, {"nesterov", 1}, {"eps", 0.1},
                                            {"epsilon", 0.1},  {"beta1", 0.9},  {"beta2", 0.9}};
  std::string text = creation(tensor) + alone(0, {.code = Code::SetRule, .key = tensor.key, .rule = {rule, hyper}});
  for (const Tensor& ids : {some_ids(), Tensor()}) {
    Batch batch(1);
    batch.push(tensor, {tensor.key, ones(ids.defined() ? 3 : kRows), ids, {}, ServedStep{0.1, 1, 0.1}, true}, held);
    text += sent_by(ids.defined() ? 0 : 1, std::move(batch));
  }
  Batch transfers(1);
  for (const Code code : {Code::Write, Code::Pull}) transfers.transfer(code, tensor, 0, 1, ones(2));
  return text + sent_by(0, pulls(tensor)) + sent_by(1, std::move(transfers)) +
         alone(0, {.code = Code::Release, .key = tensor.key}) + text_of(Writer(Kind::Finish, 1));
}

/// A step, and then what a checkpoint reads and writes.
std::string dynamic_training(DType dtype) {
  ServedTensor tensor = table(ServedTensor::Kind::DynamicTable, dtype);
  tensor.type.shape[0] = kDynamicRows;
  tensor.dynamic = {.min_count = 2, .max_age = 2, .max_rows = 4};
  const auto ones = [](DType type) { return Tensor::full({3, kWidth}, 1, type); };
  std::string text = creation(tensor) + alone(0, {.code = Code::SetRule, .key = tensor.key, .rule = {"sgd", {}}}) +
                     alone(0, {.code = Code::Watch, .key = tensor.key});
  Batch step(1);
  step.push(tensor, {tensor.key, ones(DType::Float32), some_ids(), {}, ServedStep{0.1, 1, 0.1}, true}, false);
  step.pull(tensor, {.out = ones(dtype), .ids = some_ids(), .trains = true}, {});
  text += sent_by(0, std::move(step));
  for (const auto listing : {KeyedRows::Listing::All, KeyedRows::Listing::Changed, KeyedRows::Listing::Removed})
    text += alone(0, {.code = Code::List, .key = tensor.key, .bytes = 64, .listing = listing});
  Batch transfers(1);
  for (const Code code : {Code::Write, Code::Pull}) transfers.transfer(code, tensor, 0, some_ids(), ones(dtype));
  return text + alone(0, {.code = Code::Reset, .key = tensor.key, .table_step = 3}) + sent_by(0, std::move(transfers));
}

std::string records() {
  std::string text;
  for (const Code code : {Code::AddToRecord, Code::ReadRecord}) {
    Batch batch(1);
    batch.use_record(code, 5, Tensor::full({3}, 1));
    text += sent_by(0, std::move(batch));
  }
  return text;
}

std::string reply_to_pulls() {
  Listener listener(1);
  listener.take(creation(table()));
  listener.take(sent_by(0, pulls(table())));
  return listener.last_reply;
}

/// Goes on after a refusal, as a server does, and throws the first at the end.
void converse(std::string_view text, int servers) {
  Listener listener(servers);
  std::optional<Error> refusal;
  while (!text.empty()) {
    const std::string_view one = text.substr(0, text.find("HETU", 1));
    text.remove_prefix(one.size());
    try {
      listener.take(one);
    } catch (const LostUpdate&) {
      throw;
    } catch (const Error& error) {
      if (!refusal) refusal = error;
    }
  }
  if (refusal) throw Error(*refusal);
}

}  // namespace

// The first byte is the number of servers, less one.
std::vector<std::string> seeds() {
  ServedTensor drawn = table();
  drawn.sampler = Sampler{Sampler::Distribution::TruncatedNormal, 0, 1};
  const Operation barrier{.code = Code::Gather, .key = kBarrierKey, .text = "here"};
  std::vector<std::string> all{training(table(ServedTensor::Kind::Dense, DType::Float64), "sgd", false),
                               training(table(ServedTensor::Kind::Table), "momentum", true),
                               training(drawn, "adagrad", true),
                               training(table(), "row_wise_adagrad", false),
                               training(table(), "adam", true),
                               dynamic_training(DType::Float32),
                               dynamic_training(DType::BFloat16),
                               records(),
                               alone(0, barrier) + alone(1, barrier),
                               reply_to_pulls(),
                               text_of(written(Join{Role::Server, 0, 2, 1, 5, "pid 7 on box", "ipc://@here"})),
                               text_of(written(Welcome{1, "token", {{"server 0", "ipc://@here"}}})),
                               text_of(written(Beat{5, "worker 1"})) + text_of(written(Hello{1, "token"})),
                               text_of(error_message({ErrorKind::Timeout, "late"}))};
  for (std::string& seed : all) seed.insert(0, 1, '\0');
  all.push_back('\2' + creation(drawn) + alone(0, {.code = Code::Delete, .key = drawn.key}));
  return all;
}

void try_input(std::string_view bytes) {
  if (!bytes.empty()) converse(bytes.substr(1), 1 + (bytes.front() & 3));
}

}  // namespace hetu::fuzz
