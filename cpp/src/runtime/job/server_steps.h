// One plan's part in the traffic with the servers.
#pragma once

#include "graph/specialise.h"
#include "hetu/runtime/executor.h"
#include "runtime/job/served_variables.h"

namespace hetu {

/// Turns the graph's reads of served variables into calls of the host, which pull. Gradients become further results,
/// which are pushed only once the run has succeeded. It must last as long as the plan.
class ServerSteps {
 public:
  /// The runs that can use what one another have prefetched.
  struct Reader {
    const void* identity;

    /// What the next run will be fed in a slot, if that is known.
    std::function<Tensor(size_t slot)> upcoming;
  };

  /// Rewrites the context's graph, and adds to `forms`.
  ServerSteps(const LoweringContext& context, std::vector<FetchForm>& forms, ServedVariables& served, Reader reader);
  ServerSteps(const ServerSteps&) = delete;
  ServerSteps& operator=(const ServerSteps&) = delete;

  /// Takes its own results off the end.
  void push(std::vector<Result>& results) const;

 private:
  /// A lookup whose ids are a feed, checked as `kCheckIds` does with `check`.
  struct IdSource {
    size_t slot;
    Attributes check;
  };

  struct Pull {
    ServerLink::Variable* variable;
    bool whole;
    std::vector<Instruction*> replaced;  ///< Its lookups, or its states. Only while the graph lasts.
    std::vector<IdSource> sources;       ///< Of each lookup, or of none.
  };

  /// The pulls that travel together. A later wave has ids that depend on an earlier one.
  struct Wave {
    std::vector<Pull> pulls;
    Node call;
  };

  struct Push {
    ServerLink::Variable* variable;
    std::optional<size_t> ids;  ///< These count among the results.
    size_t gradient;
    size_t rate;
    size_t count;
    Decay decay;
    std::optional<size_t> weight;
  };

  ServerLink::Variable* variable_behind(Value value) const;
  void refuse_assignments(const Graph& graph) const;
  void replace_pushes(Graph& graph, std::vector<FetchForm>& forms);
  std::vector<size_t> sort_into_waves(Graph& graph);
  void replace_reads(Graph& graph);
  void emit_wave(Graph& graph, size_t number, std::vector<Value>& replacements);
  void pull(size_t wave, std::span<const Tensor> ids, std::span<const Tensor> outputs) const;
  void forecast(std::span<const ServerLink::Read> reads) const;
  Tensor upcoming_ids(const Pull& pull) const;
  bool moves_only_its_rows(const ServerLink::Variable* variable) const;

  ServedVariables& served_;
  Reader reader_;
  size_t fetches_;
  std::vector<Wave> waves_;
  std::vector<Push> pushes_;
};

}  // namespace hetu
