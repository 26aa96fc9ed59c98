// A checkpoint of plain and dynamic tables, full or a delta. An executor loads it, and a served model takes it as an
// update. What loads must also run, and a refusal must change nothing.
#include "fuzzer.h"
#include "hetu/hetu.h"
#include "io/checksum.h"
#include "mutation.h"

namespace hetu::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSaves = 3;

Tensor keys_at(int64_t step) { return Tensor::from(std::vector<int64_t>{step, step, step + 1, 40}, {4}); }

uint64_t digest(const StateDict& state) {
  Checksum sum;
  for (const auto& [name, tensor] : state) sum.add(tensor.data(), tensor.bytes());
  return sum.value;
}

/// Names that do not change from run to run keep an old corpus valid.
void rename(const fs::path& path, int64_t save) {
  auto [tensors, metadata] = load_tensors(path);
  metadata["id"] = std::to_string(save);
  if (save > 0) metadata["parent_id"] = std::to_string(save - 1);
  save_tensors(path, tensors, metadata);
}

struct Clicks {
  Clicks() {
    Checkpoints checkpoints(executor, scratch_folder(), {.signals = {}, .deltas = kSaves});
    for (int64_t save = 0; save < kSaves; ++save) {
      for (int64_t step = 3 * save; step < 3 * save + 3; ++step) train(step);
      checkpoints.save(save);
      paths.push_back(checkpoints.path_of(save));
    }
    for (int64_t save = 0; const fs::path& path : paths) rename(path, save++);
    export_model(executor, scratch_folder() / "model", {keys}, {rows}, TableFormat::Int8);
  }

  void train(int64_t step) { executor.run(Executor::kDefaultGroup, {{keys, keys_at(step)}}); }

  Node keys = placeholder("keys");
  Node rows = embedding_lookup_op(dynamic_table("dynamic", init::ones({2}), {.min_count = 2, .max_age = 3}), keys) *
              embedding_lookup_op(init::he_normal({64, 2}, {"plain"}), keys);
  Executor executor{{AdaGradOptimizer(0.1).minimize(reduce_sum_op(rows, {0, 1}))}, {.seed = 1}};
  std::vector<fs::path> paths;
};

Clicks& clicks() {
  static Clicks only;
  return only;
}

/// Returns the error, if `load` was refused.
template <class Holder, class Load>
std::optional<Error> refusal_of(const Holder& holder, const Load& load) {
  const uint64_t before = digest(holder.state_dict());
  try {
    load();
    return std::nullopt;
  } catch (const Error& error) {
    check(digest(holder.state_dict()) == before, "a load that was refused has changed the state");
    return error;
  }
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> files;
  for (const fs::path& path : clicks().paths) files.push_back(read_file(path));
  return files;
}

void try_input(std::string_view bytes) {
  Clicks& trainer = clicks();
  static Model model = load_model(scratch_folder() / "model");
  const fs::path path = write_scratch("input", bytes);
  model.update(trainer.paths.front());
  const auto update_error = refusal_of(model, [&] { model.update(path); });
  model({keys_at(1)});
  const auto load_error = refusal_of(trainer.executor, [&] { trainer.executor.load_checkpoint(path); });
  trainer.train(1);
  if (update_error || load_error) throw Error(load_error ? *load_error : *update_error);
}

}  // namespace hetu::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return hetu::fuzz::mutate_file({data, most}, size, seed, hetu::fuzz::change_content);
}
