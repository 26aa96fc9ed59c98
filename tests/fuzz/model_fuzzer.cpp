// A model file, which is loaded and, if its values are small, run. It brings its feeds along, as tensors "feed.N".
#include <algorithm>
#include <sstream>

#include "fuzzer.h"
#include "hetu/hetu.h"
#include "model/graph_records.h"
#include "model/model_file.h"
#include "mutation.h"

namespace hetu::fuzz {
namespace {

using Nodes = std::vector<Node>;
using Attribute = NodeArguments::mapped_type;

constexpr int64_t kMostElements = 4096;
constexpr size_t kArenaBytes = 4 << 20;

std::string feed_name(size_t input) { return message("feed.{}", input); }

std::string exported(const Nodes& inputs, const Nodes& outputs, const std::vector<Shape>& shapes,
                     const Executor* trained = nullptr) {
  const std::filesystem::path path = scratch_folder() / "seed";
  if (trained != nullptr) export_model(*trained, path, inputs, outputs, TableFormat::Int8);
  else export_model(Executor(outputs, {.seed = 1}), path, inputs, outputs);
  auto [tensors, metadata] = load_tensors(path);
  for (size_t i = 0; i < shapes.size(); ++i) tensors[feed_name(i)] = Choices(0).tensor(shapes[i], DType::Float32);
  save_tensors(path, tensors, metadata);
  return read_file(path);
}

std::vector<Optimizer> optimizers() {
  return {SGDOptimizer(std::make_shared<StepScheduler>(0.1, 2)),
          MomentumOptimizer(std::make_shared<MultiStepScheduler>(0.1, std::vector<int64_t>{1, 2})),
          AdaGradOptimizer(std::make_shared<ExponentialScheduler>(0.1)),
          RowWiseAdaGradOptimizer(std::make_shared<ReduceOnPlateauScheduler>(0.1)),
          AdamWOptimizer(std::make_shared<CosineScheduler>(0.1, 5, 1))};
}

/// A record of each operator that files hold, with attributes of the right kinds.
std::vector<GraphRecord>& released_records() {
  static std::vector<GraphRecord> records = [] {
    std::vector<GraphRecord> all;
    std::istringstream lines(read_file(HETU_TESTS_FOLDER "/py/released_operators.txt"));
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      GraphRecord& record = all.emplace_back();
      words >> record.op;
      for (std::string word; words >> word;) {
        Attribute& value = record.attributes[word.substr(0, word.find_first_of(".["))];
        if (word.ends_with('.')) value = 0.0;
        if (word.ends_with(']')) value = Shape{};
      }
    }
    check(!all.empty(), "the list of operators is missing");
    return all;
  }();
  return records;
}

void redraw(Attribute& value, Choices& choices) {
  if (auto* list = std::get_if<Shape>(&value)) {
    if (!list->empty() && !choices.one_in(4)) choices.among(*list) = choices.integer();
    else *list = Shape::filled(static_cast<int>(choices.one_in(2) ? 2 : choices.below(5)), choices.one_in(3) ? 0 : 1);
  } else if (std::holds_alternative<double>(value)) {
    value = choices.number();
  } else {
    value = choices.one_in(2) ? static_cast<int64_t>(choices.below(2)) : choices.integer();
  }
}

/// Adds an operator as an output. Most draws do not fit it, so it tries some until its constructor takes one.
void add_operator(GraphRecords& graph, Choices& choices) {
  const GraphRecord& pattern = choices.among(released_records());
  GraphRecords alone{graph.version,
                     std::vector<GraphRecord>(5, {.op = "input", .attributes = {{"dtype", -1}}}),
                     {{0}, {1}, {2}, {3}, {4}},
                     {{5}}};
  GraphRecord& record = alone.records.emplace_back();
  for (int attempt = 0; attempt < 12; ++attempt) {
    record = pattern;
    record.inputs.resize(choices.one_in(4) ? choices.below(6) : 1 + choices.below(3));
    for (auto& [name, value] : record.attributes) redraw(value, choices);
    try {
      rebuild_graph(alone, "a trial");
      break;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the last draw stays, whatever it is
    }
  }
  for (Reference& input : record.inputs) input.record = choices.below(graph.records.size());
  graph.outputs.push_back({graph.records.size()});
  graph.records.push_back(record);
}

/// Adds the gradient of the last record for one of its inputs as an output.
void add_gradient(GraphRecords& graph, Choices& choices) {
  const size_t last = graph.records.size() - 1;
  if (graph.records[last].inputs.empty()) return;
  const Reference target = choices.among(graph.records[last].inputs);
  graph.records.push_back({"gradients", {{last}, {last}, target}, {{"targets", 1}, {"stops", 0}}});
  graph.outputs.push_back({last + 1, 1});
}

void change_graph(GraphRecords& graph, Choices& choices) {
  if (graph.records.empty()) return;
  GraphRecord& record =
      graph.records[graph.records.size() - 1 - choices.below(1 + choices.below(graph.records.size()))];
  const Reference any{choices.below(graph.records.size()), choices.one_in(8) ? choices.below(3) : 0};
  const size_t kind = choices.below(16);
  if (kind < 6 && !record.attributes.empty()) redraw(choices.among(record.attributes).second, choices);
  else if (kind < 6 && !record.numbers.empty()) choices.among(record.numbers) = choices.number();
  else if (kind == 6 && !record.inputs.empty())
    graph.outputs.push_back(std::exchange(choices.among(record.inputs), any));
  else if (kind == 7) record.inputs.resize(choices.below(6), any);
  else if (kind == 8) record.op = choices.among(released_records()).op;
  else if (kind == 9 && record.random) record.random = choices.integer();
  else if (kind == 10) graph.outputs.push_back(any);
  else if (kind == 11 || kind == 12) add_gradient(graph, choices);
  else if (kind == 13) graph.version = 1;
  else add_operator(graph, choices);
}

void change_model(Content& content, Choices& choices) {
  const auto entry = content.tensors.find(std::string(kGraphTensor));
  if (entry == content.tensors.end() || choices.one_in(3)) return change_content(content, choices);
  GraphRecords graph = records_from_json(bytes_of(entry->second));
  change_graph(graph, choices);
  entry->second = tensor_of(to_json(graph));
}

/// A valid graph may ask for any memory and time, which is no fault.
bool is_cheap(std::string_view json, const std::vector<Model::Input>& feeds) {
  GraphRecords records = records_from_json(json);
  for (size_t i = 0; i < records.inputs.size(); ++i) {
    records.records.at(records.inputs[i].record).attributes["shape"] = std::get<Tensor>(feeds.at(i)).shape();
  }
  return std::ranges::all_of(rebuild_graph(records, "the model").nodes, [&](const Node& node) {
    const std::optional<TensorType> type = node.defined() ? node.type() : std::nullopt;
    if (!type) return true;
    Shape extents = type->shape;
    if (extents.rank() == 2 && extents[0] < 0) extents[0] = 1;  // as of a dynamic table
    std::ranges::replace(extents, 0, 1);
    return extents.elements() <= kMostElements;
  });
}

[[noreturn]] void give_up() { fail(ErrorKind::Timeout, "the run is long"); }

}  // namespace

