#include "rows/row_kernel.h"

#include <algorithm>

#include "backend/traffic.h"
#include "kernels/platform.h"
#include "reductions/totals.h"
#include "rows/row_rules.h"
#include "rows/row_source.h"

namespace hetu::gpu_kernels {
namespace {

/// CUDA allows 32,764 bytes of parameters, which no program that `fuse_row_programs` forms comes near.
constexpr size_t kMostWords = 4095;
constexpr size_t kMostColumnSums = 64;

RowProgram program_of(const KernelSpec& spec) {
  if (&spec.primitive == &kRowProgram) return RowProgram::from_attributes(spec.attributes);
  const RowRule& rule = *row_rule_for(spec.primitive);
  RowProgram program{row_space_of(spec.inputs[rule.first_full_input()].type)};
  std::vector<int> inputs;
  inputs.reserve(spec.inputs.size());
  for (size_t i = 0; i < spec.inputs.size(); ++i) inputs.push_back(program.add_input(rule.inputs[i]));
  for (const int node : rule.apply(program, inputs, spec.attributes))
    program.outputs.push_back({node, rule.outputs[program.outputs.size()]});
  return program;
}

/// Each pass that reads an input from memory counts, although the cache may serve the later ones.
size_t bytes_moved(const KernelSpec& spec, const RowProgram& program, const RowForm& form) {
  std::vector<size_t> reads(spec.inputs.size());
  for (int pass = 0; pass <= form.storing_pass && !form.holds_rows(); ++pass) {
    const std::vector<bool> needed = form.nodes_of_pass(program, pass);
    for (size_t i = 0; i < needed.size(); ++i) {
      const auto input = static_cast<size_t>(program.nodes[i].detail);
      if (needed[i] && program.nodes[i].kind == RowNode::Kind::Input && form.inputs[input].streams) ++reads[input];
    }
  }
  size_t bytes = 0;
  for (size_t i = 0; i < reads.size(); ++i) {
    View read = spec.inputs[i];
    if (program.inputs[i] == RowRole::Full) read.type.shape[read.shape().rank() - 1] = program.space.width;
    bytes += std::max<size_t>(reads[i], 1) * distinct_bytes(read);
  }
  for (const View& output : spec.outputs) bytes += output.type.bytes();
  return bytes;
}

class RowKernel final : public Kernel {
 public:
  RowKernel(const KernelSpec& spec, const RowProgram& program, const RowForm& form)
      : space_(program.space),
        grid_{static_cast<unsigned>(form.blocks), static_cast<unsigned>(form.pieces)},
        block_{static_cast<unsigned>(form.threads), static_cast<unsigned>(form.rows_per_block)},
        launches_(form.pieces > 1 ? form.reducing_passes + 1 : 1) {
    RowSource source(program, form);
    fixed_words_ = std::move(source.fixed_words);
    const auto size = static_cast<int64_t>(size_of(space_.dtype));
    WorkspaceLayout layout;
    for (size_t j = 0; j < spec.outputs.size(); ++j) {
      if (program.outputs[j].role != RowRole::Column) continue;
      column_sums_.push_back(
          {spec.inputs.size() + j, spec.outputs[j].dtype(), layout.add<char>(form.blocks * space_.width * size)});
    }
    const int64_t totals = std::ranges::count_if(program.nodes, &RowNode::reduces) * space_.rows * form.pieces;
    pieces_ = layout.add<char>(form.pieces > 1 ? totals * size : 0);
    workspace_bytes = layout.bytes;
    require(spec.inputs.size() + spec.outputs.size() + 2 + fixed_words_.size() <= kMostWords &&
                column_sums_.size() <= kMostColumnSums,
            ErrorKind::Device, "a row program has too many operands");
    generated_ = load_generated(source.text);
  }

  void launch(const Launch& launch) const override {
    if (space_.rows == 0) {
      for (const ColumnSum& sum : column_sums_)
        clear(*launch.stream, launch.arguments[sum.argument], static_cast<size_t>(space_.width) * size_of(sum.dtype));
      return;
    }
    std::array<int64_t, kMostWords> words;
    std::array<Partials, kMostColumnSums> lists;
    const auto word_of = [](void* address) { return reinterpret_cast<int64_t>(address); };
    int64_t* next = std::ranges::transform(launch.arguments, words.data(), word_of).out;
    for (size_t i = 0; i < column_sums_.size(); ++i) {
      const auto& [argument, dtype, partial] = column_sums_[i];
      words[argument] = word_of(partial.in(launch));
      lists[i] = {Rule::Sum, partial.in(launch), launch.arguments[argument], dtype};
    }
    *next++ = word_of(pieces_.in(launch));
    int64_t& pass = *next++;
    std::ranges::copy(fixed_words_, next);
    for (pass = 0; pass < launches_; ++pass) generated_(*launch.stream, grid_, block_, words.data());
    if (column_sums_.empty() || space_.width == 0) return;
    join_partials(*launch.stream, {.dtype = space_.dtype, .chunks = grid_.x, .count = space_.width},
                  std::span(lists).first(column_sums_.size()));
  }

 private:
  struct ColumnSum {
    size_t argument;
    DType dtype;
    WorkspaceLayout::Array<char> partial;  // a row for each block
  };

  RowSpace space_;
  Extent grid_;
  Extent block_;
  int launches_;
  std::vector<ColumnSum> column_sums_;
  WorkspaceLayout::Array<char> pieces_;
  std::vector<int64_t> fixed_words_;
  Generated generated_;
};

Prepared prepare_row_program(const KernelSpec& spec) {
  const RowProgram program = program_of(spec);
  const RowForm form(program, spec.inputs, spec.outputs);
  Prepared kernel = moving(bytes_moved(spec, program, form), std::make_unique<RowKernel>(spec, program, form));
  const size_t workspace = kernel->workspace_bytes;
  return named("a generated kernel", also_moving(2 * workspace, std::move(kernel)));
}

}  // namespace

KernelList row_kernels() {
  KernelList kernels{{&kRowProgram, prepare_row_program, {Layout::Any}}};
  for (const RowRule& rule : row_rules())
    kernels.push_back({rule.primitive, prepare_row_program, {Layout::Any}, {Layout::RowMajor}, true});
  return kernels;
}

}  // namespace hetu::gpu_kernels
