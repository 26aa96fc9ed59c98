// A best-first search, in which a step changes one degree. Each strategy is judged by its real plan.
#include "runtime/job/strategy_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>

#include "core/dry_run.h"
#include "runtime/plan_explanation.h"

namespace hetu {
namespace {

// The steps of all the plans that are tried, which bounds the search by a count and not by the clock.
constexpr size_t kMostSteps = 500'000;

// What is this much slower than the best has no neighbour that is worth a plan.
constexpr double kHopeless = 1.3;

// So many of the fastest that do not fit are tried with recomputation, and as many of the smallest.
constexpr size_t kRecomputed = 2;

// A winner's stage that takes more of the memory than this is planned in full.
constexpr double kSafeShare = 0.8;

constexpr std::array kModelDegrees{&Parallel::tensor, &Parallel::pipeline, &Parallel::context, &Parallel::expert};

class Search {
 public:
  Search(const PlanSource& source, const std::vector<FeedType>& feed_types, PlanOptions options, const Job& job,
         const Cluster& cluster, size_t memory)
      : source_(source),
        feed_types_(feed_types),
        options_(std::move(options)),
        job_(job),
        cluster_(cluster),
        memory_(memory),
        workers_(job.topology->workers.size()) {}

  Parallel run() {
    add_starts();
    while (steps_ < kMostSteps) {
      Trial* next = best([](const Trial& trial) { return !trial.is_expanded; });
      if (next == nullptr || (fits(leader()) && (!fits(*next) || next->seconds > kHopeless * leader().seconds))) break;
      expand(*next);
    }
    try_recomputing();
    while (!leader().is_whole && !leader().error && is_tight(leader().peak))
      leader() = judge(leader().asked, memory_, /*whole=*/true);
    const Trial& winner = leader();
    if (winner.error) throw winner.error->about("parallel=\"auto\" finds no strategy that the graph can follow");
    require(fits(winner), ErrorKind::Memory,
            "no strategy fits {} worker(s) with {} bytes each. The smallest memory_limit that would do is {}, with {}",
            workers_, memory_, winner.peak, winner.chosen);
    return winner.chosen;
  }

 private:
  struct Trial {
    Parallel asked;
    Parallel chosen;  // with the count of micro-batches that it came to
    std::optional<Error> error;
    double seconds = 0;
    size_t peak = 0;
    size_t arena = 0;
    bool is_expanded = false;
    bool recomputes = false;
    bool is_whole = false;  // whether every stage was checked against the memory
  };

  bool fits(const Trial& trial) const { return !trial.error && trial.peak <= memory_; }

  template <class Filter>
  Trial* best(const Filter& filter) {
    const auto rank = [&](const Trial& trial) {
      return std::tuple(!filter(trial), trial.error.has_value(), !fits(trial),
                        fits(trial) ? trial.seconds : static_cast<double>(trial.peak));
    };
    Trial& first = *std::ranges::min_element(trials_, {}, rank);
    return filter(first) ? &first : nullptr;
  }

  Trial& leader() {
    return *best([](const Trial&) { return true; });
  }

  bool is_tight(size_t peak) const { return static_cast<double>(peak) > kSafeShare * static_cast<double>(memory_); }

  /// Adds a stage's plan to the trial, and gives its peak. An estimate plans only the first few micro-batches.
  size_t plan_stage(Trial& trial, int stage, bool estimates) {
    const Parallel& parallel = trial.asked;
    // The last worker of a stage has the largest shards.
    const DryRun dry_run(workers_, (stage + 1) * (workers_ / parallel.pipeline) - 1);
    VariableStore store(Job(source_.order, {.device = job_.device, .seed = 0, .distribution = {.parallel = parallel}}));
    store.adopt(source_.order, true);
    store.keep(source_.order, source_.precision);
    options_.estimates = estimates;
    const std::shared_ptr<CachedPlan> cached = make_plan(source_, feed_types_, options_, store);
    trial.chosen = cached->parallel.value_or(parallel);
    trial.seconds = std::max(trial.seconds, estimate_seconds(*cached, cluster_));
    trial.peak = std::max(trial.peak, cached->plan.peak_bytes());
    trial.arena = std::max(trial.arena, cached->plan.arena_bytes());
    steps_ += cached->plan.steps.size();
    rows_ = cached->rows;
    return cached->plan.peak_bytes();
  }

