#pragma once

// One plan's use of the dynamic tables that this process holds.

#include "graph/specialise.h"
#include "runtime/tables/host_calls.h"
#include "runtime/variable_store.h"

namespace hetu {

/// Turns the graph's `kFindRows` into calls of the host, after which ordinary kernels read and update the rows. It must
/// last as long as the plan.
class TableSteps {
 public:
  /// Null if the graph has no such lookup.
  static std::shared_ptr<const TableSteps> rewrite(Graph& graph, VariableStore& store);

  /// Lets a run admit keys. Unless it commits, the tables are as they were once this is gone.
  class Transaction {
   public:
    explicit Transaction(const TableSteps* steps);
    Transaction(const Transaction&) = delete;
    Transaction& operator=(const Transaction&) = delete;
    ~Transaction();

    void commit();

   private:
    const TableSteps* steps_;
  };

  TableSteps(Graph& graph, VariableStore& store);

 private:
  struct Trained {
    std::shared_ptr<DynamicTable> table;
    int64_t keys = 0;
    std::optional<StateKey> runs;  ///< Counts those of a step that is not over, if it takes several.
  };
  struct Lookup {
    size_t place;  ///< In its wave.
    std::optional<int64_t> padding;
  };
  struct Search {
    std::shared_ptr<DynamicTable> table;
    bool trains;
    std::vector<Lookup> lookups;
  };

  void find_trained(const Graph& graph);
  Values emit_wave(Graph& graph, const Wave& wave);
  static void search(const Search& search, std::span<const Tensor> inputs, std::span<const Tensor> outputs);

  VariableStore& store_;
  std::vector<Trained> trained_;
  int64_t trained_keys_ = 0;
  HostCalls calls_;
};

/// Throws unless the graph touches the tensors of dynamic tables only at the rows that their lookups have found.
void refuse_whole_tables(const Graph& graph, std::span<const FetchForm> forms);

}  // namespace hetu
