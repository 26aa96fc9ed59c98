// A checkpoint, as one file or as the index of shards. What loads must also train, and a refusal must change nothing.
#include "checkpoint/shard_index.h"
#include "fuzzer.h"
#include "hetu/hetu.h"
#include "io/checksum.h"
#include "io/safetensors.h"
#include "mutation.h"
#include "runtime/variable_store.h"

namespace hetu::fuzz {
namespace {

constexpr const char* kInput = "input";
constexpr const char* kToken = "0123456789abcdef";

/// It has every kind of state. `with_unsized` adds statistics that take their size from the file.
struct Training {
  explicit Training(const Precision& precision, bool with_unsized = false)
      : executor(groups(with_unsized), {.seed = 1, .precision = precision}) {}

  Executor::Groups groups(bool with_unsized) const {
    const Node ids = dataloader_op({Dataloader(Choices(0).tensor({6}, DType::Int64), 2, {.shuffle = true})});
    const Node scale = init::ones({2}, {"scale"});
    const Node rows = embedding_lookup_op(init::he_normal({4, 2}, {"table"}), ids);
    const Node hidden = batch_normalization_op(matmul_op(rows, init::he_normal({2, 2}, {"w"})), scale, scale);
    const Node loss = reduce_sum_op(dropout_op(hidden, 0.5), {0, 1});
    Executor::Groups all{{"default", {AdamOptimizer(schedule).minimize(loss, {}, StepOptions{.accumulate = 2})}}};
    const Node fed = placeholder("fed");
    if (with_unsized) all["unused"] = {batch_normalization_op(fed, fed, fed)};
    return all;
  }

  void load(std::string_view bytes) {
    const uint64_t before = digest();
    try {
      executor.load_checkpoint(write_scratch(kInput, bytes));
    } catch (const Error&) {
      check(digest() == before, "a load that was refused has changed the state");
      throw;
    }
  }

  void step() {
    executor.run();
    schedule->step();
  }

  uint64_t digest() const {
    Checksum sum;
    for (const auto& record : executor.store().records()) {
      if (record.tensor.defined()) sum.add(record.tensor.data(), record.tensor.bytes());
    }
    const Scheduler::State state = schedule->state();
    const int64_t position = executor.batches_consumed();
    return sum.add(state.data(), sizeof state).add(&position, sizeof position).value;
  }

  std::shared_ptr<CosineScheduler> schedule = std::make_shared<CosineScheduler>(0.1, 10, 2);
  Executor executor;
};

/// They outlast the inputs, since planning takes far longer than loading.
std::array<Training, 2>& trainings() {
  static std::array<Training, 2> all{Training({.amp = DType::Float16}), Training({.numerics = Numerics::Flex16})};
  return all;
}

/// Divides a checkpoint as two workers would, writes their shards for the input, and returns the index.
std::string in_shards(const std::filesystem::path& checkpoint) {
  auto [tensors, metadata] = load_tensors(checkpoint);
  tensors["fed.running_mean"] = Tensor::full({2}, 0);
  std::array<Holdings, 2> holdings;
  for (int rank = 0; Holdings& own : holdings) {
    for (const auto& [name, tensor] : tensors) {
      const Holding whole{tensor.type(), Box::whole(tensor.shape()), tensor};
      const Box box = tensor.shape().empty() ? whole.box : whole.box.share(rank, 2);
      const Tensor part = whole.read(box);
      own[name] = {whole.whole, box, part, nullptr, Checksum().add(part.data(), part.bytes()).value};
    }
    ++rank;
  }
  const std::filesystem::path folder = scratch_folder() / message("{}.shards", kInput) / kToken;
  std::filesystem::create_directories(folder);
  for (int rank = 0; const Holdings& own : holdings) {
    StateDict parts;
    for (const auto& [name, holding] : own) parts[name] = holding.tensor;
    save_tensors(folder / message("{}.safetensors", rank++), parts, {});
  }
  const ShardIndex index = ShardIndex::merge({ShardIndex::describe(holdings[0]), ShardIndex::describe(holdings[1])});
  metadata["version"] = "2";
  metadata.insert({{"shards", kToken}, {"workers", "2"}, {"shards_checksum", checksum(Metadata{{kToken, "2"}})}});
  save_tensors(checkpoint, {{"index", tensor_of(index.encode())}}, metadata);
  return read_file(checkpoint);
}

void change_index(ShardIndex& index, Choices& choices) {
  if (index.entries.empty()) return;
  auto& [name, entry] = choices.among(index.entries);
  if (entry.pieces.empty() || entry.type.shape.empty() || choices.one_in(8)) {
    index.entries[ShardIndex::private_prefix(0) + name] = entry;
    return;
  }
  ShardIndex::Piece& piece = choices.among(entry.pieces);
  switch (choices.below(6)) {
    case 0: choices.among(piece.box.begin) = choices.integer(); break;
    case 1: choices.among(piece.box.size) = choices.integer(); break;
    case 2: (choices.one_in(2) ? piece.shard : piece.holder) = static_cast<int>(choices.below(3)); break;
    case 3: entry.type.dtype = static_cast<DType>(choices.below(8)); break;
    case 4: entry.pieces.push_back(piece); break;
    default:
      choices.among(entry.type.shape) = choices.integer();
      piece.box = Box::whole(entry.type.shape);
      entry.pieces = {ShardIndex::Piece(piece)};
  }
}

void change_checkpoint(Content& content, Choices& choices) {
  auto& [tensors, metadata] = content;
  if (tensors.contains("index") && choices.one_in(2)) {
    ShardIndex index = ShardIndex::decode(bytes_of(tensors["index"]));
    change_index(index, choices);
    tensors["index"] = tensor_of(index.encode());
  } else {
    change_content(content, choices);
  }
  if (metadata.contains("shards") && !choices.one_in(20)) {
    metadata["shards_checksum"] = checksum(Metadata{{metadata["shards"], metadata["workers"]}});
  }
}

}  // namespace

std::vector<std::string> seeds() {
  const std::filesystem::path path = scratch_folder() / "seed";
  std::vector<std::string> files;
  for (Training& training : trainings()) {
    for (int step = 0; step < 3; ++step) training.step();
    training.executor.save_checkpoint(path, {.metadata = {{"epoch", "1"}}});
    files.push_back(read_file(path));
  }
  trainings().front().executor.save_checkpoint(path);
  files.push_back(in_shards(path));
  return files;
}

void try_input(std::string_view bytes) {
  const auto mentions = [&](std::string_view word) { return bytes.find(word) != std::string_view::npos; };
  if (mentions("shards")) return Training({}, true).load(bytes);
  Training& training = trainings()[mentions(kFlexPrefix) ? 1 : 0];
  training.load(bytes);
  training.step();
}

}  // namespace hetu::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return hetu::fuzz::mutate_file({data, most}, size, seed, hetu::fuzz::change_checkpoint);
}
