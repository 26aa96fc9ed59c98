#include "hetu/runtime/executor.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "bindings.h"
#include "callbacks.h"
#include "hetu/runtime/explain.h"
#include "signals.h"

namespace hetu::python {
namespace {

using Feeds = std::vector<std::pair<Node, std::variant<Tensor, CsrMatrix>>>;
using Fetched = std::optional<std::variant<Tensor, IndexedSlices>>;

std::vector<Feed> feeds_of(const Feeds& pairs) {
  std::vector<Feed> feeds;
  feeds.reserve(pairs.size());
  for (const auto& [node, value] : pairs) feeds.push_back({node, value});
  return feeds;
}

std::vector<Fetched> fetched_of(std::vector<Result> results) {
  std::vector<Fetched> fetched;
  for (Result& result : results) {
    Fetched& item = fetched.emplace_back();
    if (result.slices) item = std::move(*result.slices);
    else if (result.tensor.defined()) item = std::move(result.tensor);
  }
  return fetched;
}

std::vector<Fetched> run(Executor& executor, std::string_view group, const Feeds& feeds, std::vector<Node> fetches,
                         std::optional<bool> training, bool results_on_host, const std::optional<nb::bytes>& bookmark,
                         const Feeds& upcoming) {
  const std::string_view bytes = bookmark ? std::string_view(bookmark->c_str(), bookmark->size()) : "";
  const nb::gil_scoped_release released;
  return fetched_of(executor.run(group, feeds_of(feeds),
                                 {training,
                                  results_on_host,
                                  std::move(fetches),
                                  run_signal_handlers,
                                  bookmark.has_value(),
                                  bytes,
                                  {},
                                  feeds_of(upcoming)}));
}

std::vector<std::vector<Fetched>> run_pipeline(Executor& executor, std::string_view group,
                                               const std::vector<Feeds>& lists, std::vector<Node> fetches,
                                               std::optional<bool> training, bool results_on_host) {
  std::vector<std::vector<Feed>> feeds(lists.size());
  std::ranges::transform(lists, feeds.begin(), feeds_of);
  std::vector<std::vector<Fetched>> fetched(lists.size());
  std::ranges::transform(
      executor.run_pipeline(group, feeds, {training, results_on_host, std::move(fetches), run_signal_handlers}),
      fetched.begin(), fetched_of);
  return fetched;
}

using PlannedFeeds = std::vector<std::pair<Node, std::variant<Tensor, CsrMatrix, std::pair<DType, Shape>>>>;

Explanation explain_nodes(const std::vector<Node>& nodes, const PlannedFeeds& pairs, int ranks, int rank,
                          const std::string& group, std::optional<Device> device, const Distribution& distribution,
                          bool optimize, bool tf32, const Precision& precision,
                          const std::vector<std::string>& disabled_passes, std::optional<size_t> memory_limit) {
  std::vector<PlannedFeed> feeds;
  for (const auto& [node, value] : pairs) {
    if (const auto* type = std::get_if<2>(&value)) feeds.push_back({node, TensorType{type->first, type->second}});
    else if (const auto* tensor = std::get_if<Tensor>(&value)) feeds.push_back({node, *tensor});
    else feeds.push_back({node, std::get<CsrMatrix>(value)});
  }
  return explain(nodes, feeds,
                 {.device = device,
                  .optimize = optimize,
                  .tf32 = tf32,
                  .precision = precision,
                  .disabled_passes = disabled_passes,
                  .memory_limit = memory_limit,
                  .distribution = distribution},
                 {ranks, group, rank});
}

void bind_explanation(nb::module_& module) {
  using nb::arg;
  using Cost = Explanation::Cost;
  nb::class_<Cost>(module, "StepCost", "Of one step of a plan, or of all that have the same primitive and kernel.")
      .def_ro("primitive", &Cost::primitive)
      .def_ro("kernel", &Cost::kernel)
      .def_ro("steps", &Cost::steps)
      .def_ro("bytes", &Cost::bytes, "Read and written.")
      .def_ro("cast_bytes", &Cost::cast_bytes, "The part of those that only converts between dtypes.")
      .def_ro("flops", &Cost::flops);
  nb::class_<Explanation>(module, "Explanation", "What a run would do. Print it to see the steps.")
      .def_ro("steps", &Explanation::steps, "One line for each step, in order.")
      .def_ro("costs", &Explanation::costs, "The kernel, bytes and FLOPs of each step.")
      .def_ro("totals", &Explanation::totals, "Those by primitive and kernel, with the most bytes first.")
      .def_ro("fallbacks", &Explanation::fallbacks, "The steps that do not get a GPU library's kernel, and why.")
      .def_ro("arena_bytes", &Explanation::arena_bytes, "The memory that holds all intermediate values.")
      .def_ro("peak_bytes", &Explanation::peak_bytes, "The arena, and the state, feeds and results that a run uses.")
      .def_ro("bytes_moved", &Explanation::bytes_moved, "What the steps read and write.")
      .def_ro("cast_bytes", &Explanation::cast_bytes, "The part of that which only converts between dtypes.")
      .def_ro("bytes_sent", &Explanation::bytes_sent, "By this process to other ranks.")
      .def_ro("flops", &Explanation::flops, "Of the dense matrix products and convolutions.")
      .def_ro("launches", &Explanation::launches, "Of CUDA graphs, and of the GPU's steps outside them.")
      .def_ro("waits", &Explanation::waits, "Of the host for a GPU.")
      .def_ro("parallel", &Explanation::parallel, "The strategy in use, or None.")
      .def_ro("seconds", &Explanation::seconds, "Under `parallel`, an estimate of the step's time.")
      .def_ro("assumptions", &Explanation::assumptions, "What had to be assumed of a device that was not asked.")
      .def_ro("edges", &Explanation::edges,
              "Pairs of steps, of which the second reads or adds to what the first wrote.")
      .def("summary", &Explanation::summary, "The counts, and a table of the totals.")
      .def("__repr__", &Explanation::str);
  module.def("explain", explain_nodes, arg("nodes"), arg("feeds"), arg("ranks"), arg("rank"), arg("group"),
             arg("device").none(), arg("distribution"), arg("optimize"), arg("tf32"), arg("precision"),
             arg("disabled_passes"), arg("memory_limit").none(), WithoutGil());
}

}  // namespace

void bind_executor(nb::module_& module) {
  using nb::arg;
  bind_explanation(module);

  nb::class_<Profile::Row>(module, "ProfileRow", "One step of one plan, summed over its calls.")
      .def_ro("step", &Profile::Row::step)
      .def_ro("node", &Profile::Row::node)
      .def_ro("stream", &Profile::Row::stream)
      .def_ro("calls", &Profile::Row::calls)
      .def_ro("seconds", &Profile::Row::seconds)
      .def_ro("flops", &Profile::Row::flops)
      .def_ro("bytes", &Profile::Row::bytes);
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def("stop", &Profile::stop)
      .def("rows", &Profile::rows)
      .def("table", &Profile::str)
      .def("save", &Profile::save, WithoutGil());

  nb::class_<State>(module, "State")
      .def("__init__",
           [](State* self, const std::vector<Node>& nodes, std::optional<Device> device, std::optional<uint64_t> seed,
              const Distribution& distribution) {
    const nb::gil_scoped_release released;
    new (self) State(nodes, {.device = device, .seed = seed, .distribution = distribution});
  },
           arg("nodes"), arg("device") = nb::none(), arg("seed") = nb::none(), arg("distribution") = Distribution{})
      .def("role", &State::role)
      .def("parallel", &State::parallel)
      .def("holds", &State::holds)
      .def("name_of", &State::name_of)
      .def("row_count", &State::row_count, WithoutGil())
      .def_prop_ro("device", &State::device, nb::rv_policy::copy)
      .def("seed", &State::seed, WithoutGil())
      .def("loss_scale", &State::loss_scale, WithoutGil())
      .def("live_value", &State::live_value, WithoutGil());

  nb::class_<DataPosition>(module, "DataPosition")
      .def_ro("batches", &DataPosition::batches)
      .def_ro("loads", &DataPosition::loads)
      .def_prop_ro("bookmark",
                   [](const DataPosition& self) { return nb::bytes(self.bookmark.data(), self.bookmark.size()); });

  nb::class_<Executor>(module, "Executor")
      .def("__init__",
           [](Executor* self, const State& state, const Executor::Groups& groups, bool optimize, bool tf32,
              const std::optional<Precision>& precision, const std::vector<std::string>& disabled_passes,
              std::optional<size_t> memory_limit, const std::function<void(const std::string&)>& notify) {
    const nb::gil_scoped_release released;
    new (self) Executor(state, groups,
                        {.optimize = optimize,
                         .tf32 = tf32,
                         .precision = precision.value_or(Precision{}),
                         .disabled_passes = disabled_passes,
                         .memory_limit = memory_limit,
                         .notify = notify});
  },
           arg("state"), arg("groups"), arg("optimize") = true, arg("tf32") = false, arg("precision") = nb::none(),
           arg("disabled_passes") = std::vector<std::string>{}, arg("memory_limit") = nb::none(),
           arg("notify") = nb::none())
      .def("evaluate",
           [](Executor& executor, const std::vector<Node>& nodes, const Feeds& feeds, std::string_view group) {
    return fetched_of(executor.evaluate(nodes, feeds_of(feeds), group));
  }, WithoutGil())
      .def("run", run, arg(), arg(), arg(), arg().none(), arg(), arg() = nb::none(), arg() = nb::list())
      .def("run_into",
           [](Executor& executor, std::string_view group, const Feeds& feeds, const std::vector<Tensor>& destinations) {
    return fetched_of(
        executor.run(group, feeds_of(feeds), {.poll = run_signal_handlers, .destinations = destinations}));
  }, WithoutGil())
      .def("any_replica_has_batch",
           [](Executor& executor, std::string_view group, const Feeds& feeds, const std::vector<Node>& ran_out,
              const std::vector<Node>& fetches) {
    return executor.any_replica_has_batch(group, feeds_of(feeds), ran_out, fetches);
  },
           WithoutGil())
      .def("run_pipeline", run_pipeline, arg(), arg(), arg(), arg().none(), arg(), WithoutGil())
      .def("explain",
           [](Executor& executor, std::string_view group, const Feeds& feeds) {
    return executor.explain(group, feeds_of(feeds));
  }, WithoutGil())
      .def("batch_num", &Executor::batch_num)
      .def("position", &Executor::position, WithoutGil())
      .def("skip_batch", &Executor::skip_batch, WithoutGil())
      .def("state_dict", &Executor::state_dict, WithoutGil())
      .def("save", &Executor::save, WithoutGil())
      .def("load", &Executor::load, WithoutGil());
}

}  // namespace hetu::python
