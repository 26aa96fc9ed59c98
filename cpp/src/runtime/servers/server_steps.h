#pragma once

// One plan's part in the traffic with the servers.

#include "graph/specialise.h"
#include "hetu/runtime/executor.h"
#include "runtime/servers/id_forecast.h"
#include "runtime/servers/served_variables.h"
#include "runtime/tables/host_calls.h"

namespace hetu {

class FetchList;

/// Turns the graph's reads of served variables into calls of the host, which pull. A table's distinct rows arrive as a
/// small table, which its lookups then read. Gradients become further results, which are pushed only once the run has
/// succeeded. It must last as long as the plan.
class ServerSteps {
 public:
  /// Rewrites the context's graph, and adds to `forms`. Runs with one `reader` can use what the others have prefetched.
  ServerSteps(const LoweringContext& context, std::vector<FetchForm>& forms, VariableStore& store, const void* reader);
  ServerSteps(const ServerSteps&) = delete;
  ServerSteps& operator=(const ServerSteps&) = delete;
  ~ServerSteps();

  /// Call it before a run of `list`. `upcoming` is what its caller knows of the feeds of the run after that.
  void look_ahead(FetchList& list, std::span<const Feed> upcoming) const;

  /// Takes its own results off the end.
  void push(std::vector<Result>& results) const;

 private:
  /// The distinct ids of a table's lookups, and the place among those of each id that they were given.
  struct Numbering {
    std::vector<Tensor> inputs;  ///< What it was made from.
    Tensor ids;
    std::vector<int64_t> counts;
    std::vector<int64_t> numbers;
  };
  struct Pull {
    bool is_whole() const { return paddings.empty(); }
    /// Those of each lookup are its ids, and the count of unused ones at their end.
    Numbering number(std::span<const Tensor> inputs) const;

    ServerLink::Variable* variable;
    std::vector<std::optional<int64_t>> paddings;  ///< Of each lookup.
    std::unique_ptr<IdForecast> forecast;
    // Under the mutex.
    mutable std::optional<Numbering> upcoming;
    mutable std::optional<Numbering> expected;
  };
  /// A dynamic table's rows in this run, with the key and the count of each. Only while the graph lasts.
  struct Pulled {
    Value rows;
    Value keys;
    Value counts;
  };
  /// Places among the results.
  struct Push {
    ServerLink::Variable* variable;
    std::vector<size_t> gradient;  ///< As `terms_of` gives it.
    size_t rate;
    size_t count;
    Decay decay;
    bool accumulates;
    std::optional<size_t> counts;
    std::optional<size_t> ends;
    std::optional<size_t> factor;
  };
  using PulledTables = std::map<const ServerLink::Variable*, Pulled>;

  // In server_pulls.cpp.
  ServerLink::Variable* variable_behind(Value value) const;
  ServerLink::Variable* table_searched_by(const Instruction& instruction) const;
  PulledTables replace_reads(Graph& graph);
  Values emit_wave(Graph& graph, const Wave& wave, PulledTables& pulled);
  void pull(size_t wave, std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

  // In server_pushes.cpp.
  void refuse_assignments(const Graph& graph) const;
  static Values terms_of(Value gradient, const ServerLink::Variable& variable, const PulledTables& pulled);
  void replace_norms(Graph& graph, const PulledTables& pulled);
  double squares_of(const ServerLink::Variable& variable, std::span<const Tensor> terms, bool accumulates) const;
  void replace_pushes(Graph& graph, std::vector<FetchForm>& forms, const PulledTables& pulled);
  const Push* push_of(const ServerLink::Variable* variable) const;

  VariableStore& store_;
  ServedVariables& served_;
  const void* reader_;
  size_t fetches_;
  bool clears_unused_rows_;  // which only a search for NaN reads
  HostCalls calls_;
  std::vector<std::vector<Pull>> waves_;  // A later one has ids that depend on an earlier one.
  std::vector<Push> pushes_;
  mutable std::mutex mutex_;
  std::unique_ptr<RunContext> forecasts_;
  std::set<size_t> forecast_slots_;
};

}  // namespace hetu
