// Kernels that move elements of any dtype.
#include "backend/assembly.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {
namespace {

int64_t bytes_to(const View& box) { return box.offset * static_cast<int64_t>(size_of(box.dtype())); }

/// The boxes that `box`, which has no gaps, leaves of `whole`. Its offset counts from the first element of that.
std::vector<View> margins_around(const View& box, const Shape& begin, const View& whole) {
  std::vector<View> margins;
  View rest{whole.type, whole.strides};
  for (const int64_t axis : memory_order(whole)) {
    const int64_t end = begin[axis] + box.shape()[axis];
    for (const Range side : {Range{0, begin[axis]}, Range{end, whole.shape()[axis]}}) {
      View margin = rest;
      margin.type.shape[axis] = side.size();
      margin.offset += side.begin * whole.strides[axis];
      if (margin.elements() > 0) margins.push_back(margin);
    }
    rest.type.shape[axis] = box.shape()[axis];
    rest.offset += begin[axis] * whole.strides[axis];
  }
  return margins;
}

/// Copies into boxes of the output that do not meet.
class Pieces {
 public:
  explicit Pieces(const KernelSpec& spec)
      : threads_(spec.threads), output_bytes_(static_cast<int64_t>(spec.outputs[0].type.bytes())) {}

  /// Unless the input is there already.
  void add(const View& box, const KernelSpec& spec, size_t input, bool streams) {
    if (!box.coincides_with(spec.inputs[input])) add({input, bytes_to(box), {box, spec.inputs[input], streams}});
  }

  void add_filling(const View& box, const Scalar& fill, bool streams) {
    store_scalar(&filler_, box.dtype(), fill);
    add({std::nullopt, bytes_to(box), {box, {box.type, Shape::filled(box.shape().rank(), 0)}, streams}});
  }

  void operator()(const Launch& launch) const {
    if (pieces_.empty()) return;
    // The rows of several pieces may share cache lines, so the pieces take turns.
    constexpr int64_t kTurnBytes = 1 << 17;
    const int parts = parts_for(elements_, kGrain, threads_);
    const int turns = pieces_.size() == 1 ? 1 : parts_for(output_bytes_ / parts, kTurnBytes, 1024);
    parallel_parts(parts, [&](int part) {
      for (int turn = 0; turn < turns; ++turn) {
        for (size_t i = 0; i < pieces_.size(); ++i) {
          const auto& [input, offset, copy] = pieces_[i];
          char* to = static_cast<char*>(launch.arguments.back()) + offset;
          const void* from = input ? launch.arguments[*input] : &filler_;
          if (copy.has_short_rows(parts * turns)) copy.start(to, from, part * turns + turn, parts * turns);
          else if (turn > 0) continue;
          else if (copy.elements() >= kLeastShare * parts) copy.start(to, from, part, parts);
          else if (static_cast<int>(i) % parts == part) copy.start(to, from, 0, 1);
        }
      }
      for (const Piece& piece : pieces_) piece.copy.finish();
    });
  }

 private:
  static constexpr int64_t kLeastShare = 256;

  struct Piece {
    std::optional<size_t> input;  ///< None for the filler.
    int64_t offset;
    StridedCopy copy;
  };

  void add(const Piece& piece) {
    elements_ += piece.copy.elements();
    // The largest comes first, and brings the lines into the cache in an order that the processor foresees.
    const auto size = [](const Piece& each) { return each.copy.elements(); };
    pieces_.insert(std::ranges::upper_bound(pieces_, size(piece), std::greater{}, size), piece);
  }

  int threads_;
  int64_t output_bytes_;
  int64_t elements_ = 0;
  int64_t filler_ = 0;
  std::vector<Piece> pieces_;
};

/// Adds an input to its box.
struct Addition {
  Addition(const KernelSpec& spec, size_t input, const View& box) : input(input), offset(bytes_to(box)) {
    const Program sum{
        .dtype = box.dtype(), .inputs = 2, .operations = {{Elementwise::Add, {0, 1, -1}}}, .outputs = {2}};
    const std::array views{box, spec.inputs[input], box};
    kernel = prepare_fused({kFused, {}, &sum, std::span(views).first(2), std::span(views).last(1), spec.threads});
  }

  void operator()(Launch launch) const {
    void* box = static_cast<char*>(launch.arguments.back()) + offset;
    const std::array arguments{box, launch.arguments[input], box};
    launch.arguments = arguments;
    kernel->launch(launch);
  }

  size_t input;
  int64_t offset;
  Prepared kernel;
};

}  // namespace

Prepared prepare_copy(const KernelSpec& spec) {
  // Assigning a state to itself.
  if (spec.outputs[0].coincides_with(spec.inputs[0])) return make_kernel([](const Launch&) {});
  return make_kernel([copy = StridedCopy(spec.outputs[0], spec.inputs[0], outgrows_cache(spec)),
                      threads = spec.threads](const Launch& launch) {
    copy.run_in_parallel(launch.arguments[1], launch.arguments[0], threads);
  });
}

Prepared prepare_embed(const KernelSpec& spec) {
  const View& whole = spec.outputs[0];
  const View box = boxes_of_inputs(spec)[0];
  // Short rows leave margins that take longer to fill than the whole.
  constexpr int64_t kLeastWidth = 256;
  const bool fills_all = spec.attributes.list("step") != Shape::filled(box.shape().rank(), 1) || box.elements() == 0 ||
                         LoopNest(box.shape(), memory_order(whole), {box.strides}).width() < kLeastWidth;
  const bool streams = !fills_all && outgrows_cache(spec);
  Pieces background(spec);
  Pieces pieces(spec);
  if (fills_all) {
    background.add_filling({whole.type, whole.strides}, spec.attributes.scalar("fill"), false);
  } else {
    for (const View& margin : margins_around(box, spec.attributes.list("begin"), whole))
      pieces.add_filling(margin, spec.attributes.scalar("fill"), streams);
  }
  pieces.add(box, spec, 0, streams);
  return make_kernel([=](const Launch& launch) {
    background(launch);
    pieces(launch);
  });
}

Prepared prepare_concat(const KernelSpec& spec) {
  Pieces pieces(spec);
  const std::vector<View> boxes = boxes_of_inputs(spec);
  const bool streams = outgrows_cache(spec);
  for (size_t i = 0; i < boxes.size(); ++i) pieces.add(boxes[i], spec, i, streams);
  return make_kernel(std::move(pieces));
}

Prepared prepare_assemble(const KernelSpec& spec) {
  const View& whole = spec.outputs[0];
  const std::vector<View> boxes = boxes_of_inputs(spec);
  const auto placed = static_cast<size_t>(spec.attributes.integer("placed"));
  int64_t covered = 0;
  for (size_t i = 0; i < placed; ++i) covered += boxes[i].elements();
  Pieces background(spec);
  Pieces pieces(spec);
  if (covered < whole.elements()) background.add_filling({whole.type, whole.strides}, 0, false);
  const bool streams = covered == whole.elements() && placed == boxes.size() && outgrows_cache(spec);
  std::vector<Addition> additions;
  size_t workspace_bytes = 0;
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (i < placed) pieces.add(boxes[i], spec, i, streams);
    else workspace_bytes = std::max(workspace_bytes, additions.emplace_back(spec, i, boxes[i]).kernel->workspace_bytes);
  }
  auto body = [background, pieces, additions = std::move(additions)](const Launch& launch) {
    background(launch);
    pieces(launch);
    for (const Addition& addition : additions) addition(launch);
  };
  return make_kernel(std::move(body), workspace_bytes);
}

}  // namespace hetu::cpu_kernels
