#include "parallel/strategy.h"

#include "ops/variable.h"

namespace hetu {
namespace {

constexpr int64_t kLeastFrozenWeight = 4096;

// Gathering a shorter vector would take longer than its copies cost.
constexpr int64_t kLeastSharedVector = 1 << 16;

}  // namespace

std::string Parallel::str() const {
  if (is_automatic) return "\"auto\"";
  std::string arguments;
  const auto add = [&](std::string_view name, int value, int usual) {
    if (value != usual) arguments += message("{}{}={}", arguments.empty() ? "" : ", ", name, value);
  };
  add("data", data, 1);
  add("tensor", tensor, 1);
  add("pipeline", pipeline, 1);
  add("context", context, 1);
  add("expert", expert, 1);
  add("zero", zero, 0);
  add("micro_batches", micro_batches, 0);
  return message("Parallel({})", arguments);
}

Strategy::Strategy(const Parallel& wanted, int workers) : degrees(wanted), all(Mesh::range(0, workers)) {
  require_value(std::min({wanted.data, wanted.tensor, wanted.pipeline, wanted.context, wanted.expert}) >= 1,
                "each degree of {} must be at least 1", wanted);
  require_value(wanted.zero >= 0 && wanted.zero <= 3, "zero is {}, but must be from 0 to 3", wanted.zero);
  require_value(wanted.micro_batches >= 0, "micro_batches is {}, but cannot be negative", wanted.micro_batches);
  const double needed = 1.0 * wanted.data * wanted.tensor * wanted.pipeline * wanted.context * wanted.expert;
  require(needed <= workers && (wanted.data == 1 ? workers % static_cast<int>(needed) == 0 : needed == workers),
          ErrorKind::Device, "{} is for {}{} workers, but the job has {}. Start it with heturun -n {}", wanted,
          wanted.data == 1 ? "a multiple of " : "", needed, workers, needed);
  degrees.data *= workers / static_cast<int>(needed);
  tensor = {1, degrees.tensor};
  context = {tensor.size, degrees.context};
  expert = {context.stride * context.size, degrees.expert};
  data = {expert.stride * expert.size, degrees.data};
  const int width = workers / degrees.pipeline;
  for (int first = 0; first < workers; first += width) stages.push_back(Mesh::range(first, width));
}

Sharding Strategy::without_copies(Sharding sharding, const Shape& shape, bool by_columns) const {
  if (shape.rank() < 2 && shape.elements() < kLeastSharedVector) return sharding;
  for (const MeshAxis over : {data, expert, context}) {
    for (int i = 0; i < shape.rank() && over.size > 1 && sharding.along(over) == nullptr; ++i)
      sharding = sharding.nested(over, by_columns ? shape.rank() - 1 - i : i, shape).value_or(sharding);
  }
  // Uneven shards come last, since nothing nests within them.
  for (const MeshAxis over : {data, expert, context}) {
    for (int i = 0; i < shape.rank() && over.size > 1 && sharding.along(over) == nullptr; ++i) {
      const int axis = by_columns ? shape.rank() - 1 - i : i;
      if (shape[axis] > over.size && std::ranges::count(sharding.splits, axis, &Split::axis) == 0)
        sharding = sharding.with(Split::of(over, axis, 1, shape[axis]));
    }
  }
  return sharding;
}

bool is_weight(const NodeData& node) {
  if (!is_variable(node) || is_constant(node)) return false;
  const TensorType& type = node.types.front();
  return node.states[0].role == StateSpec::Role::Trainable ||
         (is_floating(type.dtype) && type.shape.rank() > 1 && type.shape.elements() >= kLeastFrozenWeight);
}

}  // namespace hetu
