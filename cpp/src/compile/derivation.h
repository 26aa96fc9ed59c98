// What tells whether hoisted steps of two plans compute the same.
#pragma once

#include "backend/backend.h"
#include "graph/basic_primitives.h"

namespace hetu {

struct CompileOptions;
struct Schedule;

/// All that decides the results of a step before `Plan::first_step`. It names no buffer and no address.
struct Derivation {
  struct Operand {
    enum class Source : uint8_t { Step, State, Constant };

    View view;
    Source source = Source::Step;  ///< Says what counts of the following.
    StateKey key;
    int64_t constant = 0;
    size_t step = 0;  ///< The last to write its buffer, as which of its outputs.
    size_t output = 0;

    bool operator==(const Operand& other) const;
  };

  bool operator==(const Derivation& other) const;
  size_t hash() const;

  const Primitive* primitive = nullptr;
  Attributes attributes;
  std::shared_ptr<const Program> program;
  Device device;
  int threads = 1;
  bool tf32 = false;
  std::vector<Operand> inputs;  ///< Then the earlier content of each buffer that it writes only in part.
  std::vector<View> outputs;
};

/// One for each hoisted task, once all passes have run.
std::vector<Derivation> derivations_of(const Schedule& schedule, const CompileOptions& options);

}  // namespace hetu
