#include "runtime/namesakes.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <unordered_map>

#include "io/checksum.h"
#include "ops/variable.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

/// The words of a note. Each is a digest that also covers the stem and the shape. The first two outlast changes
/// elsewhere in the graph, so one of those that is unique and unchanged settles who a variable is.
enum Clue : uint8_t {
  kDepth,     ///< The count of layers before its first use.
  kUpstream,  ///< The operators and inputs that lead to that use.
  kPosition,  ///< Its place in the whole forward graph.
  kDeclared,  ///< Its place among its namesakes when they were declared, which a layer's are before they are used.
  kCalled,    ///< What the program calls it and the models around it, and does not call all of its namesakes.
  kFetched,   ///< The place of its output, among outputs that differ only in their namesakes.
  kClues,
};

using Clues = std::array<std::string, kClues>;

uint64_t digest_of(std::initializer_list<uint64_t> words, std::string_view text = "") {
  return Checksum().add(words.begin(), words.size() * sizeof(uint64_t)).add(text.data(), text.size()).value;
}

uint64_t digest_of_shape(const NodeData& variable) {
  return digest_of({}, message("{}", variable.states[0].type.value_or(TensorType{}).shape));
}

/// What is known of a node of the forward graph.
struct Lineage {
  uint64_t position = 0;
  uint64_t depth = 0;
  uint64_t upstream = 0;
  bool only_weights = false;           ///< It reads no data, like a penalty.
  const NodeData* variable = nullptr;  ///< The one that it is, or is a function of alone.
};

struct ForwardGraph {
  explicit ForwardGraph(const std::vector<Node>& order) {
    for (const Node& node : order) {
      const OperatorTraits& traits = node.data().op.traits;
      const auto is_forward = [&](const Node& input) { return nodes.contains(input.id()); };
      if (!traits.differentiates && !traits.optimizes && std::ranges::all_of(node.inputs(), is_forward))
        add(node.data());
    }
  }

  void add(const NodeData& node) {
    Lineage own{.position = nodes.size(), .only_weights = !node.inputs.empty()};
    own.upstream =
        is_variable(node) ? digest_of_shape(node) : digest_of({digest_of({}, node.op.name)}, node.given_name);
    whole = digest_of({whole, own.upstream});
    for (const Node& input : node.inputs) {
      const Lineage& before = nodes.at(input.id());
      own.depth = std::max(own.depth, before.depth);
      own.upstream = digest_of({own.upstream, before.upstream});
      own.only_weights &= before.only_weights;
      if (node.inputs.size() == 1) own.variable = before.variable;
      whole = digest_of({whole, before.position});
    }
    if (is_variable(node)) {
      own.variable = &node;
      own.only_weights = is_constant(node) || node.states[0].role == StateSpec::Role::Trainable;
    }
    bool is_layer = false;
    for (size_t i = 0; node.inputs.size() > 1 && !own.only_weights && i < node.inputs.size(); ++i) {
      const NodeData* variable = nodes.at(node.inputs[i].id()).variable;
      if (variable == nullptr || is_constant(*variable)) continue;
      const std::pair use(own.depth, digest_of({own.upstream, i}));
      auto& first = first_uses.try_emplace(variable->id, use).first->second;
      first = std::min(first, use);
      is_layer = true;
    }
    own.depth += is_layer ? 1 : 0;
    nodes[node.id] = own;
  }

  std::unordered_map<int64_t, Lineage> nodes;
  std::unordered_map<int64_t, std::pair<uint64_t, uint64_t>> first_uses;  ///< The depth, and what is upstream.
  uint64_t whole = 0;
};

/// Namesakes of one stem and shape.
using NamesakeGroup = std::vector<const NodeData*>;

/// A digest for each, by its id.
using Digests = std::unordered_map<int64_t, uint64_t>;

void add_identifiers(const NamesakeGroup& peers, Digests& digests) {
  std::map<std::string, std::set<int64_t>> bearers;
  for (const NodeData* variable : peers) {
    for (const std::string& identifier : identifiers_of(*variable)) bearers[identifier].insert(variable->id);
  }
  for (const auto& [identifier, ids] : bearers) {
    if (ids.size() == peers.size()) continue;
    for (const int64_t id : ids) digests[id] = digest_of({digests[id]}, identifier);
  }
}

/// Twins are namesakes whose first uses look alike. They are ranked by the first kind of output of which each has one
/// that reads no other twin.
Digests fetch_ranks(const std::vector<Node>& outputs, const ForwardGraph& graph, const Digests& groups) {
  Digests families;
  std::map<uint64_t, size_t> sizes;
  for (const auto& [id, use] : graph.first_uses) {
    if (groups.contains(id)) ++sizes[families[id] = digest_of({groups.at(id), use.first, use.second})];
  }
  std::erase_if(families, [&](const auto& item) { return sizes[item.second] == 1; });

  Digests ranks;
  std::map<std::pair<uint64_t, uint64_t>, std::vector<int64_t>> fetched;  // by family and kind of output
  for (const Node& output : outputs) {
    if (families.empty() || !graph.nodes.contains(output.id())) continue;
    const uint64_t kind = digest_of({graph.nodes.at(output.id()).depth}, output.data().op.name);
    std::map<uint64_t, std::vector<int64_t>> read;
    for (const Node& node : topological_order({output})) {
      if (families.contains(node.id())) read[families.at(node.id())].push_back(node.id());
    }
    for (const auto& [family, ids] : read) {
      std::vector<int64_t>& order = fetched[{family, kind}];
      if (ids.size() > 1 || std::ranges::count(order, ids.front()) > 0) continue;
      order.push_back(ids.front());
      for (size_t rank = 0; order.size() == sizes[family] && rank < order.size(); ++rank)
        ranks.try_emplace(order[rank], digest_of({kind, graph.first_uses.at(order[rank]).first, rank}));
    }
  }
  return ranks;
}

