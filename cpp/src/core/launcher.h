// What the launcher, if there is one, says of this process's job through its variables.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace hetu {

struct Launcher {
  enum class Kind : uint8_t {
    None,
    Pmi,  ///< heturun, MPICH's mpiexec and its relatives, and `srun --mpi=pmi2`.
    OpenMpi,
    Slurm,
    Torchrun,  ///< Or whatever else sets RANK and WORLD_SIZE.
  };

  /// The innermost of those that enclose this process. It never throws.
  static Launcher find();

  /// Throws unless the rank is one of the job's.
  int checked_rank() const;
  bool one_host() const { return local_ranks == ranks; }

  /// Where rank 0 runs, or empty if the launcher does not say.
  std::string first_host() const;

  /// The nearest ancestor that has no rank, which passes over wrapper scripts.
  int process() const;

  /// Whether the launcher had this variable when it was started itself.
  bool inherited(std::string_view name) const;

  Kind kind = Kind::None;
  const char* rank_variable = "";
  int ranks = 1;
  int local_ranks = 1;      ///< As far as they are known.
  bool lacks_size = false;  ///< It has several ranks, but the variable that counts them is wrong or missing.
};

/// Nothing unless the variable holds a whole number from 0 on.
std::optional<int> number_in_variable(const char* name);

}  // namespace hetu