std::vector<std::string> seeds() {
  const Node x = placeholder("x");
  const Node y = placeholder("y");
  const Node w = init::he_normal({2, 2}, {"w"});
  const Node scale = init::ones({2}, {"scale"});
  std::vector<std::string> files;
  // Operators are added to these.
  for (const Shape& shape : {Shape{2}, Shape{2, 2}, Shape{2, 2, 2}, Shape{2, 2, 2, 2}}) {
    files.push_back(exported({x, y}, {x, y}, {shape, shape}));
    files.push_back(exported({x, y}, {x, y, scale}, {shape, shape.slice(1)}));
  }
  const Node hidden = batch_normalization_op(embedding_lookup_op(w, x), scale, scale);
  const Node loss = reduce_sum_op(dropout_op(hidden, 0.5), {0, 1});
  for (const Optimizer& optimizer : optimizers())
    files.push_back(exported({x}, {loss, optimizer.minimize(loss)}, {{3}}));
  const Node train = AdamOptimizer().minimize(loss, {}, StepOptions{1, 2, {{{w}, 0.1}}});
  files.push_back(exported({x}, {train, gradient_norm(train)}, {{3}}));

  const Node keys = cast_op(x, DType::Int64);
  const Node rows =
      embedding_lookup_op(dynamic_table("dynamic", scale, {.max_rows = 8}), keys) + embedding_lookup_op(w, keys);
  const Node update = AdaGradOptimizer().minimize(reduce_sum_op(rows, {0, 1}));
  Executor trained({update}, {.seed = 1});
  trained.run(Executor::kDefaultGroup, {{x, Tensor::full({3}, 1)}});
  files.push_back(exported({x}, {rows}, {{3}}, &trained));
  files.push_back(exported({x}, {rows, update}, {{3}}));

  const auto halve = [&](const Nodes& values) {
    return cond(y, [&] { return Nodes{values[0] / 2}; }, [&] { return Nodes{values[0] - 1}; });
  };
  const Nodes halved = while_loop([](const Nodes& values) { return greater_op(values[0], 1); }, halve, {x + 5});
  files.push_back(exported({x, y}, {halved[0], fill_op(scale, 2)}, {{1}, {1}}));
  const Node chosen = halve({x})[0];
  files.push_back(exported({x, y}, gradients(chosen, {x}), {{2}, {1}}));
  return files;
}

void try_input(std::string_view bytes) {
  const std::filesystem::path path = write_scratch("input", bytes);
  Model model = load_model(path, {.memory_limit = kArenaBytes});
  StateDict tensors = load_tensors(path).first;
  std::vector<Model::Input> feeds;
  while (feeds.size() < model.input_names().size()) {
    feeds.emplace_back(tensors.try_emplace(feed_name(feeds.size()), Tensor::full({2, 2}, 1)).first->second);
  }
  if (!is_cheap(bytes_of(tensors.at(std::string(kGraphTensor))), feeds)) return;
  if (!model.has_optimizer()) {
    model(feeds, give_up);
    return;
  }
  model.train(feeds, give_up);
  model.step_schedules(1);
}

}  // namespace hetu::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return hetu::fuzz::mutate_file({data, most}, size, seed, hetu::fuzz::change_model);
}