struct Comparison {
  std::string name;
  Clues saved;
  Clues own;
};

Clues clues_in(const std::string& note) {
  Clues clues;
  std::istringstream words(note);
  for (std::string& clue : clues) words >> clue;
  return clues;
}

/// Those who have each other's clue: every one that is left has gained a clue that another has lost, and the reverse.
std::vector<Comparison> traded(std::vector<Comparison> suspects, size_t clue) {
  std::erase_if(suspects, [&](const Comparison& each) { return each.saved[clue] == each.own[clue]; });
  for (size_t cleared = 1; cleared > 0;) {
    std::set<std::string> lost;
    std::set<std::string> gained;
    for (const Comparison& each : suspects) {
      lost.insert(each.saved[clue]);
      gained.insert(each.own[clue]);
    }
    cleared = std::erase_if(suspects, [&](const Comparison& each) {
      return !lost.contains(each.own[clue]) || !gained.contains(each.saved[clue]);
    });
  }
  return suspects;
}

}  // namespace

void set_identifiers(const Node& variable, std::vector<std::string> identifiers) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  identify(const_cast<NodeData&>(variable.data()), std::move(identifiers));
}

Metadata describe_uses(const std::vector<Node>& outputs, const std::vector<Namesake>& namesakes) {
  if (namesakes.empty()) return {};
  ForwardGraph graph(topological_order(outputs));
  Digests groups;
  std::map<uint64_t, NamesakeGroup> peers;
  std::map<uint64_t, std::vector<int64_t>> declared;
  for (const Namesake& each : namesakes) {
    const NodeData& variable = each.variable.data();
    const uint64_t group = groups[variable.id] = digest_of({digest_of_shape(variable)}, each.stem);
    peers[group].push_back(&variable);
    declared[group].push_back(declared_as(variable));
  }
  for (auto& [group, ids] : declared) std::ranges::sort(ids);
  Digests called;
  for (const auto& [group, variables] : peers) add_identifiers(variables, called);
  Digests fetched = fetch_ranks(outputs, graph, groups);

  Metadata notes;
  for (const Namesake& each : namesakes) {
    const uint64_t group = groups[each.variable.id()];
    const std::vector<int64_t>& ids = declared[group];
    const auto rank = std::ranges::lower_bound(ids, declared_as(each.variable.data())) - ids.begin();
    const auto [depth, upstream] = graph.first_uses[each.variable.id()];
    notes[std::string(kUsePrefix) + each.name] =
        message("{} {} {} {} {} {}", digest_of({group, depth}), digest_of({group, upstream}),
                digest_of({group, graph.whole, graph.nodes[each.variable.id()].position}),
                digest_of({group, ids.size(), static_cast<uint64_t>(rank)}),
                digest_of({group, called[each.variable.id()]}), digest_of({group, fetched[each.variable.id()]}));
  }
  return notes;
}

Metadata uses_in(const State& state) { return state.store().uses(); }

void refuse_shifted(const Metadata& saved, const Metadata& own, const std::string& source) {
  const auto names_by_upstream = [](const Metadata& notes) {
    std::map<std::string, std::vector<std::string>> names;
    for (const auto& [key, note] : notes) {
      if (key.starts_with(kUsePrefix)) names[clues_in(note)[kUpstream]].push_back(key.substr(kUsePrefix.size()));
    }
    return names;
  };
  auto before = names_by_upstream(saved);
  for (const auto& [upstream, names] : names_by_upstream(own)) {
    if (names.size() != 1 || before[upstream].size() != 1) continue;
    require(names == before[upstream], ErrorKind::Value,
            "{}: \"{}\" reads what \"{}\" did in the program that saved them, so it would get the wrong values. Only "
            "their order tells variables with equal names apart: make new ones last, or give them distinct names",
            source, names.front(), before[upstream].front());
  }
}

void refuse_swapped(const Metadata& saved, const Metadata& own, const std::string& source) {
  std::vector<Comparison> suspects;
  std::map<std::pair<Clue, std::string>, int> counts;
  for (const auto& [key, note] : own) {
    if (!key.starts_with(kUsePrefix) || !saved.contains(key)) continue;
    suspects.push_back({key.substr(kUsePrefix.size()), clues_in(saved.at(key)), clues_in(note)});
    for (const Clue clue : {kDepth, kUpstream, kCalled}) {
      ++counts[{clue, suspects.back().saved[clue]}];
      ++counts[{clue, suspects.back().own[clue]}];
    }
  }
  const auto clear_by = [&](Clue clue) {
    std::erase_if(suspects, [&](const Comparison& each) {
      return each.saved[clue] == each.own[clue] && counts[{clue, each.own[clue]}] == 2;
    });
  };
  clear_by(kDepth);
  clear_by(kUpstream);
  for (size_t clue = 0; clue < kClues; ++clue) {
    // Those that the program still calls the same may be fetched in any order.
    if (clue == kFetched) clear_by(kCalled);
    const std::vector<Comparison> swapped = traded(suspects, clue);
    if (swapped.empty()) continue;
    const auto partner = std::ranges::find_if(
        swapped, [&](const Comparison& each) { return each.saved[clue] == swapped.front().own[clue]; });
    fail(ErrorKind::Value,
         "{}: \"{}\" has the place in this program that \"{}\" had in the one that saved them, so it would get the "
         "wrong values. Only their order tells variables with equal names apart: build, call and list them in the "
         "order of the save, or give them distinct names",
         source, swapped.front().name, partner->name);
  }
}

}  // namespace hetu
