#include "checkpoint/overwriting.h"

#include "backend/meeting.h"
#include "checkpoint/held_state.h"
#include "io/checksum.h"

namespace hetu {
namespace {

// For the notes of ranks that save at the same moment to cross. One that comes later has heard of the earlier.
constexpr double kSecondsToCross = 0.25;

int64_t count_save_to(uint64_t place) {
  static std::mutex mutex;
  static auto* const counts = new std::map<uint64_t, int64_t>;
  const std::scoped_lock lock(mutex);
  return ++(*counts)[place];
}

}  // namespace

void refuse_overwriting(const std::filesystem::path& path, uint64_t digest) {
  if (!has_joined_job()) return;
  std::error_code error;
  const std::string whole = std::filesystem::weakly_canonical(std::filesystem::absolute(path / "", error), error);
  const uint64_t place = Checksum().add(whole.data(), whole.size()).value;
  const std::string save = message("save {} to {} of ", count_save_to(place), place);
  const std::string own = message("{}{}", save, digest);
  const std::vector<std::string> texts = roll_call(own, kSecondsToCross).texts;
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    require(!texts[rank].starts_with(save) || texts[rank] == own, ErrorKind::Value,
            "cannot save {}: rank {} saves other values there, and one would overwrite the other. Give each rank a "
            "path of its own",
            path.string(), rank);
  }
}

void refuse_overwriting(const VariableStore& store, const std::filesystem::path& path) {
  if (store.job.role || !has_joined_job()) return;
  NamedRecords variables;
  for (const VariableStore::Record& record : store.records()) {
    if (record.role == StateSpec::Role::Trainable || record.role == StateSpec::Role::Frozen)
      variables[record.name] = record;
  }
  refuse_overwriting(path, digest_of_held(variables));
}

void refuse_overwriting(const State& state, const std::filesystem::path& path) {
  const StateLock::Hold hold(state.store().lock, StateLock::Access::Read);
  refuse_overwriting(state.store(), path);
}

}  // namespace hetu