  /// Unless `whole`, it estimates two stages: the first holds the most activations, and the last the loss.
  Trial judge(const Parallel& parallel, std::optional<size_t> limit, bool whole = false) {
    Trial trial{.asked = parallel, .chosen = parallel, .is_whole = whole};
    options_.compile.memory_limit = limit;
    for (int stage = 0; stage < parallel.pipeline && !trial.error; ++stage) {
      if (!whole && stage > 0 && stage + 1 < parallel.pipeline) continue;
      try {
        if (is_tight(plan_stage(trial, stage, true)) && whole) plan_stage(trial, stage, false);
      } catch (const MemoryLimitError& error) {
        trial.peak = std::max(trial.peak, error.least);
      } catch (const Error& error) {
        trial.error = error;
      }
    }
    return trial;
  }

  /// Null if it is no strategy for these workers, or not a new one.
  const Trial* add_alone(Parallel parallel) {
    int product = 1;
    for (size_t i = 0; i < kModelDegrees.size(); ++i) {
      const int degree = parallel.*kModelDegrees[i];
      if (workers_ / product % degree != 0 || std::ranges::any_of(refused_[i], [&](int d) { return degree % d == 0; }))
        return nullptr;
      product *= degree;
    }
    parallel.data = workers_ / product;
    const int64_t row_groups = int64_t{parallel.data} * parallel.expert;
    if (rows_ && *rows_ < row_groups) return nullptr;
    const int64_t own_rows = rows_ && *rows_ % row_groups == 0 ? *rows_ / row_groups : 1;
    while (parallel.micro_batches > 0 && own_rows % parallel.micro_batches != 0) --parallel.micro_batches;
    if (parallel.data * parallel.context * parallel.expert == 1) parallel.zero = 0;
    if (parallel.pipeline == 1 && parallel.micro_batches == 1) parallel.micro_batches = 0;
    if (parallel.pipeline == 1 && parallel.micro_batches == 0 && parallel.zero == 2) parallel.zero = 1;
    const auto is_same = [&](const Trial& trial) { return trial.asked == parallel || trial.chosen == parallel; };
    if (steps_ >= kMostSteps || std::ranges::any_of(trials_, is_same)) return nullptr;
    return &trials_.emplace_back(judge(parallel, std::nullopt));
  }

  /// Likewise. If its activations do not fit, it is also tried in as many micro-batches as they would need.
  const Trial* add(const Parallel& parallel) {
    const Trial* trial = add_alone(parallel);
    if (trial == nullptr || trial->error || fits(*trial) || trial->peak - trial->arena >= memory_) return trial;
    const size_t excess = trial->arena / (memory_ - (trial->peak - trial->arena)) + 1;
    Parallel smaller = trial->chosen;
    smaller.micro_batches =
        std::max(smaller.micro_batches, 1) * static_cast<int>(std::bit_ceil(std::min<size_t>(excess, 64)));
    add_alone(smaller);
    return trial;
  }

  /// Beside data parallelism, what large models are usually trained with.
  void add_starts() {
    add({.zero = 3});
    double bytes = 0;
    for (const Node& node : source_.order)
      bytes += node.trainable() ? static_cast<double>(node.data().types[0].bytes()) : 0;
    const int tensor = std::gcd(workers_, cluster_.workers_per_host);
    const double shares = 4 * bytes / static_cast<double>(memory_);
    if (shares < 1) return;
    add({.tensor = tensor, .zero = 3});
    const auto stages = std::bit_ceil(static_cast<unsigned>(std::clamp<double>(shares / tensor, 1, workers_)));
    add({.tensor = tensor, .pipeline = std::gcd(workers_ / tensor, static_cast<int>(stages)), .zero = 1});
  }

