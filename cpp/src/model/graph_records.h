// A graph as a list of applications of operators, which is how files hold it: see docs/model-files.md.
#pragma once

#include <functional>
#include <map>

#include "graph/operator.h"
#include "hetu/graph/reading.h"
#include "hetu/train/schedules.h"

namespace hetu {

/// One of the values that an earlier record made.
struct Reference {
  size_t record = 0;
  size_t output = 0;
};

struct GraphRecord {
  std::string op;
  std::vector<Reference> inputs;
  NodeArguments attributes;
  std::vector<std::string> computed;  ///< The attributes that the last inputs give.
  std::string name;                   ///< Of an input or a variable; the kind of an optimizer or a schedule.
  std::vector<double> numbers;        ///< A schedule's state, then its arguments.

  // These two tie it to an executor, and are unset in a graph without weights.
  std::vector<std::string> states;  ///< A tensor's name for each of its `states_of`; empty while that has no type.
  std::optional<int64_t> random;    ///< The number that keys its random values.
};

inline constexpr int64_t kGraphVersion = 2;

struct GraphRecords {
  int64_t version = kGraphVersion;
  std::vector<GraphRecord> records;
  std::vector<Reference> inputs;
  std::vector<Reference> outputs;
};

/// Records, and the nodes that they stand for.
struct RecordedGraph : GraphRecords {
  std::vector<Node> nodes;  ///< For each record; undefined for marks, schedules and groups.
};

/// What `outputs` need, cut at `inputs`. Throws if that cannot be rebuilt.
RecordedGraph record_graph(const std::vector<Node>& inputs, const std::vector<Node>& outputs);

struct RebuiltGraph {
  std::vector<Node> inputs;
  std::vector<Node> outputs;
  std::vector<Node> nodes;  ///< As those of a `RecordedGraph`.
  std::vector<std::shared_ptr<Scheduler>> schedules;
};

/// Gives the tensor that is to be a variable's memory, or an undefined one for zeros.
using VariableValues = std::function<Tensor(const GraphRecord& record, const TensorType& type)>;

/// For a graph that is made anew within one program.
struct Substitutes {
  std::map<size_t, Node> leaves;    ///< What stands for some records of inputs and variables.
  std::span<const Node> originals;  ///< The nodes of a `RecordedGraph`, whose sites the new ones keep.
};

/// Makes each node as a program would, so that records, which may come from anywhere, pass the same
/// checks. A node's site is `source`, with the number of its record as the line.
RebuiltGraph rebuild_graph(const GraphRecords& graph, std::string_view source, const VariableValues& values = {},
                           const Substitutes& substitutes = {});

/// `outputs` made anew, with other nodes for some of their inputs and variables, by id. They share all the others.
std::vector<Node> with_replacements(const std::vector<Node>& outputs, const std::map<int64_t, Node>& replacements);

/// The states of a record's node. Those of a training node go on with the sums that it accumulates.
std::vector<std::pair<StateKey, const StateSpec*>> states_of(const Node& node);

std::string to_json(const GraphRecords& graph);
GraphRecords records_from_json(std::string_view text);

/// Throws if no graph's JSON can be that long.
void require_graph_size(size_t bytes);

/// Branches and loops nest no deeper than this.
inline constexpr int kMaxSavedNesting = 200;

}  // namespace hetu
