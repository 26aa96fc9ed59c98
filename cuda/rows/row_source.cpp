// In the text, node i is `v<i>`. For an input, `in<i>` is its row and `x<i>` a pack of it. `t<i>` has the terms of a
// reduction in one pack, and `y<j>` those of output j.
#include "rows/row_source.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "core/parallel.h"
#include "kernels/program_source.h"
#include "rows/row_library.h"

namespace hetu::gpu_kernels {
namespace {

using Kind = RowNode::Kind;
using Access = RowInput::Access;

/// From here on, an index of 32 bits might overflow.
constexpr int64_t kHuge = int64_t{1} << 30;

constexpr std::string_view kHeldLoop = R"cuda(#pragma unroll
for (int k = 0; k < kPacks; ++k) {
const Place place = held_place(k, width);
if (place.is_past_end()) continue;
)cuda";

constexpr std::string_view kStreamingLoop = R"cuda(#pragma unroll 2
for (Index column = begin + threadIdx.x * kLanes; column < end; column += kThreads * kLanes) {
const Place place = {column, width, true};
)cuda";

// The threads past the last row repeat it without storing, since they must take part in shuffles and barriers.
constexpr std::string_view kRowLoop = R"cuda(const Index start = static_cast<Index>(blockIdx.x) * kRows;
for (Index first = start; first < rows; first += static_cast<Index>(gridDim.x) * kRows) {
const bool active = kRows == 1 || first + static_cast<Index>(threadIdx.y) < rows;
const Index row = active ? first + threadIdx.y : rows - 1;
)cuda";

class Writer {
 public:
  Writer(const RowProgram& program, const RowForm& form, std::vector<int64_t>& words)
      : program_(program), form_(form), words_(words), exact_(program.nodes.size()), steps_(program.nodes.size()) {
    for (int i = program.size(); i-- > 0;) {
      for (const int operand : program[i].operands) {
        if (operand >= 0 && (program[i].kind == Kind::Max || (exact_[at(i)] && form_.varies[at(i)])))
          exact_[at(operand)] = true;
      }
    }
  }

  std::string source() {
    write_body();
    const RowSpace& space = program_.space;
    const auto is_huge = [](const TensorType& type) { return !type.shape.empty() && type.shape.back() >= kHuge; };
    const bool huge = std::max(space.rows, space.width) >= kHuge || std::ranges::any_of(form_.outputs, is_huge);
    std::string text = prelude_source(space.dtype);
    text += message("typedef {} Index;\nconstexpr bool kRagged = {}, kTight = {};\n", huge ? "int64_t" : "int",
                    space.width % form_.lanes != 0 ? 1 : 0, form_.tight ? 1 : 0);
    text += message("constexpr int kLanes = {}, kThreads = {}, kRows = {}, kPacks = {}, kWords = {};\n", form_.lanes,
                    form_.threads, form_.rows_per_block, form_.packs, next_word());
    text.append(kRowLibrary).append("inline __device__ void run(const Word* words) {\n").append(body_).append("}\n}\n");
    return text + message(
                      "extern \"C\" __global__ void __launch_bounds__({}) "
                      "fused(const __grid_constant__ generated::Parameters parameters) {\n"
                      "  generated::run(parameters.words);\n}\n",
                      form_.threads * form_.rows_per_block);
  }

 private:
  static size_t at(int node) { return static_cast<size_t>(node); }
  static const char* rule_of(const RowNode& node) { return node.kind == Kind::Max ? "Max" : "Sum"; }

  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    body_ += message(pattern, arguments...) + '\n';
  }

  size_t operands() const { return form_.inputs.size() + form_.outputs.size(); }
  size_t next_word() const { return operands() + 2 + words_.size(); }

  /// Adds a parameter, and returns its text.
  std::string word(int64_t bits, std::string_view member = "integer") {
    words_.push_back(bits);
    return message("words[{}].{}", next_word() - 1, member);
  }

  const RowInput& input_of(int node) const { return form_.inputs[static_cast<size_t>(program_[node].detail)]; }
  bool is_held(int node) const {
    return program_[node].kind == Kind::Input && input_of(node).streams && form_.holds_rows();
  }
  bool follows_maximum(int node) const { return program_[node].operands[1] >= 0 && !form_.holds_rows(); }

  /// The outputs that have `role`, as their numbers and nodes.
  std::vector<std::pair<size_t, int>> outputs(RowRole role) const {
    std::vector<std::pair<size_t, int>> found;
    for (size_t j = 0; j < program_.outputs.size(); ++j) {
      if (program_.outputs[j].role == role) found.emplace_back(j, program_.outputs[j].node);
    }
    return found;
  }