  void expand(Trial& trial) {
    trial.is_expanded = true;
    const auto with = [&](int Parallel::* setting, int value) {
      Parallel next = trial.chosen;
      if (setting == &Parallel::pipeline) next.micro_batches = 0;
      next.*setting = value;
      return next;
    };
    const int micro_batches = std::max(trial.chosen.micro_batches, 1);
    for (int zero = 0; zero <= 3 && !trial.error; ++zero) add(with(&Parallel::zero, zero));
    for (size_t i = 0; i < kModelDegrees.size(); ++i) {
      const int degree = trial.chosen.*kModelDegrees[i];
      for (const int factor : prime_factors(workers_)) {
        if (degree % factor == 0) add(with(kModelDegrees[i], degree / factor));
        Parallel more = with(kModelDegrees[i], degree * factor);
        const Trial* next = add(more);
        // The workers that leave data parallelism have more rows, so it is the model that refuses.
        if (next != nullptr && next->error && !trial.error) refused_[i].push_back(degree * factor);
      }
    }
    if (trial.error) return;
    add(with(&Parallel::micro_batches, 2 * micro_batches));
    if (micro_batches % 2 == 0) add(with(&Parallel::micro_batches, micro_batches / 2));
  }

  static std::vector<int> prime_factors(int number) {
    std::vector<int> factors;
    for (int factor = 2; number > 1; ++factor) {
      if (number % factor == 0) factors.push_back(factor);
      while (number % factor == 0) number /= factor;
    }
    return factors;
  }

  /// It only adds time, so it is of no use to what is slower than a strategy that fits.
  void try_recomputing() {
    for (size_t attempt = 0; attempt < 2 * kRecomputed; ++attempt) {
      const Trial& leader = this->leader();
      Trial* next = nullptr;
      for (Trial& trial : trials_) {
        const bool may_win = !fits(leader) || (trial.seconds < leader.seconds && trial.peak - trial.arena < memory_);
        if (trial.error || trial.recomputes || fits(trial) || !may_win) continue;
        if (next == nullptr || (attempt % 2 == 0 ? trial.seconds < next->seconds : trial.peak < next->peak))
          next = &trial;
      }
      if (next == nullptr || (fits(leader) && steps_ >= kMostSteps)) return;
      *next = judge(next->asked, memory_);
      next->recomputes = true;
    }
  }

  const PlanSource& source_;
  const std::vector<FeedType>& feed_types_;
  PlanOptions options_;
  const Job& job_;
  const Cluster& cluster_;
  size_t memory_;
  int workers_;
  std::deque<Trial> trials_;
  std::array<std::vector<int>, kModelDegrees.size()> refused_;  // degrees whose multiples the model cannot follow
  std::optional<int64_t> rows_;                                 // of the batch, once a plan has shown them
  size_t steps_ = 0;
};

}  // namespace

Parallel choose_strategy(const PlanSource& source, const std::vector<FeedType>& feed_types, PlanOptions options,
                         const Job& job, const Cluster& cluster, size_t memory) {
  Search search(source, feed_types, std::move(options), job, cluster, memory);
  if (is_dry_run()) return search.run();
  struct Answer {
    Parallel parallel;
    ErrorKind kind = ErrorKind::Value;
    std::array<char, 1024> error{};
  } answer;
  const bool leads = job.topology->workers.rank() == 0;
  try {
    if (leads) answer.parallel = search.run();
  } catch (const Error& error) {
    answer.kind = error.kind();
    std::snprintf(answer.error.data(), answer.error.size(), "%s", error.what());
  }
  if (job.divided()) Communicator::world().broadcast(Tensor::wrap(&answer, {sizeof answer}, DType::UInt8));
  if (answer.error[0] != 0) throw Error(answer.kind, answer.error.data());
  if (leads)
    std::fprintf(stderr, "hetu: parallel=\"auto\" chose parallel=ht.%s, memory_limit=%zu\n",
                 answer.parallel.str().c_str(), memory);
  return answer.parallel;
}

}  // namespace hetu
