// Runs an elementwise program that ends in sums and maxima. Each part has doubles of its own for the totals that its
// elements belong to, and those are combined in a fixed order.
#include <limits>

#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/kernels/elementwise/program_loops.h"
#include "cpu/simd/reduction_routines.h"

namespace hetu::cpu_kernels {
namespace {

template <class T>
class FusedReduction final : public Kernel {
 public:
  explicit FusedReduction(const KernelSpec& spec)
      : program_(spec), member_(program_.members()[0]), threads_(spec.threads) {
    const int64_t maxima = spec.attributes.integer("maxima");
    WorkspaceLayout layout;
    for (size_t i = 0; i < spec.outputs.size(); ++i) {
      const size_t argument = spec.inputs.size() + i;
      if (member_.arguments[argument].access != ProgramLoops<T>::Access::Reduced) continue;
      const View& output = spec.outputs[i];
      const View totals{{DType::Float64, output.shape()}, compact_strides(output.shape(), member_.order)};
      const bool is_maximum = (maxima >> i) % 2 != 0;
      const auto& of_terms = simd::reduction_routines<T>();
      const auto& of_totals = simd::reduction_routines<double>();
      outputs_.push_back({argument, is_maximum ? -std::numeric_limits<double>::infinity() : 0,
                          is_maximum ? of_terms.maximum : of_terms.sum, is_maximum ? of_totals.maximum : of_totals.sum,
                          StridedCopy(output, totals), layout.add<double>(output.elements())});
    }
    int parts = parts_for(member_.elements() * cost_of(*spec.program), 4 * kGrain, spec.threads);
    while (!share_out(parts, false) && !share_out(parts, true)) parts /= 2;
    const int64_t gap = parts > 1 ? ProgramLoops<T>::kGapBytes / int64_t{sizeof(double)} : 0;
    for (Output& output : outputs_) {
      for (const Range reach : output.reaches) output.partials.push_back(layout.add<double>(reach.size() + gap));
    }
    program_.reserve(layout, parts);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(static_cast<int>(shares_.size()), [&](int part) {
      const auto own = static_cast<size_t>(part);
      for (const Output& output : outputs_)
        std::fill_n(output.partials[own].in(launch), output.reaches[own].size(), output.neutral);
      program_.run(launch, member_, shares_[own], part, [&](size_t argument, const T* terms, LoopNest::Share box) {
        const Output& output = *std::ranges::find(outputs_, argument, &Output::argument);
        add(output, output.partials[own].in(launch) + (first_total(output, box) - output.reaches[own].begin), terms,
            box);
      });
    });
    for (const Output& output : outputs_) {
      const int64_t count = output.store.elements();
      double* totals = output.totals.in(launch);
      parallel_for(count, parts_for(count, kGrain, threads_), [&](Range range) {
        std::fill_n(totals + range.begin, range.size(), output.neutral);
        for (size_t part = 0; part < shares_.size(); ++part) {
          const Range reach = output.reaches[part];
          const Range both{std::max(range.begin, reach.begin), std::min(range.end, reach.end)};
          if (both.size() <= 0) continue;
          const double* partial = output.partials[part].in(launch) + (both.begin - reach.begin);
          output.of_totals.of_columns(totals + both.begin, partial, 0, {1, both.size()});
        }
      });
      output.store.run_in_parallel(launch.arguments[output.argument], totals, threads_);
    }
  }

 private:
  struct Output {
    size_t argument;
    double neutral;
    simd::Reducer<T> of_terms;
    simd::Reducer<double> of_totals;
    StridedCopy store;
    WorkspaceLayout::Array<double> totals;
    std::vector<Range> reaches;  ///< The totals that each part adds to, and its doubles for them.
    std::vector<WorkspaceLayout::Array<double>> partials;
  };

  int64_t first_total(const Output& output, LoopNest::Share box) const {
    const LoopNest& loops = member_.loops;
    return loops.offset_of_row(output.argument, box.rows.begin) +
           box.columns.begin * loops.strides(output.argument).column;
  }

  Range reach_of(const Output& output, LoopNest::Share share) const {
    if (share.rows.size() == 0 || share.columns.size() == 0) return {};
    const auto [row, column] = member_.loops.strides(output.argument);
    const int64_t last = (share.columns.size() - 1) * column;
    Range reach{INT64_MAX, 0};
    member_.loops.for_runs(share.rows, [&, row = row](int64_t top, int64_t count) {
      const int64_t first = first_total(output, {{top, top + count}, share.columns});
      reach = {std::min(reach.begin, first), std::max(reach.end, first + (count - 1) * row + last + 1)};
    });
    return reach;
  }

  /// False if the parts' totals would be more than a small share of the work.
  bool share_out(int parts, bool by_columns) {
    const LoopNest& loops = member_.loops;
    shares_.clear();
    for (int part = 0; part < parts; ++part) {
      shares_.push_back(by_columns
                            ? LoopNest::Share{{0, loops.rows()}, share_of(loops.width(), part, parts, program_.block())}
                            : loops.share(part, parts));
    }
    bool fits = true;
    for (Output& output : outputs_) {
      int64_t totals = 0;
      output.reaches.clear();
      for (const LoopNest::Share& share : shares_)
        totals += output.reaches.emplace_back(reach_of(output, share)).size();
      fits = fits && totals <= member_.elements() / 8;
    }
    return parts == 1 || (fits && (!by_columns || loops.width() >= parts * program_.block()));
  }

  /// The totals are compact in the loops' order, so each stride that follows only zeros is 0 or 1.
  void add(const Output& output, double* totals, const T* terms, LoopNest::Share box) const {
    const auto [row, column] = member_.loops.strides(output.argument);
    const simd::Rows rows{box.rows.size(), box.columns.size()};
    if (column == 0) {
      output.of_terms.of_rows(totals, terms, rows.width, row == 0 ? simd::Rows{1, rows.count * rows.width} : rows);
    } else if (row == 0) {
      output.of_terms.of_columns(totals, terms, rows.width, rows);
    } else {
      for (int64_t i = 0; i < rows.count; ++i)
        output.of_terms.of_columns(totals + i * row, terms + i * rows.width, 0, {1, rows.width});
    }
  }

  ProgramLoops<T> program_;
  const ProgramLoops<T>::Member& member_;
  int threads_;
  std::vector<Output> outputs_;
  std::vector<LoopNest::Share> shares_;  // by part
};

}  // namespace

Prepared prepare_fused_reduction(const KernelSpec& spec) {
  if (spec.program->dtype == DType::Float64) return std::make_unique<FusedReduction<double>>(spec);
  return std::make_unique<FusedReduction<float>>(spec);
}

}  // namespace hetu::cpu_kernels