  void write_body() {
    const RowSpace& space = program_.space;
    line("const Index rows = {};", word(space.rows));
    line("const Index width = {};", word(space.width));
    const int64_t piece = ceil_div(ceil_div(space.width, form_.lanes), form_.pieces) * form_.lanes;
    line("const Index piece = {}, begin = blockIdx.y * piece;", word(piece));
    line("const Index end = width - begin < piece ? width : begin + piece;");
    line("T* const pieces = static_cast<T*>(words[{}].address);", operands());
    line("const int64_t pass = words[{}].integer;", operands() + 1);
    for (size_t j = 0; j < form_.outputs.size(); ++j) {
      const RowRole role = program_.outputs[j].role;
      const char* element = role == RowRole::Column ? "T" : element_of(form_.outputs[j].dtype);
      line("auto* const out{} = static_cast<{}*>(words[{}].address);", j, element, form_.inputs.size() + j);
      if (role == RowRole::Full) line("const int64_t pitch{} = {};", j, word(form_.outputs[j].shape.back()));
      if (role == RowRole::Column && form_.holds_rows()) line("Lanes sums{}[kPacks] = {};", j, "{}");
    }
    body_ += kRowLoop;
    write_rows_of_inputs();
    for (int pass = 0; pass <= form_.reducing_passes; ++pass) {
      for (int i = 0; i < program_.size(); ++i) {
        if (!form_.varies[at(i)] && form_.levels[at(i)] == pass && !program_[i].reduces()) write_node(i);
      }
      if (pass <= form_.storing_pass) write_pass(pass);
    }
    line("if (active && blockIdx.y == 0) {");
    for (const auto& [j, node] : outputs(RowRole::Row))
      line("if (threadIdx.x == 0) out{}[row] = converted<{}>(v{});", j, element_of(form_.outputs[j].dtype), node);
    for (const auto& [j, node] : outputs(RowRole::Full)) {
      if (form_.outputs[j].shape.back() - space.width >= form_.lanes)
        line("clear_padding(out{} + row * pitch{}, width, pitch{});", j, j, j);
    }
    line("}\n}");
    for (const auto& [j, node] : outputs(RowRole::Column)) {
      if (form_.holds_rows()) line("store_column_sums(out{}, width, sums{});", j, j);
    }
  }

  /// All loads of a row that is held come first, so that they are in flight together.
  void write_rows_of_inputs() {
    for (int i = 0; i < program_.size(); ++i) {
      if (program_[i].kind != Kind::Input) continue;
      const RowInput& input = input_of(i);
      const char* element = element_of(input.dtype);
      line("const auto* in{} = static_cast<const {}*>(words[{}].address) + row_offset<{}>(words + {}, row);", i,
           element, program_[i].detail, input.extents.rank(), next_word());
      for (int axis = input.extents.rank(); axis-- > 0;) {
        if (axis > 0) word(input.extents[axis]);
        word(input.strides[axis]);
      }
      if (input.access == Access::Once) line("const {} x{} = *in{};", element, i, i);
      if (input.access == Access::Strided) steps_[at(i)] = word(input.step);
      if (!is_held(i)) continue;
      line("Held<{}> held{}[kPacks] = {};", element, i, "{}");
      line("{}held{}[k].set({});\n}", kHeldLoop, i, load_of(i));
    }
  }

  std::string load_of(int input) const {
    if (input_of(input).access == Access::Packed) return message("load_pack<kLanes>(in{} + place.column)", input);
    return message("load_strided(in{}, {}, place)", input, steps_[at(input)]);
  }

  /// Those that the compiler can make use of are literals.
  std::string constant_of(double number) {
    if (number == 1 || std::bit_cast<int64_t>(number) == 0) return number == 1 ? "1" : "0";
    if (number == -HUGE_VAL) return "-infinity()";
    const bool is_double = program_.space.dtype == DType::Float64;
    return word(is_double ? std::bit_cast<int64_t>(number) : std::bit_cast<uint32_t>(static_cast<float>(number)),
                "number");
  }

  void write_node(int i) {
    const auto& [kind, detail, operands] = program_[i];
    if (kind == Kind::Input) {
      line("const T v{} = converted<T>(x{}{});", i, i, form_.varies[at(i)] ? ".lanes[lane]" : "");
    } else if (kind == Kind::Constant) {
      line("const T v{} = {};", i, constant_of(std::bit_cast<double>(detail)));
    } else if (kind == Kind::Round) {
      line("const T v{} = converted<T>(converted<{}>(v{}));", i, element_of(static_cast<DType>(detail)), operands[0]);
    } else if (kind == Kind::Chosen) {
      line("const T v{} = static_cast<Index>(x{}) - place.column == lane ? 1 : 0;", i, operands[0]);
    } else {
      const auto function = static_cast<Elementwise>(detail);
      const bool exact = function == Elementwise::Mul && exact_[at(i)];
      body_ += message("T v{}; {", i);
      for (size_t k = 0; k < operands.size() && operands[k] >= 0; ++k)
        body_ += message(" const T {} = v{};", std::string_view("abc").substr(k, 1), operands[k]);
      line(" v{} = {}; }", i, exact ? "exact_product(a, b)" : formula_of(function, program_.space.dtype));
    }
  }

  /// Where a row is cut in pieces, each launch walks one pass, and takes the totals of the earlier ones from memory.
  void write_pass(int pass) {
    std::vector<int> reductions;
    for (int i = 0; i < program_.size(); ++i) {
      if (program_[i].reduces() && form_.levels[at(i)] == pass + 1) reductions.push_back(i);
    }
    const auto totals_of = [&](int i) {
      const auto slot =
          std::count_if(program_.nodes.begin(), program_.nodes.begin() + i, std::mem_fn(&RowNode::reduces));
      return message("(pieces + (int64_t({}) * rows + row) * gridDim.y)", slot);
    };
    const bool splits = form_.pieces > 1;
    for (const int i : reductions) line("T v{} = {}::neutral();", i, rule_of(program_[i]));
    if (splits) line("if (pass == {}) {", pass);
    write_walk(pass, reductions);
    if (splits) {
      line("} else if (threadIdx.x < gridDim.y) {");
      for (const int i : reductions) line("v{} = {}[threadIdx.x];", i, totals_of(i));
      line("}");
    }
    write_totals(reductions);
    if (!splits || reductions.empty()) return;
    line("if (pass == {}) {", pass);
    for (const int i : reductions) line("if (threadIdx.x == 0) {}[blockIdx.y] = v{};", totals_of(i), i);
    line("continue;\n}");
  }

  void write_walk(int pass, const std::vector<int>& reductions) {
    const std::vector<bool> needed = form_.nodes_of_pass(program_, pass);
    body_ += form_.holds_rows() ? kHeldLoop : kStreamingLoop;
    for (int i = 0; i < program_.size(); ++i) {
      if (needed[at(i)] && program_[i].kind == Kind::Input)
        line("const auto x{} = {};", i, is_held(i) ? message("held{}[k].get()", i) : load_of(i));
    }
    std::string kept;
    const auto keep = [&](const std::string& pack, int node, const char* rule) {
      line("Lanes {};", pack);
      kept += message("{}.lanes[lane] = place.has(lane) ? v{} : {}::neutral();\n", pack, node, rule);
    };
    for (const int i : reductions) {
      if (!follows_maximum(i)) keep(message("t{}", i), program_[i].operands[0], rule_of(program_[i]));
    }
    for (size_t j = 0; pass == form_.storing_pass && j < program_.outputs.size(); ++j) {
      if (program_.outputs[j].role != RowRole::Row) keep(message("y{}", j), program_.outputs[j].node, "Sum");
    }
    line("#pragma unroll\nfor (int lane = 0; lane < kLanes; ++lane) {");
    for (int i = 0; i < program_.size(); ++i) {
      if (needed[at(i)]) write_node(i);
    }
    body_ += kept + "}\n";
    for (const int i : reductions) {
      const int maximum = program_[i].operands[1];
      if (follows_maximum(i)) line("v{} = with_exponentials(v{}, v{}, t{});", i, i, maximum, maximum);
    }
    for (const int i : reductions) {
      const char* rule = rule_of(program_[i]);
      if (!follows_maximum(i)) line("v{} = {}::of(v{}, fold<{}>(t{}));", i, rule, i, rule, i);
    }
    if (pass == form_.storing_pass) write_stores();
    line("}");
  }

  void write_stores() {
    for (const auto& [j, node] : outputs(RowRole::Full))
      line("if (active) store_as(out{} + row * pitch{} + place.column, y{});", j, j, j);
    for (const auto& [j, node] : outputs(RowRole::Column)) {
      if (form_.holds_rows()) line("if (active) add_lanes(sums{}[k], y{});", j, j);
      else line("store_partial(out{}, place, y{}, first != start);", j, j);
    }
  }

  void write_totals(const std::vector<int>& reductions) {
    const auto combine = [&](Kind kind) {
      std::vector<int> alike;
      std::ranges::copy_if(reductions, std::back_inserter(alike), [&](int i) { return program_[i].kind == kind; });
      const std::string names = comma_separated(alike, [](int i) { return message("v{}", i); });
      if (!alike.empty()) line("across_row<{}>({});", rule_of(program_[alike[0]]), names);
    };
    for (const int i : reductions) {
      if (follows_maximum(i)) line("const T own{} = v{};", i, program_[i].operands[1]);
    }
    combine(Kind::Max);
    for (const int i : reductions) {
      if (follows_maximum(i)) line("v{} = rescaled(v{}, own{}, v{});", i, i, i, program_[i].operands[1]);
    }
    combine(Kind::Sum);
  }

  const RowProgram& program_;
  const RowForm& form_;
  std::vector<int64_t>& words_;
  std::vector<bool> exact_;         // for each node, whether a maximum depends on it
  std::vector<std::string> steps_;  // for each strided input, its parameter
  std::string body_;
};

}  // namespace

RowSource::RowSource(const RowProgram& program, const RowForm& form) {
  text = Writer(program, form, fixed_words).source();
}

}  // namespace hetu::gpu_kernels
